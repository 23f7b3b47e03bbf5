"""An attack's input and output for one frame."""

from dataclasses import dataclass
from typing import NamedTuple

from streamer.arrays import Array, Rgb
from streamer.attacks.stats import AttackStats
from streamer.geometry import Box
from streamer.pose import GroundTruth, Pose


@dataclass(frozen=True)
class Observation:
    """A clean frame with a person in view."""

    rgb: Rgb
    time_s: float
    box: Box  # the person box, over which the budget is counted
    pose: Pose | None  # the estimator's clean estimate; withheld under `transfer`
    truth: GroundTruth | None = None
    is_restart: bool = True  # no state carries over: the first frame, a scene cut, or another person


class PerturbedFrame(NamedTuple):
    """A frame as it goes to the encoder."""

    rgb: Rgb
    box: Box | None  # the person box; None if nobody is in view
    stats: AttackStats
    yuv: Array | None = None  # the YUV 4:2:0 planes of `rgb`, if a GPU computed them
