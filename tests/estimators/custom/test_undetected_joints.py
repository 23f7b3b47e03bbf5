"""A joint that a factory marks as undetected is not visible, and is in no drift."""

import numpy as np
import pytest

import posedrift
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.registry import resolve_estimator
from streamer.metrics.distances import compute_mean_distance
from streamer.metrics.landmarks import extract_landmarks, extract_visible_landmarks
from tests.estimators.custom.frames import EMPTY

PIXELS = np.linspace((100, 20), (200, 220), 17)
METRES = np.linspace((-0.3, -0.7, 3), (0.3, 0.9, 3.2), 17)


class ScriptedModel:
    joint_names = "coco-17"

    def __init__(self, unit, *outputs):
        self.unit = unit
        self.outputs = iter(outputs)

    def __call__(self, rgb):
        return next(self.outputs)


@pytest.mark.parametrize("indices", [[9], [11, 12], [13, 14, 15, 16]], ids=["wrist", "hips", "legs"])
@pytest.mark.parametrize(("unit", "placeholder"), [("px", 0), ("px", -1), ("px", np.nan), ("mm", 0), ("mm", np.nan)])
def test_undetected_joint_is_in_no_drift(unit, placeholder, indices):
    complete = PIXELS if unit == "px" else METRES
    incomplete = complete.copy()
    incomplete[indices] = placeholder
    estimator = resolve_estimator(ScriptedModel(unit, complete, incomplete), "cpu")
    poses = [estimator.estimate(EMPTY, compute_full_frame_crop(EMPTY)) for _ in range(2)]
    assert np.flatnonzero(~poses[1].visible).tolist() == indices
    for control, perturbed in (poses, poses[::-1]):
        drift = compute_mean_distance(
            extract_visible_landmarks(control, unit)["body"], extract_landmarks(perturbed, unit)["body"]
        )
        assert drift == pytest.approx(0, abs=1e-3)


def test_run_with_undetected_joints_has_the_true_drift(tmp_path):
    class Model:
        joint_names = "coco-17"
        unit = "px"

        def __call__(self, rgb):
            random = np.random.default_rng(rgb.sum())
            return PIXELS * random.choice([1, 0, np.nan], (17, 1), p=[0.7, 0.15, 0.15])

    options = {"attack": "noise", "frames": 3, "max_side": 320, "out": tmp_path / "run"}
    summary = posedrift.run("demo", estimator=Model, **options).summary
    assert summary["stretches"][0]["parts"]["body"]["drift"]["mean"] == 0
