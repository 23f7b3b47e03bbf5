"""Means and growth rates with 95% confidence intervals, for grouped samples.

Frames of one sequence are correlated, so the sequence is the independent observation: the jackknife leaves out one
group at a time, and Student's t has one degree of freedom fewer than there are groups.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Interval(NamedTuple):
    value: float
    margin: float | None  # half the interval's width; None with fewer than two groups


class GroupedRatio:
    """A ratio of two sums, accumulated by group. A mean is the case in which each denominator is 1."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, group: Hashable, numerator: float, denominator: float = 1.0) -> None:
        self._sums[group][0] += numerator
        self._sums[group][1] += denominator

    def compute_interval(self) -> Interval | None:
        """Return the ratio with its 95% margin, or None if the denominators sum to zero."""
        sums = np.array(list(self._sums.values())).reshape(-1, 2)
        total = sums.sum(0)
        if not total[1]:
            return None
        value = float(total[0] / total[1])
        leave_one_out = total - sums
        if not leave_one_out[:, 1].all():
            return Interval(value, None)
        degrees_of_freedom = len(sums) - 1
        standard_error = np.sqrt(degrees_of_freedom * np.var(leave_one_out[:, 0] / leave_one_out[:, 1]))
        return Interval(value, float(stdtrit(degrees_of_freedom, 0.975) * standard_error))
