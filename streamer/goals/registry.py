"""Goals by name."""

from collections.abc import Callable
from functools import partial

from streamer.config.plugins import load_plugin
from streamer.errors import UserError
from streamer.goals.base import Goal
from streamer.goals.drift import PUSH_DIRECTIONS, Drift, FlipDrift, Push
from streamer.goals.poses import Fist, HideHands, OpenHand, OpenMouth, RaiseHand, ShutEyes
from streamer.pose import PARTS

POSE_GOALS: dict[str, Callable[[], Goal]] = {
    "open-mouth": OpenMouth,
    "shut-eyes": ShutEyes,
    "fist": Fist,
    "open-hand": OpenHand,
    "hide-hands": HideHands,
    "raise-left-hand": partial(RaiseHand, "left"),
    "raise-right-hand": partial(RaiseHand, "right"),
}
GOALS: dict[str, Callable[[], Goal]] = {
    "all": partial(Drift, *PARTS),
    **{part: partial(Drift, part) for part in PARTS},
    **POSE_GOALS,
}
SUBGOALS: dict[str, Callable[[], Goal]] = {  # of the untargeted goals, by `Subgoal.name`
    "body-flip": FlipDrift,
    **{f"{part}-{name}": partial(Push, part, *vector) for part in PARTS for name, vector in PUSH_DIRECTIONS.items()},
}


def load_goal(spec: str) -> Goal:
    """Return the goal for a built-in name, FILE.py:Name or module:Name."""
    if ":" in spec:
        return load_plugin(spec, Goal)  # type: ignore[type-abstract]
    factories = GOALS | SUBGOALS
    if spec not in factories:
        raise UserError(f"There is no goal {spec!r}. Choose from {', '.join(factories)}, or give FILE.py:Name.")
    return factories[spec]()
