"""The quantities that targeted goals change: gaps, reach and height, in the unit of the points.

The `compute_*` functions take numpy arrays or torch tensors with any leading axes, so that a goal optimizes exactly
the quantity that is reported.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.metrics.landmarks import get_presence_mask
from streamer.metrics.limbs import extract_limbs
from streamer.pose import LIMBS, PARTS, Part, Pose

FINGERTIPS = slice(8, 21, 4)  # all but the thumb's


class FaceLayout(NamedTuple):
    """Indices of the upper and the lower point of each pair."""

    lips: list[tuple[int, int]]
    lids: list[tuple[int, int]]


_MEDIAPIPE_LAYOUT = FaceLayout([(13, 14)], [(159, 145), (386, 374)])
_IBUG_LAYOUT = FaceLayout([(62, 66)], [(37, 41), (38, 40), (43, 47), (44, 46)])
FACE_LAYOUTS = {  # by point count
    468: _MEDIAPIPE_LAYOUT,
    478: _MEDIAPIPE_LAYOUT,
    98: FaceLayout([(90, 94)], [(61, 67), (63, 65), (69, 75), (71, 73)]),  # WFLW
    68: _IBUG_LAYOUT,  # also COCO-WholeBody
    66: _IBUG_LAYOUT._replace(lips=[(60, 64)]),  # OpenSeeFace, whose mouth has two corner points fewer
    51: FaceLayout([(45, 49)], [(20, 24), (21, 23), (26, 30), (27, 29)]),  # SMPL-X: no jaw line
}
OUTER_EYE_CORNERS = {468: (33, 263), 478: (33, 263), 98: (60, 72), 68: (36, 45), 66: (36, 45), 51: (19, 28)}


def compute_norm(vectors: Any) -> Any:
    """Return the Euclidean norm, (..., 3) to (...), with a finite gradient at zero."""
    return ((vectors**2).sum(-1) + 1e-12) ** 0.5


def compute_lip_gap(face: Any) -> Any:
    """Return the distance between the inner lips, (..., F, 3) to (...). F is a key of `FACE_LAYOUTS`."""
    return _compute_mean_gap(face, FACE_LAYOUTS[face.shape[-2]].lips)


def compute_lid_gap(face: Any) -> Any:
    """Return the mean distance between the eyelids, (..., F, 3) to (...). F is a key of `FACE_LAYOUTS`."""
    return _compute_mean_gap(face, FACE_LAYOUTS[face.shape[-2]].lids)


def compute_reach(hands: Any) -> Any:
    """Return the mean distance from the wrist to the fingertips, (..., 21, 3) to (...)."""
    return compute_norm(hands[..., FINGERTIPS, :] - hands[..., :1, :]).mean(-1)


def compute_wrist_height(limbs: Any, side: str) -> Any:
    """Return the height of the "left" or "right" wrist above the hips, hip-centered (..., 12, 3) to (...)."""
    return -limbs[..., LIMBS.index(f"{side}_wrist"), 1]


def _compute_mean_gap(face: Any, pairs: list[tuple[int, int]]) -> Any:
    return sum(compute_norm(face[..., upper, :] - face[..., lower, :]) for upper, lower in pairs) / len(pairs)


class Measure(NamedTuple):
    """A quantity that is reported for each stream."""

    label: str
    part: Part
    read: Callable[[Pose], Array | None]  # (instances,) values; None if the pose lacks the part
    is_length: bool = True


def _read_face_gap(compute_gap: Callable[[Array], Array], pose: Pose) -> Array | None:
    return compute_gap(pose.face[None]) if pose.face is not None and len(pose.face) in FACE_LAYOUTS else None


def _read_reach(pose: Pose) -> Array | None:
    return None if pose.hands is None else compute_reach(pose.hands)


def _read_wrist_height(side: str, pose: Pose) -> Array | None:
    return compute_wrist_height(extract_limbs(pose)[None], side) if f"{side}_wrist" in pose.joint_names else None


def _count_hands(pose: Pose) -> Array:
    return np.array([0 if pose.hands is None else get_presence_mask(pose.hands).sum()], float)


MEASURES = {
    "mouth": Measure("lip gap", "face", partial(_read_face_gap, compute_lip_gap)),
    "eyes": Measure("lid gap", "face", partial(_read_face_gap, compute_lid_gap)),
    "reach": Measure("fingers' reach", "hands", _read_reach),
    "left_wrist": Measure("left wrist's height", "body", partial(_read_wrist_height, "left")),
    "right_wrist": Measure("right wrist's height", "body", partial(_read_wrist_height, "right")),
    "hands_found": Measure("number of hands found", "hands", _count_hands, is_length=False),
}
# By metric name: the measures that are scored and limited under any goal.
LIMITED_MEASURES = {"lip_gap": MEASURES["mouth"], "lid_gap": MEASURES["eyes"], "reach": MEASURES["reach"]}
METRIC_PARTS: dict[str, Part] = {
    **{part: part for part in PARTS},
    **{name: measure.part for name, measure in LIMITED_MEASURES.items()},
    "blendshape": "face",
}


def get_metric_label(name: str) -> str:
    """Return the words for a metric's name, such as "lip gap" for "lip_gap". A part is its own label."""
    return LIMITED_MEASURES[name].label if name in LIMITED_MEASURES else name
