"""Face and hand networks, whose crops come from the person's tracker."""

import shutil
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch import nn

import posedrift
from streamer.estimators.custom.description import read_description, validate_description
from streamer.estimators.custom.module import ModuleEstimator
from streamer.estimators.custom.parts import compute_part_crops
from streamer.estimators.registry import load_estimator
from streamer.geometry import Box, Crop
from streamer.pose import Pose
from streamer.sources.registry import open_source
from tests.estimators.custom.frames import EMPTY
from tests.estimators.custom.modules import FunctionModule, create_constant_module

DESCRIPTIONS = Path(__file__).parents[3] / "configs" / "models"


def read_frame(path, index=0):
    source = open_source(str(path))
    try:
        return next(islice(source.frames(), index, None)).rgb
    finally:
        source.close()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (40, 100, 125, 125)),
        ({"fit": "width", "box_ratio": 1.4}, (40, 100, 112, 112)),
        ({"fit": "stretch", "box_ratio": [1.2, 1.3]}, (44, 100, 88, 130)),  # clipped at the frame's left edge
    ],
)
def test_part_crop_follows_fit_and_box_ratio(keys, expected):
    hands_px = np.stack([np.full((21, 2), np.nan), np.linspace((0, 50), (80, 150), 21)])
    found = Pose((), np.zeros((0, 3)), np.zeros(0, bool), Box(0, 0, 1, 1), Crop(0, 0, 1, 1), hands_px=hands_px)
    description = validate_description({"joint_names": "hand-21"} | keys, "keys")
    left, right = compute_part_crops(found, description, (240, 320), (64, 64))
    assert left is None and right[:2] == pytest.approx(expected[:2], abs=0.5) and right[2:4] == expected[2:]


def test_face_network_receives_the_pixels_of_opencv_resize(demo_frames):
    points = np.linspace((0.2, 0.1), (0.8, 0.9), 68)
    module = create_constant_module(points)
    estimator = ModuleEstimator(module, joint_names="ibug-68", units="normalised", size=(16, 16))
    rgb = demo_frames[0].rgb
    assert (estimator.parts, estimator.joint_names, estimator.tracker()(EMPTY, 0)) == (("face",), (), None)
    pose = estimator.tracker()(rgb, 0)
    side = round(pose.face_crop.width)
    left, top = (pose.face_px[0] - side * points[0]).round().astype(int)
    expected = cv2.resize(rgb[top : top + side, left : left + side], (16, 16))
    np.testing.assert_allclose(255 * module.images[0].permute(1, 2, 0), expected, atol=1.01)
    assert Box(left, top, left + side, top + side).compute_iou(pose.box) > 0.5
    assert pose.box.height < demo_frames[0].truth[0].box.height / 4
    assert estimator.locate(rgb, pose.box)[:4] == pytest.approx(pose.crop[:4], abs=4)


@pytest.mark.parametrize("sides", [(True, True), (False, True), (True, False)])
def test_each_hand_is_estimated_in_its_own_crop(sides):
    points = np.column_stack([np.linspace((2, 2), (14, 14), 21), np.ones(21)])
    module = FunctionModule(lambda images: torch.tensor(points)[None] * torch.tensor([1, 1, images.mean() > 0.1]))
    estimator = ModuleEstimator(module, joint_names="hand-21", units="px", size=(16, 16))
    rgb = np.repeat(np.uint8(sides) * 200, 16)[None, :, None] * np.ones((16, 1, 3), np.uint8)
    crops = Crop(8, 8, 16, 16), Crop(24, 8, 16, 16)
    reference = Pose((), np.zeros((0, 3)), np.zeros(0, bool), Box(0, 0, 32, 16), crops[0], hand_crops=crops)
    pose = estimator.estimate_like(rgb, reference)
    expected = np.where(np.reshape(sides, (2, 1, 1)), [points[:, :2], points[:, :2] + (16, 0)], np.nan)
    np.testing.assert_allclose(pose.hands_px, expected, atol=1e-5)
    assert pose.hand_crops == tuple(crop if is_present else None for crop, is_present in zip(crops, sides, strict=True))


@pytest.mark.parametrize(("joint_names", "part", "point_count"), [("wflw-98", "face", 98), ("hand-21", "hands", 21)])
def test_part_module_is_moved_under_white_access(joint_names, part, point_count, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2 * point_count), nn.Sigmoid())
    module[1].weight.data *= 10
    estimator = ModuleEstimator(module, joint_names=joint_names, units="normalised", size=(16, 16))
    summary = posedrift.run("demo", estimator=estimator, frames=4, start="noise", out=tmp_path / "run").summary
    stretch = summary["stretches"][0]
    assert (stretch["access"], list(stretch["parts"])) == ("white", [part])
    assert stretch["parts"][part]["drift"]["mean"] > 0 and stretch["steps"] > 0


@pytest.mark.parametrize("path", sorted(DESCRIPTIONS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_description_is_valid_and_names_its_source(path):
    assert read_description(path).joint_names and "https://github.com/" in path.read_text()


@pytest.mark.parametrize(
    ("name", "eye_corners"), [("openseeface/lm_model0_opt.onnx", [36, 45]), ("peppa/kps_student.onnx", [60, 72])]
)
def test_real_face_tracker_agrees_with_mediapipe(name, eye_corners, clips, tmp_path):
    pytest.importorskip("onnxruntime")
    path = Path(shutil.copy(clips.parent / "models" / name, tmp_path))
    shutil.copy(DESCRIPTIONS / f"{path.stem}.yaml", tmp_path)
    pose = load_estimator(str(path), "cpu").tracker()(read_frame(clips / "talking_heads" / "grid_bbaf2n.mpg"), 0)
    np.testing.assert_allclose(pose.face_px[eye_corners], pose.follower.face_px[[33, 263]], atol=4)
