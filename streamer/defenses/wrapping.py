"""Adds a defense or the alarm to the user's own program, without importing torch or the relay."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from streamer.arrays import Rgb
from streamer.defenses.alarm import Alarm
from streamer.defenses.base import Defense
from streamer.defenses.registry import load_defense
from streamer.defenses.temporal import FUSED_FIELDS, LandmarkFuser, Temporal, fuse_fields
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.pose import Part

DEFAULT_FRAME_INTERVAL_S = 1 / 30  # assumed when the caller passes no `time_s`


def defend(
    estimate: Callable[..., Any] | Estimator, defense: str | Defense = "guard", *, joint_names: Sequence[str] = ()
) -> Callable[..., Any]:
    """Wrap `estimate` in a defense, for one stream.

    Args:
        estimate: An `Estimator`, or a callable that takes an RGB frame (H, W, 3) of uint8. Under `guard` and
            `temporal`, a callable must return None, joints (J, D), or a dict with some of `FUSED_FIELDS`.
        defense: A defense's name, or an instance.
        joint_names: The names of the joints; by default `estimate.joint_names`. Left-right flips of the body are
            reverted only if they are known.

    Returns:
        A callable with the arguments and output format of `estimate`. Pass it `time_s=` if the rate is not 30 fps.
    """
    loaded_defense = load_defense(defense)
    times = count(0, DEFAULT_FRAME_INTERVAL_S)
    run_defended = _wrap_estimator(estimate, loaded_defense, tuple(joint_names or getattr(estimate, "joint_names", ())))

    def estimate_defended(rgb: Rgb, *arguments: Any, time_s: float | None = None, **options: Any) -> Any:
        return run_defended(_validate_frame(rgb), next(times) if time_s is None else time_s, *arguments, **options)

    return estimate_defended


def _wrap_estimator(estimate: Any, defense: Defense, joint_names: tuple[str, ...]) -> Callable[..., Any]:
    if isinstance(estimate, Estimator):
        return defense.tracker(estimate)
    if not callable(estimate):
        raise UserError(f"`estimate` must be a callable from a frame to a pose, not a {type(estimate).__name__}.")
    if not isinstance(defense, Temporal) and type(defense).tracker is not Defense.tracker:
        raise UserError(f'{type(defense).__name__} chooses crops, so it needs a posedrift.Estimator. Use "guard".')
    create_rng = defense.create_rng_factory()
    fuse = defense.create_fuser(joint_names) if isinstance(defense, Temporal) else None
    located = defense

    def run_defended(rgb: Rgb, time_s: float, *arguments: Any, **options: Any) -> Any:
        nonlocal located
        output = estimate(located.preprocess_frame(rgb, create_rng(time_s)), *arguments, **options)
        if fuse is None:
            return output
        fused = None if output is None else _fuse_output(output, fuse, time_s, joint_names)
        located = defense.with_landmarks(output if isinstance(output, dict) else {})
        return fused

    return run_defended


def _fuse_output(output: Any, fuse: LandmarkFuser, time_s: float, joint_names: tuple[str, ...]) -> Any:
    fields = output if isinstance(output, dict) else {"joints": output}
    try:
        shapes = {name: np.shape(fields[name]) for name in FUSED_FIELDS[:-1] if fields.get(name) is not None}
        if any(len(shape) < 2 for shape in shapes.values()) or not fields.keys() & FUSED_FIELDS:
            raise ValueError("it contains no array of points")
        if joint_names and "joints" in shapes and shapes["joints"][:-1] != (len(joint_names),):
            raise ValueError(f"its joints have the shape {shapes['joints']}, for {len(joint_names)} joint_names")
        fused = fuse_fields(fields, fuse, time_s)
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"The defence cannot read the {type(output).__name__} that the estimator returned: {error}. Return None, "
            f"an array of joints (J, 2 or 3), or a dict with some of {', '.join(FUSED_FIELDS)}."
        ) from error
    return output | fused if isinstance(output, dict) else fused["joints"]


class Watch:
    """A standalone alarm for one received stream. It runs its own tracker, only on the frames that it probes."""

    def __init__(self, estimator: Estimator | str = "mediapipe", *, period_s: float = 0.1, device: str = "cpu") -> None:
        from streamer.estimators.registry import load_estimator

        estimator = load_estimator(estimator, device) if isinstance(estimator, str) else estimator
        self._alarm = Alarm(estimator, period_s)
        self._track = estimator.tracker()
        self._times = count(0, DEFAULT_FRAME_INTERVAL_S)
        self.score: float | None = None  # above 1 means an attack; None if no person is in view

    def __call__(self, rgb: Rgb, time_s: float | None = None) -> bool:
        """Process the next frame, (H, W, 3) uint8, and return whether the stream appears to be under attack."""
        rgb = _validate_frame(rgb)
        time_s = next(self._times) if time_s is None else time_s
        if self._alarm.is_due(time_s):
            self.score = self._alarm(rgb, time_s, self._track(rgb, time_s))
        return self.score is not None and self.score > 1

    @property
    def scores(self) -> dict[Part, float]:
        """The latest score of each part in view. A score above 1 means an attack."""
        return self._alarm.scores


def _validate_frame(rgb: Any) -> Rgb:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        actual = f"{rgb.dtype} of shape {rgb.shape}" if isinstance(rgb, np.ndarray) else f"a {type(rgb).__name__}"
        raise UserError(f"A frame must be a numpy array of uint8, (height, width, 3), not {actual}.")
    return rgb
