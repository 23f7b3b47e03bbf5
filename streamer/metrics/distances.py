"""Mean point distance: the one function behind drift, floor, travel and error against ground truth."""

import numpy as np

from streamer.arrays import Array

MM_PER_METER = 1000


def compute_mean_distance(points: Array, other_points: Array | None, scale: float = 1) -> float | None:
    """Return the mean Euclidean distance between corresponding points.

    Args:
        points: (..., 3). A point with a NaN coordinate in either array is left out.
        other_points: The same shape and unit.
        scale: Multiplies the result, such as `MM_PER_METER`.

    Returns:
        The distance, or None if `other_points` is None, the shapes differ or no point is finite in both.
    """
    if other_points is None or points.shape != other_points.shape:
        return None
    distances = np.linalg.norm(points - other_points, axis=-1)
    finite_distances = distances[np.isfinite(distances)]
    return scale * float(finite_distances.mean()) if finite_distances.size else None
