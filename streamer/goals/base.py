"""The goal contract."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from streamer.pose import Part, Pose

if TYPE_CHECKING:
    from torch import Tensor


class Keypoints(NamedTuple):
    """One part of a pose, as tensors. Points are in metres, in camera axes: x right, y down, z away."""

    part: Part
    points: Tensor  # body: LIMBS (12, 3) about the hips; hands: (2, 21, 3) about the wrists; face: (F, 3), centred
    visible: Tensor  # 1 or 0 for each point, according to the clean frame
    presence: Tensor | None = None  # a logit for the face, or one for each hand
    blendshapes: dict[str, Tensor] | None = None
    flip_logits: Tensor | None = None  # (12,): each limb joint's heatmap at its mirror joint, minus that at itself


class Goal(ABC):
    """A differentiable score of an estimator's outputs.

    Attributes:
        parts: The parts to attack. The goal is refused if the estimator lacks one.
        measure: The name of the measure that a run reports for this goal, if any.
        is_untargeted: Whether `score` is the distance from the clean keypoints.
        needs_presence: Whether `score` reads `Keypoints.presence`.
        needs_heatmaps: Whether `score` reads `Keypoints.flip_logits`.
    """

    parts: tuple[Part, ...]
    measure: str | None = None
    is_untargeted = False
    needs_presence = False
    needs_heatmaps = False

    @abstractmethod
    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        """Return the scalar that the attack maximizes, for one of `parts`.

        Args:
            seen: That part's keypoints in the perturbed frame.
            clean: Its keypoints in the clean frame.
        """

    def list_subgoals(self, part: Part, pose: Pose) -> list[Subgoal]:
        """Return narrower goals that raise this one's score for `part`, the most promising first."""
        return [Subgoal(self)]


class Subgoal(NamedTuple):
    """A goal that an attack may pursue in place of its parent."""

    goal: Goal
    min_score: float = -math.inf  # of the parent goal; below it, another subgoal is tried
    min_query_count: int = 18  # before its score is judged
    name: str | None = None  # the value of `--goal` that pursues this subgoal alone, if there is one
