"""A module's mode, its nested outputs, its input pixels and the checks on the probe image."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from torch import nn

from streamer.attacks.model import AttackModel
from streamer.attacks.model_input import ModelInput
from streamer.errors import UserError
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.custom.description import validate_description
from streamer.estimators.custom.module import ModuleEstimator
from streamer.runtime.tensors import move_to_device
from tests.estimators.custom.modules import FunctionModule, create_constant_module

JOINT_NAMES = ["left_hip", "right_hip", "left_wrist"]
SIZE = 16, 12
MANUAL = (Path(__file__).parents[3] / "docs" / "own-estimator.md").read_text()


def estimate_probe(estimator):
    return estimator.estimate(estimator.probe, compute_full_frame_crop(estimator.probe))


def create_scored_points(scores):
    """Return (points, 3): distinct pixels inside `SIZE`, and `scores`."""
    return np.column_stack([np.linspace((2, 3), (10, 14), len(scores)), scores])


def test_module_runs_in_eval_mode_and_keeps_its_state():
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(3 * 16 * 12, 9))
    expected = estimate_probe(ModuleEstimator(copy.deepcopy(module).eval(), joint_names=JOINT_NAMES, size=SIZE))
    state = copy.deepcopy(module.state_dict())
    estimator = ModuleEstimator(module, joint_names=JOINT_NAMES, size=SIZE)
    assert module.training
    module.train()
    module[3].eval()
    np.testing.assert_array_equal(estimate_probe(estimator).joints, expected.joints)
    crops = torch.rand(2, 3, *SIZE)
    assert torch.equal(estimator.network()(crops).joints, estimator.network()(crops).joints)
    with pytest.raises(UserError):
        estimator.network()(crops[..., :5])
    assert [layer.training for layer in module.modules()] == [True, True, True, True, False]
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


@dataclass
class HandOutputs:
    joints: torch.Tensor


@pytest.mark.parametrize(("output", "gain"), [(None, 1), ("body.stages.1", 3), ("hand.joints", 4), (0, 1)])
def test_nested_output_is_selected_by_its_path(output, gain):
    joints = torch.eye(3)[None] / 10
    result = {"body": {"stages": [2 * joints, 3 * joints]}, "hand": HandOutputs(4 * joints), "top": joints, "n": 1}
    estimator = ModuleEstimator(FunctionModule(lambda _: result), joint_names=JOINT_NAMES, size=SIZE, output=output)
    np.testing.assert_allclose(estimate_probe(estimator).joints, gain * joints[0])
    with pytest.raises(UserError, match=r"outputs top, hand\.joints, body\.stages\.0, body\.stages\.1\."):
        ModuleEstimator(estimator.model.module, joint_names=JOINT_NAMES, size=SIZE, output="body")


def create_yolo_estimator(points, size, **description):
    candidate = torch.tensor([[[0, 0, 0, 0, 0.9, 0, *np.ravel(points)]]], dtype=torch.float32)
    module = FunctionModule(lambda images: candidate + 1e-6 * images.mean())
    return ModuleEstimator(module, joint_names=JOINT_NAMES, head="yolo", size=size, **description)


@pytest.mark.parametrize(
    ("frame_size", "inner_size", "top", "left"),
    [((720, 1280), (360, 640), 140, 0), ((1001, 703), (640, 449), 0, 95), ((480, 640), (480, 640), 80, 0)],
)
def test_yolo_and_its_attack_receive_the_letterbox_of_ultralytics(frame_size, inner_size, top, left):
    frame = np.random.default_rng(0).integers(0, 256, (*frame_size, 3), np.uint8)
    expected = np.full((640, 640, 3), 114.0)
    expected[top : top + inner_size[0], left : left + inner_size[1]] = cv2.resize(frame, inner_size[::-1])
    points = np.array([(200, 200, 1), (300, 250, 1), (400, 300, 1)])
    estimator = create_yolo_estimator(points, (640, 640))
    pose = estimator.tracker()(frame, 0)
    np.testing.assert_allclose(255 * estimator.model.module.images[0].permute(1, 2, 0), expected, atol=1.01)
    scale = np.divide(frame_size, inner_size)[::-1]
    np.testing.assert_allclose(pose.pixels, (points[:, :2] - (left, top)) * scale, atol=1e-3)
    model = AttackModel(estimator, estimator.network(), ("body",), has_own_crops=False)
    model_input = ModelInput(model, model.create_transform([pose.crop], pose), np.eye(2, 3)[None], None)
    levels = move_to_device(model_input, "cpu").compute_levels(torch.from_numpy(frame), torch.zeros(1, 3, 4, 4))
    np.testing.assert_allclose(levels[0].permute(1, 2, 0), expected, atol=1.01)


@pytest.mark.parametrize(("scale", "units", "wrong_units"), [(64, "px", "normalised"), (1, "normalised", "px")])
def test_wrong_yolo_units_are_rejected(scale, units, wrong_units):
    points = np.array([(0.25, 0.25, 1), (0.5, 0.5, 1), (0.75, 0.5, 1)]) * (scale, scale, 1)
    pose = create_yolo_estimator(points, (64, 64), units=units).tracker()(np.zeros((64, 64, 3), np.uint8), 0)
    np.testing.assert_allclose(pose.pixels, [(16, 16), (32, 32), (48, 32)], atol=1e-3)
    with pytest.raises(UserError, match="Set `units`"):
        create_yolo_estimator(points, (64, 64), units=wrong_units)


def test_scores_far_from_probabilities_need_min_score():
    peaks = torch.tensor([12.0] * 13 + [1.5] * 4)[None, :, None]
    module = FunctionModule(lambda _: [peaks * torch.eye(17, bin_count) for bin_count in (24, 32)])
    description = {"joint_names": "coco-17", "head": "simcc", "size": SIZE}
    with pytest.raises(UserError, match=r"scores from 1\.5 to 12 .*Set `min_score`"):
        ModuleEstimator(module, **description)
    assert estimate_probe(ModuleEstimator(module, **description, min_score=4)).visible.sum() == 13


def test_two_shoulders_suffice_for_a_person():
    scores = np.zeros(17)
    scores[5:7] = 1
    description = {"joint_names": "coco-17", "units": "px", "size": SIZE}
    estimator = ModuleEstimator(create_constant_module(create_scored_points(scores)), **description)
    assert np.flatnonzero(estimate_probe(estimator).visible).tolist() == [5, 6]
    scores[6:8] = 0, 1
    estimator.model.module = create_constant_module(create_scored_points(scores))
    assert estimate_probe(estimator) is None


@pytest.mark.parametrize("shoulder_score", [0, 1])
def test_whole_body_model_keeps_face_and_hands_in_a_close_view(shoulder_score):
    scores = np.repeat([0, shoulder_score, 0, 1, 0, 1], [5, 2, 16, 68, 21, 21])
    module = create_constant_module(create_scored_points(scores))
    pose = estimate_probe(ModuleEstimator(module, joint_names="coco-wholebody", units="px", size=SIZE))
    assert np.isfinite(pose.face).all() and np.isfinite(pose.hands).all((1, 2)).tolist() == [False, True]


@pytest.mark.parametrize(("min_level", "remedy"), [(2, r"It does with `range: \[0, 255\]`"), (999, "Check `range`")])
def test_nobody_in_probe_image_names_the_likely_key(min_level, remedy):
    points = torch.tensor(create_scored_points(np.ones(17)))[None]
    module = FunctionModule(lambda images: points * torch.tensor([1, 1, images.max() > min_level]))
    with pytest.raises(UserError, match=f"finds nobody in a test image of a person. {remedy}"):
        ModuleEstimator(module, joint_names="coco-17", units="px", size=SIZE)


def test_descriptions_in_the_manual_are_valid_and_rtmlib_feeds_bgr():
    blocks = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    descriptions = {block: validate_description(yaml.safe_load(block), block) for block in blocks}
    assert [description.channels for block, description in descriptions.items() if "rtmlib" in block] == ["bgr"]


def test_3d_simcc_gives_metres_pixels_and_gradients():
    torch.manual_seed(0)
    peaks = [torch.eye(count)[[2, 6, 10]][None] for count in (24, 32, 16)]
    module = FunctionModule(lambda images: [bins + 1e-3 * images.flatten(2)[..., : bins.shape[2]] for bins in peaks])
    description = {"head": "simcc", "output": [0, 1, 2], "input_height_m": 2, "depth_range_m": 0.8}
    estimator = ModuleEstimator(module, joint_names=["left_hip", "right_hip", "left_knee"], size=SIZE, **description)
    pose = estimate_probe(estimator)
    assert estimator.unit == "mm"
    np.testing.assert_allclose(pose.pixels, [(1, 1), (3, 3), (5, 5)])
    np.testing.assert_allclose(pose.joints, [(0.125, 0.125, -0.6), (0.375, 0.375, -0.2), (0.625, 0.625, 0.2)])
    crops = torch.rand(1, 3, *SIZE, requires_grad=True)
    joints = estimator.network()(crops).joints[0]
    np.testing.assert_allclose(joints.detach(), pose.joints, atol=1e-6)
    assert torch.autograd.grad(joints[:, 2].sum(), crops)[0].any()
