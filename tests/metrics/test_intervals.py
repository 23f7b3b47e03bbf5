import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamer.metrics.intervals import GroupedRatio


def compute_mean_interval(groups):
    ratio = GroupedRatio()
    for group, values in enumerate(groups):
        for value in values:
            ratio.add(group, value)
    return ratio.compute_interval()


@given(st.integers(0, 1000), st.integers(2, 20), st.integers(1, 8))
def test_equal_groups_match_the_student_t_interval(seed, groups, frames):
    values = np.random.default_rng(seed).normal(size=(groups, frames))
    low, high = stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    assert compute_mean_interval(values) == pytest.approx(((low + high) / 2, (high - low) / 2))


def test_duplicating_frames_does_not_narrow_the_interval():
    groups = [[1.0, 2.0], [4.0], [7.0, 3.0, 5.0]]
    assert compute_mean_interval([group * 50 for group in groups]) == pytest.approx(compute_mean_interval(groups))


def test_interval_covers_true_growth_with_correlated_frames():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(400):
        growth = GroupedRatio()
        for sequence in range(8):
            frames = rng.integers(5, 25)
            level = rng.uniform(40, 120)
            effect = rng.normal(0.3, 0.1)
            for control in level + rng.normal(0, 2, frames):
                growth.add(sequence, control * effect, control)
        value, margin = growth.compute_interval()
        covered_count += abs(value - 0.3) <= margin
    assert 0.91 <= covered_count / 400 <= 0.98


def test_one_group_has_no_margin_and_no_group_has_no_mean():
    assert compute_mean_interval([[1.0, 3.0]]) == (2, None)
    assert compute_mean_interval([]) is None
