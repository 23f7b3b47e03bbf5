"""Limits the rates of scoring and rendering where the cores do not suffice for those and the attack."""

import math
import time

from streamer.arrays import Rgb
from streamer.defenses.alarm import Alarm
from streamer.estimators.base import Estimator
from streamer.pose import Pose

MIN_UNLIMITED_CORES = 4
MAX_SCORED_FPS = 6.5  # enough for the monitor to animate the avatars
MAX_SCORED_FPS_PIXELS = 640 * 480  # larger frames cost the relay more, so the rate falls in proportion
MIN_SCORED_FPS = 3.0
MAX_CPU_FRACTION = 0.5  # of all cores, which lowers the rate further for a slow estimator
MIN_RENDER_PERIOD_S = 0.045  # at 30 fps, every second frame repeats the perturbation of the one before
ALARM_PERIOD_S = 2.0
MIN_ALARM_PERIOD_S = 1.0


def compute_scoring_period(pixel_count: int, cpu_time_s: float, core_count: int) -> float:
    """Return the seconds from one scored frame to the next.

    Args:
        pixel_count: Of one frame.
        cpu_time_s: What scoring the last frame took.
        core_count: The cores available to the run.
    """
    fps = max(MAX_SCORED_FPS * min(MAX_SCORED_FPS_PIXELS / pixel_count, 1), MIN_SCORED_FPS)
    return max(1 / fps, cpu_time_s / (MAX_CPU_FRACTION * core_count))


class RateLimiter:
    """Spaces events by their periods on average: the next event makes up for a late one."""

    def __init__(self) -> None:
        self._due_at = 0.0

    def wait_until_due(self) -> None:
        time.sleep(max(self._due_at - time.perf_counter(), 0))

    def schedule_next(self, started_at: float, period_s: float) -> None:
        """Register an event that started at `started_at`, on `time.perf_counter()`."""
        self._due_at = max(self._due_at + period_s, started_at)


class RateLimitedAlarm(Alarm):
    """Probes at most once in `MIN_ALARM_PERIOD_S`, even while it is undecided.

    A probe costs as much as scoring a frame, and an undecided `Alarm` would probe on every scored frame.
    """

    def __init__(self, estimator: Estimator) -> None:
        super().__init__(estimator, ALARM_PERIOD_S)
        self._next_probe_s = -math.inf

    def is_due(self, time_s: float) -> bool:
        return time_s >= self._next_probe_s and super().is_due(time_s)

    def __call__(self, rgb: Rgb, time_s: float, pose: Pose | None) -> float | None:
        probes = pose is not None and self.is_due(time_s)
        score = super().__call__(rgb, time_s, pose)
        if probes:
            self._next_probe_s = time_s + MIN_ALARM_PERIOD_S
        return score
