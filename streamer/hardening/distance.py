"""The distances between two networks' outputs that training minimises."""

from collections.abc import Sequence
from string import digits
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from streamer.audit.expressions import LID_CONTOURS, LIP_CONTOURS, MESH_SIZES
from streamer.estimators.base import Outputs
from streamer.metrics.measures import FACE_LAYOUTS, compute_lid_gap, compute_lip_gap, compute_norm, compute_reach
from streamer.pose import Part

MAX_SCORE_SIZE = 2  # a raw output this small is a score, such as presence, and also counts on a missed crop
RAW_WEIGHT = 0.5
OVERSHOOT_WEIGHT = 0.4
MEASURE_NAMES = "mouth", "eyes", "reach"
CONTOURS = {
    "mouth": (LIP_CONTOURS[0][3:-3], LIP_CONTOURS[1][3:-3]),
    "eyes": (
        [point for upper, _ in LID_CONTOURS for point in upper[3:-3]],
        [point for _, lower in LID_CONTOURS for point in lower[3:-3]],
    ),
}


class Features(NamedTuple):
    """A network's outputs for N crops, flattened for comparison."""

    values: dict[str, Tensor]  # each (N, K): the part's points, its measures, and the file's raw outputs and blocks
    present: Tensor  # (N,): 1 where the crop contains the part

    def select_rows(self, rows: slice) -> Features:
        return Features({name: value[rows] for name, value in self.values.items()}, self.present[rows])


def extract_features(raw: list[Tensor], outputs: Outputs, part: Part, blocks: Sequence[Tensor] = ()) -> Features:
    """Collect the quantities that the student must match.

    Args:
        raw: The file's own outputs, each (N, ...).
        outputs: The same outputs, decoded to keypoints.
        part: The part being trained.
        blocks: Intermediate activations, each (N, ...).
    """
    points = {"body": outputs.joints, "hands": outputs.hands, "face": outputs.face}[part]
    assert points is not None
    values = {"points": points - points.mean(-2, keepdim=True)}
    if part == "hands":
        values["reach"] = compute_reach(points)
        if (screen := outputs.screen_hands) is not None:
            values["screen"] = screen - screen.mean(-2, keepdim=True)
    elif part == "face" and points.shape[1] in MESH_SIZES:
        values |= {name: compute_norm(points[:, upper] - points[:, lower]) for name, (upper, lower) in CONTOURS.items()}
    elif part == "face" and points.shape[1] in FACE_LAYOUTS:
        values |= {"mouth": compute_lip_gap(points), "eyes": compute_lid_gap(points)}
    if outputs.presence is not None:
        values["presence"] = outputs.presence
    values |= {f"raw{index}": output for index, output in enumerate(raw)}
    values |= {f"block{index}": block for index, block in enumerate(blocks)}
    present = points.new_ones(len(points)) if outputs.presence is None else (outputs.presence > 0).float()
    return Features({name: value.reshape(len(points), -1) for name, value in values.items()}, present)


class FeatureDistance:
    """The sum of the features' mean absolute differences, each divided by its spread in a calibration batch."""

    def __init__(self, sample: Features) -> None:
        self._weights = {}
        for name, value in sample.values.items():
            present_values = value if _is_score(name, value) or sample.present.sum() < 2 else value[sample.present > 0]
            min_spread = 0.05 if _is_score(name, value) else 1e-6
            spread = (present_values - present_values.median(0).values).abs().mean().clamp_min(min_spread)
            self._weights[name] = (RAW_WEIGHT if name.startswith(("raw", "block", "presence")) else 1) / spread

    def __call__(self, a: Features, b: Features, present: Tensor, **term_weights: float) -> Tensor:
        """Return the (N,) distances. Only scores count where `present` is 0; `term_weights` scale features by name."""
        terms = [
            (term_weights.get(name.rstrip(digits), 1) * self._weights[name] * (value - b.values[name]).abs().mean(1))
            * (1 if _is_score(name, value) else present)
            for name, value in a.values.items()
        ]
        return torch.stack(terms).sum(0)

    def get_scale(self, name: str) -> Tensor:
        """Return the difference in feature `name` that contributes 1 to the distance."""
        return 1 / self._weights[name]

    def compute_motion_loss(self, name: str, student_motion: Tensor, teacher_motion: Tensor) -> Tensor:
        """Return how far the student's motion in measure `name` falls short of the teacher's. Overshoot costs less."""
        return (
            self._weights[name]
            * functional.leaky_relu(teacher_motion.sign() * (teacher_motion - student_motion), -OVERSHOOT_WEIGHT).mean()
        )


def compute_pair_motion(student: Features, teacher: Features) -> dict[str, tuple[Tensor, Tensor]]:
    """Return, for each measure, the student's and the teacher's change (N / 2, K) within each pair of crops."""
    both_present = (teacher.present[::2] * teacher.present[1::2])[:, None]

    def compute_change(values: Tensor) -> Tensor:
        return both_present * (values[1::2] - values[::2])

    return {
        name: (compute_change(student.values[name]), compute_change(teacher.values[name]))
        for name in MEASURE_NAMES
        if name in teacher.values
    }


def _is_score(name: str, value: Tensor) -> bool:
    return name == "presence" or (name.startswith("raw") and value.shape[1] <= MAX_SCORE_SIZE)
