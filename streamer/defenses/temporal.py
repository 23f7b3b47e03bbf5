"""Defences that fuse the estimates of successive frames."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.defenses.base import BackwardApproximation, EstimatorWrapperDefense
from streamer.defenses.fusion import (
    AffineMotionFilter,
    AlphaBetaFilter,
    ExponentialMovingAverage,
    Landmarks,
    LeftRightFlipFilter,
    TemporalFusion,
)
from streamer.defenses.grain import Region, filter_regions, linearize_regions, list_part_regions
from streamer.estimators.base import Estimator, Tracker
from streamer.pose import Pose

LandmarkFuser = Callable[[Landmarks, float], Landmarks]  # called on one stream's frames in order, with times in seconds
FUSED_FIELDS = "joints", "pixels", "hands", "hands_px", "face", "face_px", "blendshapes"
# The time constants of `guard`. Fingers and expressions move too fast for the body's.
BODY_TIME_CONSTANT_S = 0.05
HEAD_TIME_CONSTANT_S = 0.035
FAST_TIME_CONSTANT_S = 0.015


class Temporal(EstimatorWrapperDefense):
    """An exponential moving average of the landmarks."""

    def create_fuser(self, joint_names: tuple[str, ...]) -> LandmarkFuser:
        """Return a temporal filter with fresh state, for one stream whose joints are `joint_names`."""
        return TemporalFusion(lambda _name, points: ExponentialMovingAverage(points))

    def tracker(self, estimator: Estimator) -> Tracker:
        base_tracker = estimator.tracker()
        fuse = self.create_fuser(estimator.joint_names)
        create_rng = self.create_rng_factory()
        located = self

        def track(rgb: Rgb, time_s: float) -> Pose | None:
            nonlocal located
            pose = base_tracker(located.preprocess_frame(rgb, create_rng(time_s)), time_s)
            located = self.with_landmarks(vars(pose) if pose else {})
            return pose and replace(pose, **fuse_fields(vars(pose), fuse, time_s), smplx=None)

        return track


class Guard(Temporal):
    """Masks a perturbation with secret grain at each part's own scale, and averages that grain out over time.

    It runs the estimator once per frame, and needs only its outputs.
    """

    _regions: tuple[Region, ...] = ()

    def with_landmarks(self, fields: Mapping[str, Any]) -> Self:
        located = copy.copy(self)
        located._regions = tuple(list_part_regions(fields))
        return located

    def preprocess_frame(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        return filter_regions(rgb, self._regions, rng)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation:
        return linearize_regions(rgb, self._regions)

    def create_fuser(self, joint_names: tuple[str, ...]) -> LandmarkFuser:
        flip_filter = LeftRightFlipFilter(joint_names)
        fuse = TemporalFusion(_create_guard_filter)
        return lambda landmarks, time_s: fuse(flip_filter(landmarks, time_s), time_s)


def _create_guard_filter(name: str, points: Array) -> ExponentialMovingAverage:
    if name in ("face", "face_px"):
        return AffineMotionFilter(points, HEAD_TIME_CONSTANT_S)
    return AlphaBetaFilter(points, BODY_TIME_CONSTANT_S if name in ("joints", "pixels") else FAST_TIME_CONSTANT_S)


def fuse_fields(fields: dict[str, Any], fuse: LandmarkFuser, time_s: float) -> dict[str, Any]:
    """Filter one frame's pose fields over time.

    Args:
        fields: Values by `Pose` field name. Names outside `FUSED_FIELDS` and None values are ignored.
        fuse: The stream's temporal filter.
        time_s: The frame's timestamp.

    Returns:
        The filtered values of the fields that were present.
    """
    landmarks = {name: fields[name] for name in FUSED_FIELDS if fields.get(name) is not None}
    weights = landmarks.get("blendshapes")
    if weights is not None:
        landmarks["blendshapes"] = np.array([*weights.values()], float)[:, None]
    fused: dict[str, Any] = fuse({name: np.asarray(points, float) for name, points in landmarks.items()}, time_s)
    if weights is not None:
        fused["blendshapes"] = dict(zip(weights, fused["blendshapes"][:, 0].clip(0, 1).tolist(), strict=True))
    return fused
