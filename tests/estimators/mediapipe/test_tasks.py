import json
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.estimators.gradients import compute_eager_vjp
from streamer.estimators.mediapipe import blendshapes, bundles
from streamer.estimators.registry import load_estimator
from streamer.pipeline.components import Components
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.sources.base import Frame
from streamer.sources.registry import open_source

GOOGLE_OUTPUTS = json.loads(Path(__file__).with_name("tasks.json").read_text())
JAW_OPEN = blendshapes.NAMES.index("jawOpen")


@pytest.fixture(scope="module")
def signer_frames(clips):
    return [frame.rgb for frame in islice(open_source(str(clips / "intel_asl_again_webcam.mkv")).frames(), 31)]


@pytest.fixture(scope="module")
def pose_task(write_bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "pose.task"
    return write_bundle(path, pose_detector="pose_detection", pose_landmarks_detector="pose_landmark_full")


@pytest.fixture(scope="module")
def hand_landmarker(write_bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "hands.task"
    write_bundle(path, hand_detector="palm_detection_full", hand_landmarks_detector="hand_landmark_full")
    return load_estimator(str(path), "cpu")


def track_images(estimator, images):
    track = estimator.tracker()
    return [track(rgb, 0.033 * index) for index, rgb in enumerate(images)]


def compute_distances(a, b):
    return np.linalg.norm(np.subtract(a, b), axis=-1)


def test_a_face_in_one_image_agrees_with_googles_build(face_landmarker, signer_frames):
    (pose,) = track_images(face_landmarker, [signer_frames[10]])
    expected = GOOGLE_OUTPUTS["face_alone_in_frame_10"]
    assert compute_distances(pose.face_px[::20], expected["every_20th_px"]).max() < 0.05
    assert list(pose.blendshapes.values()) == pytest.approx(expected["blendshapes"], abs=0.01)
    assert (pose.joint_names, pose.face.shape, JAW_OPEN) == ((), (478, 3), 25)


def test_a_face_on_video_agrees_with_googles_build(face_landmarker, signer_frames):
    pose = track_images(face_landmarker, signer_frames)[-1]
    expected = GOOGLE_OUTPUTS["face_at_frame_30"]
    assert compute_distances(pose.face_px[::20], expected["every_20th_px"]).max() < 0.3
    assert np.abs(np.subtract(list(pose.blendshapes.values()), expected["blendshapes"])).mean() < 0.003


def test_a_face_is_found_with_no_body_and_where_googles_detector_misses_it(face_landmarker, mediapipe, clips):
    rgb = next(open_source(str(clips / "intel_asl_walk_webcam.mkv")).frames()).rgb
    (pose,) = track_images(face_landmarker, [rgb])
    (holistic,) = track_images(mediapipe, [rgb])
    assert compute_distances(pose.face_px[:468], holistic.face_px).mean() < 3
    cropped_poses = track_images(face_landmarker, [rgb[pose.box.slices]])
    blank_poses = track_images(face_landmarker, [np.zeros_like(rgb)])
    assert compute_distances(cropped_poses[0].face_px + pose.box[:2], pose.face_px).mean() < 2
    assert blank_poses == [None]


def test_the_fused_gradient_of_a_blendshape_matches_autograd(face_landmarker, signer_frames):
    network = face_landmarker.networks()["face"]
    pose = track_images(face_landmarker, signer_frames[:2])[-1]
    crops = (
        torch.from_numpy(pose.crop.cut(signer_frames[1], network.size, repeat_edge=True)).permute(2, 0, 1)[None] / 255
    )

    def get_jaw_open(outputs):
        return outputs.blendshapes[0, JAW_OPEN]

    fused = network.vjp(crops, get_jaw_open, exact=True, heatmaps=False)
    eager = compute_eager_vjp(network, crops, get_jaw_open)
    assert torch.cosine_similarity(fused[1].flatten(), eager[1].flatten(), 0) > 0.99
    expected = list(face_landmarker.estimate_like(signer_frames[1], pose).blendshapes.values())
    assert fused[0].blendshapes[0].tolist() == pytest.approx(expected, abs=0.1)


def test_open_mouth_raises_jaw_open_as_received(face_landmarker, signer_frames):
    settings = Settings(goal="open-mouth", start="noise", alarm=False)
    with closing(LockstepScheduler(settings, 30, Components(estimator=face_landmarker))) as experiment:
        views = [experiment.process_frame(Frame(rgb, index / 30)).poses for index, rgb in enumerate(signer_frames)][15:]
    jaw_open_values = [
        [pose.blendshapes["jawOpen"] for pose in (view.control, view.floor, view.perturbed)] for view in views
    ]
    control, floor, perturbed = np.mean(jaw_open_values, 0)
    assert max(control, floor) < 0.03 and perturbed > 0.2


def test_a_face_bundle_may_lack_blendshapes(face_task, write_bundle, signer_frames, tmp_path):
    networks = bundles.unpack_bundle(face_task).networks.values()
    members = {path.stem: path.read_bytes() for path in networks if "blendshapes" not in path.name}
    estimator = load_estimator(str(write_bundle(tmp_path / "plain.task", **members)), "cpu")
    assert track_images(estimator, signer_frames[:1])[0].blendshapes is None
    assert estimator.network()(torch.zeros(1, 3, 256, 256)).face.shape == (1, 478, 3)


def test_a_pose_bundle_agrees_with_googles_build(pose_task, demo_frames):
    estimator = load_estimator(str(pose_task), "cpu")
    pose = track_images(estimator, [frame.rgb for frame in demo_frames[:20]])[-1]
    assert compute_distances(pose.joints, GOOGLE_OUTPUTS["joints"]).mean() < 0.01
    assert compute_distances(pose.pixels, GOOGLE_OUTPUTS["pixels"]).mean() < 1
    assert (pose.hands, list(estimator.networks())) == (None, ["body"])


def test_a_hand_bundle_agrees_with_googles_build_and_with_holistic_on_the_sides(
    hand_landmarker, mediapipe, demo_frames
):
    images = [frame.rgb for frame in demo_frames[:20]]
    pose = track_images(hand_landmarker, images)[-1]
    assert compute_distances(pose.hands_px, GOOGLE_OUTPUTS["hands_px"]).mean() < 0.5
    assert compute_distances(pose.hands_px, track_images(mediapipe, images[-1:])[0].hands_px).mean() < 10
    assert np.array_equal(hand_landmarker.estimate_like(images[-1], pose).hands, pose.hands)
    assert (pose.joint_names, list(hand_landmarker.networks())) == ((), ["hands"])


def test_a_single_hand_keeps_its_side_and_a_blank_frame_gives_no_pose(hand_landmarker, demo_frames):
    rgb = demo_frames[0].rgb
    (both,) = track_images(hand_landmarker, [rgb])
    for side, crop in enumerate(both.hand_crops):
        assert np.isfinite(hand_landmarker.estimate(rgb, crop).hands).all((1, 2)).tolist() == [side == 0, side == 1]
    assert track_images(hand_landmarker, [np.zeros_like(rgb)]) == [None]
    with pytest.raises(UserError, match="Leave out --person"):
        hand_landmarker.following("left")


@pytest.mark.parametrize("name", ["mediapipe", "bundle"])
def test_smoothing_reduces_output_jitter_and_keeps_the_crops(name, pose_task, demo_frames):
    spec = name if name == "mediapipe" else pose_task
    rng = np.random.default_rng(0)
    still = demo_frames[0].rgb.clip(3, 252)
    images = [(still + rng.integers(-3, 4, still.shape)).astype(np.uint8) for _ in range(8)]
    raw, smoothed = (track_images(load_estimator(f"{spec}:{suffix}", "cpu"), images) for suffix in ("raw", "smoothed"))
    assert [pose.crop for pose in raw] == [pose.crop for pose in smoothed]
    for field in ("joints", "pixels"):
        jitter = [np.abs(np.diff([getattr(pose, field) for pose in poses], axis=0)).mean() for poses in (raw, smoothed)]
        assert jitter[1] < 0.7 * jitter[0]


@pytest.mark.parametrize("spec", ["mediapipe", "mediapipe:smoothed", "bundle"])
def test_the_network_predicts_the_next_crop_of_each_tracker_type(spec, pose_task, demo_frames):
    estimator = load_estimator(str(pose_task) if spec == "bundle" else spec, "cpu")
    images = [frame.rgb for frame in demo_frames[:30:10]]
    network = estimator.network()
    poses = track_images(estimator, images)
    predict_crop = network.create_crop_predictor()
    for index, (rgb, pose, next_pose) in enumerate(zip(images, poses, poses[1:], strict=False)):
        crops = torch.from_numpy(pose.crop.cut(rgb, network.size, repeat_edge=True)).permute(2, 0, 1)[None] / 255
        heads = network.vjp(crops, lambda outputs: outputs.joints.sum(), exact=True, heatmaps=False).tracking
        assert predict_crop([head[0].numpy() for head in heads], pose.crop, 0.033 * index) == pytest.approx(
            next_pose.crop, abs=0.02
        )
