import math
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation

from streamer.attacks.attacker import Attacker
from streamer.attacks.model import extract_keypoints
from streamer.body.smplx_model import load_smplx_model
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.wholebody import joints
from streamer.estimators.wholebody.checkpoints import random_regressor
from streamer.estimators.wholebody.estimator import load_wholebody_estimator
from streamer.estimators.wholebody.network import WholeBodyNetwork
from streamer.geometry import Box, Crop
from streamer.goals.registry import load_goal
from streamer.runtime.onnx_session import HAS_ONNX_RUNTIME
from streamer.runtime.tensors import move_to_device
from streamer.runtime.weights import compute_sha256
from tests.body.synthetic import write_smplx
from tests.estimators.custom.frames import EMPTY, demo_frames

smplx_names = pytest.importorskip("smplx.joint_names").JOINT_NAMES
CROP = Crop(160, 120, 150, 200)
NOISE = np.random.default_rng(0).integers(256, size=EMPTY.shape, dtype=np.uint8)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = write_smplx(tmp_path_factory.mktemp("models")).parent
    yield model_directory
    for file in model_directory.rglob("*"):
        if file.is_file():  # hundreds of megabytes
            file.unlink()


def load_with_random_weights(name, model_directory):
    torch.save({"network": random_regressor(name).state_dict()}, model_directory / f"{name} é.pth.tar")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEDRIFT_MODELS", str(model_directory))
        patch.setenv("POSEDRIFT_CACHE", str(model_directory / "cache"))
        return load_wholebody_estimator(f"{name}:{model_directory / name} é.pth.tar", "cpu")


@pytest.fixture(scope="module")
def estimator(model_directory):
    return load_with_random_weights("smpler-x-s", model_directory)


def test_joint_names_match_smplx_package():
    assert tuple(smplx_names[index] for index in joints.BODY_INDICES) == joints.BODY_NAMES
    fingers = [
        finger + bone for finger in ("thumb", "index", "middle", "ring", "pinky") for bone in ("1", "2", "3", "")
    ]
    for side, hand in zip(("left", "right"), joints.HAND_INDICES, strict=True):
        assert [smplx_names[index] for index in hand] == [f"{side}_{name}" for name in ("wrist", *fingers)]


@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", ["smpler-x-s", "osx-decoder", "hand4whole"])
def test_inference_agrees_with_the_differentiable_network(estimator, model_directory, name):
    estimator = estimator if name == estimator.name else load_with_random_weights(name, model_directory)
    pose = estimator.estimate(NOISE, CROP)
    network = estimator.network()
    crop = CROP.cut(NOISE / np.float32(255), network.size, repeat_edge=network.repeat_edge)
    outputs = network(torch.from_numpy(crop).permute(2, 0, 1)[None])
    parameters = np.concatenate([pose.smplx.rotations.ravel(), pose.smplx.betas, pose.smplx.expression])
    np.testing.assert_allclose(pose.joints, outputs.joints[0], atol=1e-4)
    np.testing.assert_allclose(parameters, outputs.parameters[0], atol=5e-4)


def test_torch_fallback_gives_same_pose(estimator, model_directory, monkeypatch):
    monkeypatch.setattr("streamer.estimators.wholebody.estimator.HAS_ONNX_RUNTIME", False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setenv("POSEDRIFT_MODELS", str(model_directory))
    monkeypatch.setenv("POSEDRIFT_CACHE", str(model_directory / "cache"))
    pose = load_wholebody_estimator(f"smpler-x-s:{model_directory / 'smpler-x-s é.pth.tar'}", "cpu").estimate(
        NOISE, CROP
    )
    np.testing.assert_allclose(pose.pixels, estimator.estimate(NOISE, CROP).pixels, atol=0.01)


@pytest.mark.skipif(not HAS_ONNX_RUNTIME, reason="needs ONNX Runtime")
def test_cached_export_loads_without_torch(estimator, model_directory):
    spec = f"smpler-x-s:{model_directory / 'smpler-x-s é.pth.tar'}"
    code = "import sys; sys.modules['torch'] = None; "
    code += "from streamer.estimators.wholebody.estimator import load_wholebody_estimator as load; "
    environment = os.environ | {
        "POSEDRIFT_MODELS": str(model_directory),
        "POSEDRIFT_CACHE": str(model_directory / "cache"),
    }
    command = [sys.executable, "-c", code + "print(load(sys.argv[1], 'cpu').checksums)", spec]
    stdout = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert compute_sha256(model_directory / "smpler-x-s é.pth.tar") in stdout


@pytest.mark.skipif(not HAS_ONNX_RUNTIME, reason="needs ONNX Runtime")
def test_external_weight_files_are_cached(estimator, model_directory, monkeypatch):
    """SMPLer-X-H is exported with external weights, but is too large to test."""
    graph = onnx.load(next(model_directory.glob("cache/onnx/smpler-x-s*/model.onnx")))
    monkeypatch.setattr(WholeBodyNetwork, "export", lambda _, path: onnx.save(graph, path, save_as_external_data=True))
    monkeypatch.setenv("POSEDRIFT_MODELS", str(model_directory))
    monkeypatch.setenv("POSEDRIFT_CACHE", str(model_directory / "other"))
    pose = load_wholebody_estimator(f"smpler-x-s:{model_directory / 'smpler-x-s é.pth.tar'}", "cpu").estimate(
        NOISE, CROP
    )
    np.testing.assert_allclose(pose.joints, estimator.estimate(NOISE, CROP).joints, atol=1e-6)


def test_rotated_crop_gives_outputs_in_camera_axes(estimator, model_directory):
    pose = estimator.estimate(NOISE, Crop(160, 120, 75, 100, 0.5))
    parameters = (torch.from_numpy(value)[None] for value in vars(pose.smplx).values())
    skinned = load_smplx_model(model_directory / "SMPLX_NEUTRAL.npz").compute_joints(*parameters)[0].numpy()
    np.testing.assert_allclose(skinned[joints.BODY_INDICES] - skinned[0], pose.joints - pose.joints[0], atol=1e-5)
    np.testing.assert_allclose(skinned[joints.HAND_INDICES] - skinned[0], pose.hands - pose.joints[0], atol=1e-5)
    np.testing.assert_allclose(skinned[joints.FACE_INDICES] - skinned[0], pose.face - pose.joints[0], atol=1e-5)
    # The virtual camera is so far away that pixels are nearly a scaled copy of x and y.
    planar_points = (np.pad(points - points.mean(0), ((0, 0), (0, 1))) for points in (pose.pixels, pose.joints[:, :2]))
    assert Rotation.align_vectors(*planar_points)[0].magnitude() < math.radians(2)


def test_points_outside_frame_are_not_visible(estimator):
    pose = estimator.estimate(NOISE, CROP._replace(x=5000))
    assert not pose.visible.any() and np.isnan(pose.hands).all() and pose.face is None


@pytest.mark.parametrize(
    ("box", "ratio", "expected"),
    [
        (Box(100, 50, 300, 650), 1.25, (-81.28125, -24.875, 561.5625, 748.75)),
        (Box(100, 50, 300, 650), 1.2, (-70.05, -9.9, 539.1, 718.8)),
        (Box(-20, -10, 480, 290), 1.25, (-62.375, -266.3333, 623.75, 831.6667)),
        (Box(1279, 0, 1400, 100), 1.25, None),
        (Box(5, 5, 5, 100), 1.25, None),
    ],
)
def test_crops_match_original_code(estimator, monkeypatch, box, ratio, expected):
    monkeypatch.setattr(estimator, "box_ratio", ratio)
    crop = estimator.locate(np.zeros((720, 1280, 3), np.uint8), box)
    corner_and_size = crop and (crop.x - crop.width / 2, crop.y - crop.height / 2, crop.width, crop.height)
    assert corner_and_size == pytest.approx(expected)


def test_tracker_follows_person_and_returns_none_for_empty_frame(estimator):
    track = estimator.tracker()
    frame = demo_frames()[0]
    assert track(EMPTY, 0) is None
    pose = track(frame.rgb, 1)
    assert pose.box.compute_iou(frame.truth[0].box) > 0.6
    assert pose.crop == estimator.locate(frame.rgb, pose.box)
    assert pose.smplx.rotations.shape == (53, 3)


@pytest.mark.parametrize(("goal", "part"), [("open-mouth", "face"), ("open-hand", "hands")])
def test_targeted_goal_improves_through_jaw_and_hand_outputs(goal, part, estimator):
    """With random weights this shows the gradient's path, not how far a real model moves."""
    crop = Crop(160, 120, 75, 100)
    sent = Attacker(AttackSettings(goal=goal, start="noise", psnr=35, queries=2), estimator).perturb(NOISE, crop=crop)
    clean, perturbed = (
        move_to_device(extract_keypoints(estimator.estimate(rgb, crop), part, 1), "cpu") for rgb in (NOISE, sent.rgb)
    )
    assert sent.stats.part_steps == {part: 2}
    assert load_goal(goal).score(perturbed, clean) > load_goal(goal).score(clean, clean)


def test_hide_hands_is_rejected_without_presence_output(estimator):
    with pytest.raises(UserError, match="always gives hands"):
        Attacker(AttackSettings(goal="hide-hands", start="noise"), estimator)
