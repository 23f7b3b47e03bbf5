"""The inputs and results of the loop. Inputs hold arrays on the host, and tensors after `move_to_device`."""

from typing import Any, NamedTuple

from torch import Tensor

from streamer.attacks.model_input import ModelInput
from streamer.goals.base import Goal, Keypoints
from streamer.pose import Part


class PerturbationState(NamedTuple):
    """What one network's perturbation carries from step to step."""

    values: Tensor  # (N, 3, h, w), in 8-bit levels
    gradient: Tensor  # of the latest step, with unit norm
    displacements: dict[Part, Tensor]  # a moving average of perturbed minus clean keypoints, in metres


class PartLimits(NamedTuple):
    """One perturbation's fraction of the budget. Squared change is summed over cells and channels."""

    norm: Any  # (N, 1, 1, 1): the L2 norm; zero for an absent hand
    max_levels: Any  # (N, 1, h, w): the visibility threshold of each cell
    window: Any  # (N, 1, 1): the largest squared change in a window
    window_side: int  # in cells


class StepPlan(NamedTuple):
    """One gradient step."""

    size: Any  # (N, 1, 1, 1), as a fraction of `PartLimits.norm`
    inputs: list[ModelInput]  # one for each model whose gradient is summed


class PartPlan(NamedTuple):
    """The work on one network's perturbation in one frame."""

    state: PerturbationState
    source_positions: Any  # (N, h, w, 2): where each cell was in the previous frame
    initialization: Any  # (N, 3, h, w) or None
    is_new: Any  # (N, 1, 1, 1): 1 where `initialization` replaces the values, 0 where it is only a candidate direction
    limits: PartLimits
    clean: dict[Part, Keypoints]
    subgoals: dict[Part, Goal]
    displacement_decay: Any  # of the moving average `state.displacements`
    queries: list[list[StepPlan]]  # the steps before each query


class PartResult(NamedTuple):
    """The result of a `PartPlan`."""

    state: PerturbationState
    gradient_norms: list[Tensor]  # one per step; zero or NaN where it failed
    scores: dict[Part, list[Tensor]]  # the goal's score at each query
    tracking: tuple[Tensor, ...] = ()  # `VjpResult.tracking` of the last step
