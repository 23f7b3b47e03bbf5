"""Detects an adversarial perturbation from the received stream alone.

On clean video, removing faint detail moves the estimate about as far as doubling it does, however difficult the person
is to track. A perturbation is optimized for its amplitude: doubling it adds little, whereas removing it undoes the
attack and moves the estimate in the same direction on every frame.
"""

import math

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.defenses.base import BackwardApproximation, Defense
from streamer.defenses.crop_mosaic import CropMosaic
from streamer.estimators.base import Estimator
from streamer.metrics.limbs import extract_limbs, get_visible_limb_mask
from streamer.metrics.visibility import LUMA_WEIGHTS
from streamer.pose import Part, Pose

DETAIL_SIGMA = 2.5  # in crop pixels; detail is the residual of a Gaussian blur with this sigma
MAX_DETAIL_LEVELS = 4  # faint detail is that residual clipped to this amplitude
EMA_WEIGHT = 0.3  # of each probe in the exponential moving averages
# (a, b): the alarm triggers at a mean displacement of a + b * sensitivity, in units of the part's RMS radius.
THRESHOLD_COEFFICIENTS: dict[Part, tuple[float, float]] = {
    "body": (0.027, 2.0),
    "hands": (0.1, 0.55),
    "face": (0.026, 0.29),
}
MAX_PROBE_SCORE = 2.0  # without this clamp, a single left-right flip on difficult video would trigger the alarm
HYSTERESIS = 0.8  # threshold factor while the alarm is triggered, because an attack's strength fluctuates
PERIOD_S = 0.5  # between probes
UNCERTAIN_PERIOD_S = 0.15  # during warm-up, and while the latest probe disagrees with the average
METERED_PERIOD_S = 1.0  # for an estimator that charges per request
WARM_UP_PROBE_COUNT = 4
PartInstance = tuple[Part, int]  # a part, and the hand index (0 for body and face)


class Alarm:
    """Probes the estimator every `period_s` seconds, and more often while uncertain.

    A metered estimator is probed at most once per `METERED_PERIOD_S`.
    """

    def __init__(self, estimator: Estimator, period_s: float = PERIOD_S) -> None:
        self._estimator = estimator
        metered = getattr(estimator, "metered", False)
        self._steady_period_s = max(period_s, METERED_PERIOD_S) if metered else period_s
        self._uncertain_period_s = self._steady_period_s if metered else min(period_s, UNCERTAIN_PERIOD_S)
        self._accumulators: dict[PartInstance, _ScoreAccumulator] = {}
        self._last_probe_s = -math.inf
        self._probe_count = 0

    @property
    def scores(self) -> dict[Part, float]:
        """The score of each part found by the latest probe; for the hands, the higher of the two."""
        ranked = sorted((accumulator.score, part) for (part, _), accumulator in self._accumulators.items())
        return {part: score for score, part in ranked}

    def is_due(self, time_s: float) -> bool:
        """Return whether the frame at `time_s` should be probed."""
        is_triggered = any(accumulator.score > 1 for accumulator in self._accumulators.values())
        is_uncertain = self._probe_count < WARM_UP_PROBE_COUNT or is_triggered != any(
            accumulator.latest_score > 1 for accumulator in self._accumulators.values()
        )
        return (
            not 0
            <= time_s - self._last_probe_s
            < (self._uncertain_period_s if is_uncertain else self._steady_period_s) - 1e-3
        )

    def __call__(self, rgb: Rgb, time_s: float, pose: Pose | None) -> float | None:
        """Update the scores if a probe is due.

        Args:
            rgb: The received frame, (H, W, 3) uint8.
            time_s: Its timestamp.
            pose: The tracker's estimate of it, which supplies the crops.

        Returns:
            The highest part score, where above 1 means an attack; None if `pose` is None.
        """
        if pose is None:
            return None
        if self.is_due(time_s):
            self._last_probe_s = time_s
            self._probe_count = self._probe_count + 1
            displacements = probe_estimator(self._estimator, rgb, pose)
            self._accumulators = {
                instance: self._accumulators.get(instance) or _ScoreAccumulator(instance[0])
                for instance in displacements
            }
            for instance, accumulator in self._accumulators.items():
                accumulator.update(*displacements[instance])
        return max(self.scores.values(), default=0.0)


class _ScoreAccumulator:
    def __init__(self, part: Part) -> None:
        self._base_threshold, self._sensitivity_gain = THRESHOLD_COEFFICIENTS[part]
        self._shift: Array = np.zeros(())  # mean displacement with faint detail removed, relative to the threshold
        self._sensitivity: float | None = None  # mean RMS displacement with faint detail doubled
        self.score = 0.0  # averaged over probes
        self.latest_score = 0.0

    def update(self, removed: Array, doubled: Array) -> None:
        """Add one probe's displacements (N, 3), with faint detail removed and with it doubled."""
        sensitivity = _compute_rms_length(doubled)
        self._sensitivity = (
            sensitivity
            if self._sensitivity is None
            else self._sensitivity + EMA_WEIGHT * (sensitivity - self._sensitivity)
        )
        shift = (
            removed
            / (self._base_threshold + self._sensitivity_gain * self._sensitivity)
            / (HYSTERESIS if self.score > 1 else 1)
        )
        self.latest_score = _compute_rms_length(shift)
        self._shift = self._shift + EMA_WEIGHT * (shift / max(self.latest_score / MAX_PROBE_SCORE, 1) - self._shift)
        self.score = _compute_rms_length(self._shift)


def probe_estimator(estimator: Estimator, rgb: Rgb, pose: Pose) -> dict[PartInstance, tuple[Array, Array]]:
    """Estimate the crops of `pose` three times: unchanged, with faint detail removed, and with it doubled.

    Returns:
        For each part instance, the (removed, doubled) displacements (N, 3), in units of its RMS radius.
    """
    mosaic = CropMosaic(rgb, pose)
    detail = extract_faint_detail(mosaic.image)
    baseline, removed, doubled = (
        _get_centered_points(mosaic.estimate(estimator, perturbation), pose) for perturbation in (None, -detail, detail)
    )
    return {
        instance: ((removed[instance] - points) / radius, (doubled[instance] - points) / radius)
        for instance, points in baseline.items()
        if instance in removed and instance in doubled and (radius := _compute_rms_length(points)) > 0
    }


def extract_faint_detail(rgb: Rgb) -> Array:
    """Return the low-amplitude high-frequency component (H, W, 3) of `rgb`, in 8-bit levels.

    Luma and chroma are clipped separately, because a strong edge in one does not mask a change in the other.
    """
    detail = cv2.subtract(rgb, _blur(rgb), dtype=cv2.CV_32F)
    luma = cv2.transform(detail, np.tile(LUMA_WEIGHTS, (3, 1)))
    return np.asarray(
        luma.clip(-MAX_DETAIL_LEVELS, MAX_DETAIL_LEVELS) + (detail - luma).clip(-MAX_DETAIL_LEVELS, MAX_DETAIL_LEVELS)
    )


def _get_centered_points(pose: Pose | None, reference: Pose) -> dict[PartInstance, Array]:
    if pose is None:
        return {}
    points_by_instance: dict[PartInstance, Array] = (
        {("body", 0): extract_limbs(pose) * get_visible_limb_mask(reference)} if pose.joint_names else {}
    )
    points_by_instance |= {
        ("hands", side): hand - hand.mean(0) for side, hand in enumerate(() if pose.hands is None else pose.hands)
    }
    points_by_instance |= {} if pose.face is None else {("face", 0): pose.face - pose.face.mean(0)}
    return {instance: points for instance, points in points_by_instance.items() if np.isfinite(points).all()}


class AlarmFilter(Defense):
    """The alarm's detail removal as a defense. An attack that survives it changes little when the alarm probes."""

    def filter(self, rgb: Rgb) -> Rgb:
        return cv2.subtract(rgb, extract_faint_detail(rgb), dtype=cv2.CV_8U)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation:
        return BackwardApproximation(
            DETAIL_SIGMA, (cv2.absdiff(rgb, _blur(rgb)) > MAX_DETAIL_LEVELS).astype(np.float32)
        )


def _blur(rgb: Rgb) -> Rgb:
    return cv2.GaussianBlur(rgb, (0, 0), DETAIL_SIGMA)


def _compute_rms_length(displacements: Array) -> float:
    return float(np.sqrt((displacements**2).sum(-1).mean()))
