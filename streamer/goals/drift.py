"""The untargeted goal and its subgoals. A distance alone is a poor objective, because it has no direction at zero."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from streamer.goals.base import Goal, Keypoints, Subgoal
from streamer.goals.poses import OpenMouth
from streamer.metrics.measures import FACE_LAYOUTS, compute_norm
from streamer.pose import Part, Pose

if TYPE_CHECKING:
    from torch import Tensor

MIN_DRIFT_M = {"body": 0.02, "hands": 0.012, "face": 0.002}  # about twice a typical floor
MIN_FLIP_DRIFT_M = 0.1
MIN_FLIP_QUERY_COUNT = 60
# Once the points have moved about this far, their own displacement outweighs a push's direction.
PUSH_OFFSET_M = {"body": 0.2, "hands": 0.1, "face": 0.02}
PUSH_DIRECTIONS = {"toward": (0, 0, -1), "away": (0, 0, 1), "down": (0, 1, 0), "up": (0, -1, 0)}  # in camera axes


class Drift(Goal):
    """Moves the keypoints in any direction."""

    is_untargeted = True

    def __init__(self, *parts: Part) -> None:
        self.parts = parts

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        return _compute_mean_norm(seen.points - clean.points, clean.visible)

    def list_subgoals(self, part: Part, pose: Pose) -> list[Subgoal]:
        directions = ["down", "up"]
        points = {"body": pose.joints, "hands": pose.hands, "face": pose.face}[part]
        has_depth = points is not None and bool(np.nan_to_num(points[..., 2]).any())
        has_lips = part == "face" and pose.face is not None and len(pose.face) in FACE_LAYOUTS
        if has_depth and not has_lips:  # a single image constrains depth the least
            directions[:0] = ("away", "toward") if part == "hands" else ("toward", "away")
        subgoals = [
            Subgoal(Push(part, *PUSH_DIRECTIONS[direction]), MIN_DRIFT_M[part], name=f"{part}-{direction}")
            for direction in directions
        ]
        if has_lips:
            subgoals.insert(0, Subgoal(OpenMouth(), MIN_DRIFT_M[part], name="open-mouth"))
        # In a close view the face tells which way a person is turned. In a whole-body view little does.
        if part == "body" and _are_knees_in_view(pose):
            subgoals.insert(0, Subgoal(FlipSides(), MIN_FLIP_DRIFT_M, MIN_FLIP_QUERY_COUNT, "body-flip"))
        return subgoals


class FlipDrift(Drift):
    """Moves the body by `FlipSides` alone. An attack or network without heatmaps pursues plain drift instead."""

    def __init__(self) -> None:
        super().__init__("body")

    def list_subgoals(self, part: Part, pose: Pose) -> list[Subgoal]:
        fallbacks = [subgoal for subgoal in super().list_subgoals(part, pose) if not subgoal.goal.needs_heatmaps]
        return [Subgoal(FlipSides(), min_query_count=sys.maxsize, name="body-flip"), *fallbacks]


class Push(Goal):
    """Moves a part's keypoints along `direction` (x, y, z), and lets each deviate where it moves most easily."""

    def __init__(self, part: Part, *direction: float) -> None:
        self.parts = (part,)
        self.direction = direction

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        displacements = seen.points - clean.points
        for axis, component in enumerate(self.direction):
            displacements[..., axis] += PUSH_OFFSET_M[seen.part] * component
        return _compute_mean_norm(displacements, clean.visible)


class FlipSides(Goal):
    """Exchanges left and right. It acts on the heatmaps, which have a gradient where the joints have none."""

    parts = ("body",)
    needs_heatmaps = True

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        assert seen.flip_logits is not None
        return seen.flip_logits.sum()


def _are_knees_in_view(pose: Pose) -> bool:
    """An estimator may report a knee as visible although it lies below the frame."""
    knees = [index for index, name in enumerate(pose.joint_names) if name.endswith("_knee") and pose.visible[index]]
    return pose.pixels is not None and any(pose.pixels[index, 1] < pose.box.bottom for index in knees)


def _compute_mean_norm(displacements: Tensor, visible: Tensor) -> Tensor:
    norms: Tensor = compute_norm(displacements)
    return (norms * visible).sum() / visible.sum().clamp(min=1)
