"""Mean, extremes and percentiles of an unbounded series, in bounded memory."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

BIN_RATIO = 1.005  # so that a percentile is within 0.25% of an observed value
MIN_BINNED_VALUE = 1e-6  # smaller values share one bin, which represents zero


class Histogram:
    """Logarithmic bins of non-negative values. Each statistic is None until a value is added."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = 0.0
        self._min = math.inf
        self._max = -math.inf
        self._bins: Counter[int] = Counter()

    def add(self, value: float | None) -> None:
        """Add a value. None and non-finite values mean that the metric does not apply, and are ignored."""
        if value is None or not math.isfinite(value):
            return
        self.count += 1
        self._sum += value
        self._min = min(self._min, value)
        self._max = max(self._max, value)
        self._bins[round(math.log(max(value, MIN_BINNED_VALUE) / MIN_BINNED_VALUE, BIN_RATIO))] += 1

    @property
    def mean(self) -> float | None:
        return self._sum / self.count if self.count else None

    @property
    def min(self) -> float | None:
        return self._min if self.count else None

    @property
    def max(self) -> float | None:
        return self._max if self.count else None

    def compute_percentiles(self, *percents: int) -> list[float | None]:
        """Return the nearest-rank percentile for each of `percents`, which lie between 0 and 100."""
        if not self.count:
            return [None] * len(percents)
        bins = sorted(self._bins)
        ranks = list(accumulate(self._bins[index] for index in bins))
        indices = (bins[bisect_left(ranks, percent * self.count / 100)] for percent in percents)
        values = (MIN_BINNED_VALUE * BIN_RATIO**index if index else 0.0 for index in indices)
        return [min(max(value, self._min), self._max) for value in values]
