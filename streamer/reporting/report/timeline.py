"""Bins a run's scored frames by time, so that the size of its charts is independent of its length."""

import math
from datetime import timedelta

import numpy as np

from streamer.arrays import Array
from streamer.reporting.report.run_data import RunData

BIN_COUNT = 500
MAX_TICK_COUNT = 5  # the number of labels that fit on a phone
TICK_INTERVALS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)
# An interval between scored frames is an outage if it exceeds both of these.
MIN_OUTAGE_S = 1.0
MIN_OUTAGE_PERIODS = 5


def format_timestamp(time_s: float, decimal_count: int = 0) -> str:
    """Return "MM:SS", or "H:MM:SS" from one hour on, with `decimal_count` truncated decimals of a second."""
    seconds, milliseconds = divmod(round(1000 * time_s), 1000)
    text = f"{timedelta(seconds=seconds)}".removeprefix("0:")
    return f"{text}.{f'{milliseconds:03}'[:decimal_count]}" if decimal_count else text


class Timeline:
    """The time axis that all charts of a run share, in bins from 0 to `BIN_COUNT`."""

    def __init__(self, run: RunData) -> None:
        times_s = run.scored_frames["time_s"]
        self.duration_s = max(run.summary.end_s or 0, float(times_s.max(initial=0.1)))
        self._bins = self.get_bin(times_s)
        intervals_s = np.diff(times_s)
        period_s = float(np.median(intervals_s)) if len(intervals_s) else 0
        is_outage = intervals_s > max(MIN_OUTAGE_S, MIN_OUTAGE_PERIODS * period_s)
        self._precedes_outage = np.append(is_outage, False)[: len(times_s)]
        # A curve is never drawn across an outage, or from one stretch into the next.
        starts_stretch = np.diff(run.scored_frames["stretch"], prepend=0) != 0
        self._starts_segment = np.roll(self._precedes_outage, 1) | starts_stretch

    def get_bin(self, time_s: Array | float) -> Array:
        bins: Array = np.clip(np.asarray(time_s) / self.duration_s * BIN_COUNT, 0, BIN_COUNT - 1).astype(int)
        return bins

    def compute_ticks(self) -> dict[float, str]:
        """Return the axis labels by position in bins."""
        min_interval_s = self.duration_s / MAX_TICK_COUNT
        interval_s = next((step for step in TICK_INTERVALS_S if step > min_interval_s), math.ceil(min_interval_s))
        times_s = (interval_s * index for index in range(int(self.duration_s / interval_s) + 1))
        return {
            BIN_COUNT * time_s / self.duration_s: format_timestamp(time_s) if interval_s >= 1 else f"{time_s:.1f} s"
            for time_s in times_s
        }

    def compute_segments(self, values: Array, gap_mask: Array | None = None) -> list[Array]:
        """Average a series within each bin, and split it where its curve must be interrupted.

        Args:
            values: (N,), one for each scored frame; NaN: missing.
            gap_mask: (N,) bool, the frames at which a missing value interrupts the curve. None: all.

        Returns:
            Segments of shape (M, 2): the center of each bin, and its mean.
        """
        is_finite = np.isfinite(values)
        is_gap = ~is_finite if gap_mask is None else gap_mask & ~is_finite
        bins, first_indices, inverse = np.unique(self._bins[is_finite], return_index=True, return_inverse=True)
        means = np.bincount(inverse, values[is_finite]) / np.bincount(inverse)
        has_break, has_gap = (
            np.diff(np.cumsum(mask)[is_finite][first_indices]) > 0 for mask in (self._starts_segment, is_gap)
        )
        # A gap between adjacent bins would only fragment the curve of a long run.
        splits = np.flatnonzero(has_break | (has_gap & (np.diff(bins) > 1))) + 1
        return np.split(np.column_stack([bins + 0.5, means]), splits) if len(bins) else []

    def compute_spans(self, mask: Array) -> list[tuple[int, int]]:
        """Return (first bin, bin count) ranges from each frame in `mask` to the next scored one, but not over outages.

        A range has at least one bin, so a single frame in hours of video is visible.
        """
        next_bins = np.where(self._precedes_outage, 0, np.append(self._bins[1:], 0))
        return _merge_ranges(self._bins[mask], next_bins[mask])

    def compute_outage_spans(self) -> list[tuple[int, int]]:
        """Return the (first bin, bin count) range of each outage."""
        indices = np.flatnonzero(self._precedes_outage)
        return _merge_ranges(self._bins[indices] + 1, self._bins[indices + 1])


def _merge_ranges(starts: Array, ends: Array) -> list[tuple[int, int]]:
    is_covered = np.zeros(BIN_COUNT + 2, int)
    for start, end in set(zip(starts.tolist(), np.maximum(ends, starts + 1).tolist(), strict=True)):
        is_covered[start:end] = 1
    edges = np.flatnonzero(np.diff(is_covered, prepend=0)).reshape(-1, 2)
    return [(start, end - start) for start, end in edges.tolist()]
