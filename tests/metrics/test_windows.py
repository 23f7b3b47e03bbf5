import numpy as np
import pytest

from streamer.metrics.windows import WorstWindow


def find_worst_window(times_s, values):
    window = WorstWindow()
    for time_s, value in zip(times_s, values, strict=True):
        window.add(time_s, value)
    return window.get_worst_window()


@pytest.mark.parametrize("fps", [5, 25, 30, 60])
def test_worst_window_is_the_highest_moving_mean(fps):
    for seed in range(10):
        values = np.random.default_rng(seed).exponential(size=3 * fps)
        means = np.convolve(values, np.ones(fps) / fps, "valid")
        worst = find_worst_window(np.arange(len(values)) / fps, values)
        assert (worst.value, worst.start_s) == pytest.approx((means.max(), means.argmax() / fps))


def test_short_series_is_one_window():
    assert find_worst_window([0, 0.1, 0.2], [1, None, 5]).value == 3
    assert find_worst_window([0], [None]) is None


def test_isolated_sample_is_no_window_of_its_own():
    assert find_worst_window(range(0, 80, 10), [0, 0, 0, 0, 100, 0, 0, 0]).value == 25


def test_losses_are_weighted_by_the_detections_of_their_frame():
    window = WorstWindow()
    for time_s, lost_count, found_count in ((0, 2, 2), (0.1, 0, 1), (0.2, 0, 0)):
        window.add(time_s, lost_count, found_count)
    assert window.get_worst_window().value == pytest.approx(2 / 3)
