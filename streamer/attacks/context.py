"""What a planner is given when it is created, and what it returns for each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from streamer.attacks.compositor import Compositor
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid
from streamer.attacks.threat_model import ThreatModel
from streamer.attacks.vae import Vae
from streamer.goals.base import Goal

# Maps the frame (H, W, 3), its compositor and `FramePlan.inputs` to each grid's values and a result for the host.
DeviceFunction = Callable[[Tensor, Compositor, Any], tuple[list[Tensor], Any]]


@dataclass(frozen=True)
class AttackContext[Config]:
    """The objects that one attack uses on one stream."""

    config: Config
    goal: Goal
    threat_model: ThreatModel
    vae: Vae
    random: np.random.Generator
    is_live: bool = False  # no frame may wait for the VAE


def _return_inputs(frame: Tensor, compositor: Compositor, values: list[Tensor]) -> tuple[list[Tensor], None]:
    return values, None


class FramePlan(NamedTuple):
    """One frame's perturbation: its grids, and the device computation that gives their values."""

    grids: list[Grid]
    inputs: Any  # arrays, tensors and constants in any nesting; `compute` receives the arrays as tensors
    compute: DeviceFunction = _return_inputs
    store_result: Callable[[Any], object] = lambda _: None  # receives `compute`'s result once the frame is finished
    is_capturable: bool = False  # `compute` has fixed shapes and no host read, so it can be a CUDA graph


Planner = Callable[[Observation], FramePlan | None]  # takes one stream's frames in order; None leaves one unchanged
