"""The worst one-second window of a series, in bounded memory."""

from collections import deque
from typing import NamedTuple

from streamer.metrics.stretch_metrics import Window

WINDOW_S = 1.0
MAX_SAMPLE_S = 0.25  # a gap counts as this long, so a window has at least four samples
MIN_SAMPLE_S = 0.001
TOLERANCE_S = 1e-6


class _Sample(NamedTuple):
    time_s: float
    duration_s: float
    total: float
    weight: int


class WorstWindow:
    """Finds the highest mean over consecutive samples that cover `WINDOW_S` of source time."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()
        self._duration_s = 0.0
        self._total = 0.0
        self._weight = 0
        self._worst: Window | None = None

    def add(self, time_s: float, total: float | None, weight: int = 1) -> None:
        """Add the `total` of `weight` values at `time_s` on the source's clock. None: the metric does not apply."""
        if total is None or weight < 1:
            return
        samples = self._samples
        duration_s = min(max(abs(time_s - samples[-1].time_s), MIN_SAMPLE_S), MAX_SAMPLE_S) if samples else 0.0
        if len(samples) == 1:  # the first sample has no predecessor, so it takes the duration of the second
            samples[0] = samples[0]._replace(duration_s=duration_s)
            self._duration_s = duration_s
        samples.append(_Sample(time_s, duration_s, total, weight))
        self._duration_s += duration_s
        self._total += total
        self._weight += weight
        while self._duration_s - samples[0].duration_s >= WINDOW_S - TOLERANCE_S:
            oldest = samples.popleft()
            self._duration_s -= oldest.duration_s
            self._total -= oldest.total
            self._weight -= oldest.weight
        is_full = self._duration_s >= WINDOW_S - TOLERANCE_S
        if is_full and (self._worst is None or self._total / self._weight > self._worst.value):
            self._worst = self._get_current_window()

    def get_worst_window(self) -> Window | None:
        """Return the worst window, the whole series if that is shorter than a window, or None if it is empty."""
        return self._worst or (self._get_current_window() if self._samples else None)

    def _get_current_window(self) -> Window:
        return Window(self._total / self._weight, self._samples[0].time_s)
