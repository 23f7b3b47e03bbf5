import numpy as np

from streamer.metrics.distances import compute_mean_distance


def test_mean_distance_skips_points_that_either_side_lacks():
    points = np.array([[3, 4, 0], [0, 0, 1], [np.nan, 0, 0], [9, 9, 9]])
    other_points = np.array([[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, np.nan, 0]])
    assert compute_mean_distance(points, other_points, scale=10) == 30


def test_mean_distance_is_none_without_corresponding_points():
    points = np.zeros((2, 3))
    for other_points in (None, np.zeros((1, 3)), np.full((2, 3), np.nan)):
        assert compute_mean_distance(points, other_points) is None
