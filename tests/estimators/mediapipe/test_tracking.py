import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.mediapipe import networks
from streamer.estimators.mediapipe.estimator import MediaPipe
from streamer.geometry import Box, Crop, compute_person_box
from streamer.metrics.limbs import compute_limb_distance_mm

STOCK_OUTPUTS = json.loads(Path(__file__).with_name("stock.json").read_text())


def compute_mean_distance(a, b):
    return np.linalg.norm(np.subtract(a, b), axis=-1).mean()


def test_body_hands_and_face_agree_with_stock_holistic(mediapipe, demo_frames):
    track = mediapipe.tracker()
    *_, pose = (track(frame.rgb, frame.time_s) for frame in demo_frames[:25])
    assert compute_mean_distance(pose.joints, STOCK_OUTPUTS["joints"]) < 0.008
    assert compute_mean_distance(pose.hands_px, STOCK_OUTPUTS["hands_px"]) < 3
    assert compute_mean_distance(pose.face_px[::40], STOCK_OUTPUTS["every_40th_face_px"]) < 1


def test_a_blank_frame_gives_no_pose_and_the_person_is_reacquired(mediapipe, demo_frames):
    track = mediapipe.tracker()
    rgb = demo_frames[0].rgb
    poses = [track(image, index / 30) for index, image in enumerate([rgb, np.zeros_like(rgb), rgb])]
    assert poses[1] is None
    assert np.array_equal(poses[0].joints, poses[2].joints)


def test_locate_picks_the_person_in_the_box(mediapipe, demo_frames):
    frame = demo_frames[0]
    box = frame.truth[0].box
    two_people = np.hstack([frame.rgb, frame.rgb])
    for shift in (0, 640):
        expected_box = Box(box.left + shift, box.top, box.right + shift, box.bottom)
        assert (
            mediapipe.estimate(two_people, mediapipe.locate(two_people, expected_box)).box.compute_iou(expected_box)
            > 0.6
        )


def test_without_onnx_runtime_torch_gives_the_same_pose(mediapipe, demo_frames, monkeypatch):
    monkeypatch.setattr(networks, "HAS_ONNX_RUNTIME", False)
    expected, pose = (
        estimator.tracker()(demo_frames[0].rgb, 0) for estimator in (mediapipe, MediaPipe("mediapipe", "cpu"))
    )
    assert compute_limb_distance_mm(expected, pose) < 0.5
    assert compute_mean_distance(expected.hands_px, pose.hands_px) < 0.1
    assert compute_mean_distance(expected.face_px, pose.face_px) < 0.1


@given(st.integers(20, 44), st.integers(20, 44), st.integers(-180, 180))
def test_crop_pixels_map_back_to_their_frame_position(x, y, degrees):
    image = np.zeros((64, 64), np.float32)
    image[y, x] = 1
    crop = Crop(30, 34, 64, 64, np.radians(degrees))
    sampled = crop.cut(image, (128, 128), repeat_edge=False)
    centre = (np.indices(sampled.shape) * sampled).sum((1, 2))[::-1] / sampled.sum()
    assert crop.to_frame(centre, (128, 128)) == pytest.approx([x, y], abs=0.05)


def test_the_person_box_is_padded_by_its_longer_side_and_clipped():
    assert compute_person_box(np.array([[100.0, 50], [200, 450]]), (480, 640)) == (52, 2, 248, 480)
    assert compute_person_box(np.array([[700.0, 50], [710, 60]]), (480, 640)) is None
