"""Maps a run's timestamps to the constant frame rate that BVH and video players expect."""

from collections.abc import Iterable

import numpy as np

MAX_FPS = 240
DEFAULT_FPS = 30


class FrameClock:
    """Estimates the source's frame rate from the shorter intervals between `times_s`. A gap skips frame indices."""

    def __init__(self, times_s: Iterable[float]) -> None:
        times = np.fromiter(times_s, float)
        self._start_s = times[0] if times.size else 0.0
        self.frame_time_s = 1 / DEFAULT_FPS
        intervals = np.diff(times)
        intervals = intervals[intervals > 0]
        if intervals.size:
            short_interval = np.quantile(intervals, 0.1, method="lower")
            estimate = max(intervals[intervals < 1.5 * short_interval].mean(), 1 / MAX_FPS)
            self.frame_time_s = float(intervals.sum() / max(np.rint(intervals / estimate).sum(), 1))

    def get_frame_index(self, time_s: float) -> int:
        return round(float(time_s - self._start_s) / self.frame_time_s)
