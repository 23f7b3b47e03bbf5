import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.reporting.export.frame_clock import FrameClock


@given(st.sampled_from([12, 24000 / 1001, 25, 30000 / 1001, 60]), st.integers(0, 2**32 - 1))
def test_frame_indices_survive_drops_and_rounded_timestamps(fps, seed):
    indices = np.flatnonzero(np.random.default_rng(seed).random(600) < 0.7)
    clock = FrameClock(times := np.round(5 + indices / fps, 3))
    assert list(map(clock.get_frame_index, times)) == (indices - indices[0]).tolist()
    assert clock.frame_time_s == pytest.approx(1 / fps, rel=1e-3)
