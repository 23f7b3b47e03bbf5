import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.metrics.histogram import Histogram


@given(st.lists(st.just(0.0) | st.floats(1e-3, 1e5), min_size=1, max_size=200))
def test_percentiles_match_numpy(values):
    histogram = Histogram()
    for value in [*values, None, float("nan")]:
        histogram.add(value)
    expected = np.percentile(values, [50, 95, 99], method="inverted_cdf")
    assert histogram.compute_percentiles(50, 95, 99) == pytest.approx(expected, rel=0.003)
    assert (histogram.mean, histogram.min, histogram.max) == (pytest.approx(np.mean(values)), min(values), max(values))


def test_memory_is_independent_of_the_value_count():
    histogram = Histogram()
    for value in np.random.default_rng(0).uniform(5, 50, 50_000).tolist():
        histogram.add(value)
    assert len(pickle.dumps(histogram)) < 5000
