"""Clean fidelity: how closely one stream of poses follows a reference stream of the same unperturbed frames."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from streamer.arrays import Array
from streamer.metrics.distances import compute_mean_distance
from streamer.metrics.frame_record import FidelitySample, Unit
from streamer.metrics.histogram import Histogram
from streamer.metrics.landmarks import (
    UNIT_SCALES,
    extract_landmarks,
    extract_visible_landmarks,
    get_presence_mask,
    project_to_image,
)
from streamer.metrics.measures import FACE_LAYOUTS, LIMITED_MEASURES, METRIC_PARTS, OUTER_EYE_CORNERS
from streamer.metrics.sizes import NOMINAL_SIZES_MM, compute_size_px
from streamer.metrics.stretch_metrics import Fidelity
from streamer.pose import Pose

# Below this standard deviation the reference's motion is mostly its own jitter, and a slope means nothing.
MIN_MOTION_STD_MM = {"body": 20.0, "hands": 10.0, "face": 3.0, "lip_gap": 2.0, "lid_gap": 2.0, "reach": 20.0}


def compute_clean_fidelity(
    clips: Iterable[Iterable[tuple[Pose | None, Pose | None]]], unit: Unit, *, across_models: bool = False
) -> dict[str, Fidelity]:
    """Compare two streams of poses.

    Args:
        clips: For each clip, the reference's pose and the tested pose in each frame. Motion is relative to the mean of
            its own clip, so that differences between people do not count as motion.
        unit: The unit of the tested poses, and unless `across_models` of the reference's.
        across_models: The reference is MediaPipe, and the tested estimator is another model. Depth is ignored, and
            lengths are fractions of the person's size (for the face, of the distance between the eye corners). Faces
            with different point lists are compared by eye corners and lips, or in "px" by centers if a list is unknown.

    Returns:
        The fidelity of each part, and each of `LIMITED_MEASURES`, that the reference has in any frame.
    """
    accumulator = FidelityAccumulator()
    for pose_pairs in clips:
        scorer = FidelityScorer(unit, across_models=across_models)
        for reference, pose in pose_pairs:
            accumulator.add(scorer.score_frame(reference, pose))
    return accumulator.compute_metrics()


def has_enough_motion(name: str, fidelity: Fidelity, scale: float = 1) -> bool:
    """Return whether the reference moved enough for `fidelity.motion_slope` to be meaningful.

    Args:
        name: A key of the result of `compute_clean_fidelity`.
        fidelity: Its value.
        scale: The unit of `fidelity` per millimeter: `px_per_mm`, or `get_size_fraction_per_mm` across models.
    """
    return fidelity.motion_slope is not None and fidelity.motion_std >= scale * MIN_MOTION_STD_MM[name]


def get_size_fraction_per_mm(name: str) -> float:
    """Return the fraction of a typical person's size, or of the eye corners' distance, that one millimeter is."""
    return 1 / NOMINAL_SIZES_MM[METRIC_PARTS[name]]


class FidelityScorer:
    """Compares the frames of one clip. The arguments are those of `compute_clean_fidelity`."""

    def __init__(self, unit: Unit, *, across_models: bool = False) -> None:
        self._unit = unit
        self._across_models = across_models
        self._regressions: defaultdict[tuple[str, tuple[int, ...]], _Regression] = defaultdict(_Regression)

    def score_frame(self, reference: Pose | None, pose: Pose | None) -> dict[str, FidelitySample]:
        """Return a sample of each quantity that `reference` has. An unsure reference has none."""
        if reference is None or not reference.sure:
            return {}
        if self._across_models and self._unit == "px":
            reference = project_to_image(reference)
        if self._across_models and self._unit == "mm":
            reference = _remove_depth(reference)
            pose = pose and _remove_depth(pose)
        tested = self._extract_quantities(pose, extract_landmarks(pose, self._unit).items()) if pose else {}
        expected = self._extract_quantities(reference, extract_visible_landmarks(reference, self._unit).items())
        return {
            name: self._score_quantity(name, values, tested.get(name), scale)
            for name, values in expected.items()
            if (scale := self._get_scale(reference, name))
        }

    def _extract_quantities(self, pose: Pose, landmarks: Iterable[tuple[str, Array]]) -> dict[str, Array]:
        """Return `landmarks` and the pose's measures, each as (instances, points, coordinates)."""
        quantities = dict(landmarks)
        for name, measure in LIMITED_MEASURES.items():
            if (values := measure.read(pose)) is not None and np.isfinite(values).any():
                quantities[name] = UNIT_SCALES[self._unit] * values[:, None, None]
        return quantities

    def _get_scale(self, reference: Pose, name: str) -> float | None:
        if not self._across_models:
            return 1
        if self._unit == "mm":
            return get_size_fraction_per_mm(name)
        size_px = compute_size_px(reference, METRIC_PARTS[name])
        return size_px and 1 / size_px

    def _score_quantity(self, name: str, expected: Array, actual: Array | None, scale: float) -> FidelitySample:
        is_found = get_presence_mask(expected)
        found_count = int(is_found.sum())
        if actual is None:
            return FidelitySample(found_count, found_count)
        if expected.shape != actual.shape:  # faces with different point lists
            if {expected.shape[1], actual.shape[1]} <= FACE_LAYOUTS.keys():
                expected, actual = (_select_common_face_points(face, self._unit) for face in (expected, actual))
            elif self._unit == "px":
                expected, actual = (face.mean(1, keepdims=True) for face in (expected, actual))
            else:  # both centers are the origin
                return FidelitySample(found_count, 0)
        covariance, variance = self._regressions[name, expected.shape].add(expected, actual)
        return FidelitySample(
            found=found_count,
            lost=int((is_found & ~get_presence_mask(actual)).sum()),
            error=compute_mean_distance(expected, actual, scale),
            covariance=scale**2 * covariance,
            variance=scale**2 * variance,
            reference=scale * float(np.nanmean(expected)) if name in LIMITED_MEASURES else None,
        )


class _Regression:
    """Welford's running covariance, for each point over the frames in which both streams have it."""

    def __init__(self) -> None:
        self._counts = np.zeros(())
        self._expected_mean = np.zeros(())
        self._actual_mean = np.zeros(())

    def add(self, expected: Array, actual: Array) -> tuple[float, float]:
        """Return this frame's terms of the covariance and of the variance of `expected`, averaged over the points."""
        is_valid = np.isfinite(expected + actual).all(-1, keepdims=True)
        self._counts = self._counts + is_valid
        expected_offset = np.where(is_valid, expected - self._expected_mean, 0)
        actual_offset = np.where(is_valid, actual - self._actual_mean, 0)
        step = 1 / np.maximum(self._counts, 1)
        self._expected_mean = self._expected_mean + step * expected_offset
        self._actual_mean = self._actual_mean + step * actual_offset
        weighted_offset = (1 - step) * expected_offset / max(is_valid.sum(), 1)
        return float((weighted_offset * actual_offset).sum()), float((weighted_offset * expected_offset).sum())


def _select_common_face_points(face: Array, unit: Unit) -> Array:
    """Return the outer eye corners and the middle of each lip, (1, F, 3) to (1, 4, 3). In "mm" they are centered."""
    point_count = face.shape[1]
    points = face[:, [*OUTER_EYE_CORNERS[point_count], *FACE_LAYOUTS[point_count].lips[0]]]
    return np.asarray(points - points.mean(1, keepdims=True) if unit == "mm" else points)


def _remove_depth(pose: Pose) -> Pose:
    mask = np.array([1, 1, 0])
    return replace(
        pose,
        joints=pose.joints * mask,
        hands=None if pose.hands is None else pose.hands * mask,
        face=None if pose.face is None else pose.face * mask,
    )


class FidelityAccumulator:
    """Aggregates the results of `FidelityScorer.score_frame`, of one clip or of several."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, _FidelityTotals] = defaultdict(_FidelityTotals)

    def add(self, samples: Mapping[str, FidelitySample]) -> None:
        for name in METRIC_PARTS:
            if name in samples:
                self._totals[name].add(samples[name])

    def compute_metrics(self) -> dict[str, Fidelity]:
        return {name: self._totals[name].compute_metrics() for name in METRIC_PARTS if name in self._totals}


class _FidelityTotals:
    def __init__(self) -> None:
        self._frame_count = 0
        self._found_count = 0
        self._lost_count = 0
        self._covariance = 0.0
        self._variance = 0.0
        self._error = Histogram()
        self._reference = Histogram()

    def add(self, sample: FidelitySample) -> None:
        self._frame_count += 1
        self._found_count += sample.found
        self._lost_count += sample.lost
        self._covariance += sample.covariance
        self._variance += max(sample.variance, 0)
        self._error.add(sample.error)
        self._reference.add(sample.reference)

    def compute_metrics(self) -> Fidelity:
        return Fidelity(
            mean_error=self._error.mean,
            motion_slope=self._covariance / self._variance if self._variance > 0 else None,
            motion_std=math.sqrt(self._variance / max(self._error.count, 1)),
            reference_mean=self._reference.mean,
            lost_fraction=self._lost_count / max(self._found_count, 1),
            frames=self._frame_count,
        )
