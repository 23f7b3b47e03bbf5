"""Temporal filters for one person's landmarks. They are independent of the unit of length."""

import math
from collections.abc import Callable

import numpy as np

from streamer.arrays import Array
from streamer.pose import LIMBS, compute_flip_indices

Landmarks = dict[str, Array]  # by the names of `Pose`'s fields, each (..., N, D); NaN where a hand is absent
MAX_GAP_S = 0.25  # a longer gap between frames resets the state


class ExponentialMovingAverage:
    """A first-order low-pass filter of points (N, D)."""

    def __init__(self, points: Array, time_constant_s: float = 0.1) -> None:
        self.points = points
        self._time_constant_s = time_constant_s

    def update(self, points: Array, elapsed_s: float) -> None:
        """Update `self.points` with a measurement (N, D) taken `elapsed_s` seconds after the previous one."""
        self.points = points + math.exp(-elapsed_s / self._time_constant_s) * (self.points - points)


class AlphaBetaFilter(ExponentialMovingAverage):
    """An alpha-beta filter whose gain rises to 1 for a point that moves much further than its median jitter."""

    VELOCITY_TIME_CONSTANT_S = 0.3
    VELOCITY_GAIN = 0.6
    # Between these ratios of the innovation to its median, the gain rises linearly to 1.
    MIN_JUMP_RATIO = 1.5
    FULL_JUMP_RATIO = 4.0
    JITTER_STEP = 1.1  # per-frame multiplicative update of the running median

    def __init__(self, points: Array, time_constant_s: float) -> None:
        super().__init__(points, time_constant_s)
        self._velocity: Array = np.zeros_like(points)
        self._jitter: Array | None = None

    def update(self, points: Array, elapsed_s: float) -> None:
        predicted = self.points + elapsed_s * self._velocity
        innovation = points - predicted
        magnitude = np.linalg.norm(innovation, axis=-1, keepdims=True)
        jitter = magnitude if self._jitter is None else np.where(self._jitter > 0, self._jitter, magnitude)
        self._jitter = jitter * self.JITTER_STEP ** np.sign(magnitude - jitter)
        jump_weight = np.interp(
            magnitude / np.maximum(jitter, 1e-12), (self.MIN_JUMP_RATIO, self.FULL_JUMP_RATIO), (0, 1)
        )
        gain = 1 - (1 - jump_weight) * math.exp(-elapsed_s / self._time_constant_s)
        self.points = predicted + gain * innovation
        self._velocity = math.exp(-elapsed_s / self.VELOCITY_TIME_CONSTANT_S) * self._velocity
        self._velocity += self.VELOCITY_GAIN * gain**2 * innovation / elapsed_s


class AffineMotionFilter(ExponentialMovingAverage):
    """Smooths only the affine motion of the points, such as a head's pose. Local motion, such as a blink, passes."""

    def __init__(self, points: Array, time_constant_s: float) -> None:
        super().__init__(points, time_constant_s)
        self._smoothed = AlphaBetaFilter(points, time_constant_s)

    def update(self, points: Array, elapsed_s: float) -> None:
        self._smoothed.update(points, elapsed_s)
        correction = self._smoothed.points - points
        is_valid = np.isfinite(correction).all(1)
        if not is_valid.any() or (is_valid != np.isfinite(points).all(1)).any():
            self._smoothed = AlphaBetaFilter(points, self._time_constant_s)
            self.points = points
            return
        basis = np.column_stack([points, np.ones(len(points))])
        self.points = points + basis @ np.linalg.lstsq(basis[is_valid], correction[is_valid])[0]


class TemporalFusion:
    """Runs one filter per part and per hand, and resets it whenever that part is detected again after a loss.

    `make_filter` takes the name of a `Pose` field and its first points (N, D).
    """

    def __init__(self, make_filter: Callable[[str, Array], ExponentialMovingAverage]) -> None:
        self._make_filter = make_filter
        self._time_s = -math.inf
        self._filters: dict[tuple[object, ...], ExponentialMovingAverage] = {}

    def __call__(self, landmarks: Landmarks, time_s: float) -> Landmarks:
        """Return the filtered `landmarks` of the frame at `time_s`, with the same keys and shapes."""
        elapsed_s = time_s - self._time_s
        self._time_s = time_s
        previous = self._filters if 0 < elapsed_s <= MAX_GAP_S else {}
        self._filters = {}
        fused = {name: np.array(points, float) for name, points in landmarks.items()}
        for name, groups in fused.items():
            for index in np.ndindex(groups.shape[:-2]):
                key = (name, index, groups.shape)
                points = groups[index].copy()
                self._filters[key] = point_filter = previous.get(key) or self._make_filter(name, points)
                if key in previous:
                    point_filter.update(points, elapsed_s)
                if (np.isfinite(points) & ~np.isfinite(point_filter.points)).any():
                    self._filters[key] = point_filter = self._make_filter(name, points)
                groups[index] = point_filter.points
        return fused


class LeftRightFlipFilter:
    """Reverts a left-right flip of the body or the hands between two frames, which no real motion can cause."""

    MAX_DISTANCE_RATIO = 0.6  # of the flipped to the unflipped landmarks' distance from the previous frame
    MIN_JUMP_FRACTION = 0.25  # of the body's radius
    FLIP_TIMEOUT_S = 2.0  # a flip that lasts longer is accepted: the earlier estimate was the wrong one

    def __init__(self, joint_names: tuple[str, ...]) -> None:
        self._flip_indices = compute_flip_indices(joint_names)
        self._limb_indices = [index for index, name in enumerate(joint_names) if name in LIMBS]
        self._previous: Landmarks = {}
        self._time_s = -math.inf
        self._last_unflipped_s: dict[str, float] = {}

    def __call__(self, landmarks: Landmarks, time_s: float) -> Landmarks:
        """Return the `landmarks` of the frame at `time_s`, with any flip reverted."""
        previous = self._previous if 0 < time_s - self._time_s <= MAX_GAP_S else {}
        corrected = dict(landmarks)
        if self._should_revert("body", self._is_body_flipped(landmarks, previous), time_s):
            corrected |= {
                name: landmarks[name][self._flip_indices] for name in ("joints", "pixels") if name in landmarks
            }
            corrected["joints"][:, 2:3] = previous["joints"][:, 2:3]  # a flipped estimate also has wrong depths
        if self._should_revert("hands", self._are_hands_swapped(landmarks, previous), time_s):
            corrected |= {name: landmarks[name][::-1] for name in ("hands", "hands_px") if name in landmarks}
        self._previous = corrected
        self._time_s = time_s
        return corrected

    def _should_revert(self, part: str, is_flipped: bool, time_s: float) -> bool:
        if not is_flipped:
            self._last_unflipped_s[part] = time_s
        return is_flipped and time_s - self._last_unflipped_s[part] < self.FLIP_TIMEOUT_S

    def _is_body_flipped(self, landmarks: Landmarks, previous: Landmarks) -> bool:
        if not self._limb_indices or "joints" not in landmarks or "joints" not in previous:
            return False
        current, flipped, before = (
            _center_points(joints[self._limb_indices, :2])
            for joints in (landmarks["joints"], landmarks["joints"][self._flip_indices], previous["joints"])
        )
        direct_distance = _compute_mean_distance(current, before)
        # In a profile view, a real rotation resembles a flip but moves the joints little.
        jumped = direct_distance > self.MIN_JUMP_FRACTION * _compute_mean_distance(before, 0 * before)
        return jumped and _compute_mean_distance(flipped, before) < self.MAX_DISTANCE_RATIO * direct_distance

    def _are_hands_swapped(self, landmarks: Landmarks, previous: Landmarks) -> bool:
        """Compare the hands with the previous frame's by pixel position if available, and otherwise by shape."""
        name = "hands_px" if "hands_px" in landmarks else "hands"
        if name not in landmarks or name not in previous or len(landmarks[name]) != 2:
            return False
        current, before = (
            frame_landmarks[name] if name == "hands_px" else _center_points(frame_landmarks[name])
            for frame_landmarks in (landmarks, previous)
        )
        direct_distance = _compute_mean_distance(current, before)
        size = 3 * _compute_mean_distance(_center_points(before), 0 * before)
        return _compute_mean_distance(current[::-1], before) < self.MAX_DISTANCE_RATIO * min(direct_distance, size)


def _center_points(points: Array) -> Array:
    is_finite = np.isfinite(points)
    return np.asarray(
        points - np.where(is_finite, points, 0).sum(-2, keepdims=True) / is_finite.sum(-2, keepdims=True).clip(1)
    )


def _compute_mean_distance(a: Array, b: Array) -> float:
    """Return the mean distance over the points that are finite in both `a` and `b`; infinity if there are none."""
    distances = np.linalg.norm(a - b, axis=-1)
    finite_distances = distances[np.isfinite(distances)]
    return float(finite_distances.mean()) if finite_distances.size else math.inf
