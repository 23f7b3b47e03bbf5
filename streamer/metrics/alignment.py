"""Errors of a point set against ground truth, with and without Procrustes alignment."""

import numpy as np

from streamer.arrays import Array
from streamer.metrics.distances import MM_PER_METER, compute_mean_distance


def align_procrustes(points: Array, target: Array) -> Array:
    """Rotate, scale and translate `points` onto `target` by least squares, never with a reflection.

    Args:
        points: (N, 3).
        target: (N, 3).

    Returns:
        (N, 3) float64, in the unit of `target`.
    """
    points = points.astype(np.float64)
    target = target.astype(np.float64)
    centered = points - points.mean(0)
    target_center = target.mean(0)
    left, singular_values, right = np.linalg.svd(centered.T @ (target - target_center))
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    sum_of_squares = np.square(centered).sum()
    scale = singular_values @ signs / sum_of_squares if sum_of_squares else 0.0
    aligned: Array = scale * centered @ (left * signs) @ right + target_center
    return aligned


def compute_mean_error_mm(points: Array, target: Array, visible: Array | None = None) -> float | None:
    """Return the MPJPE or MPVPE of two point sets that share an origin.

    Args:
        points: (N, 3), in meters.
        target: (N, 3), in meters.
        visible: (N,) bool, the points to average over. None: all.

    Returns:
        Millimeters, or None if no point is visible.
    """
    selection = slice(None) if visible is None else visible
    return compute_mean_distance(points[selection], target[selection], MM_PER_METER)


def compute_aligned_error_mm(points: Array, target: Array, visible: Array | None = None) -> float | None:
    """Return the PA-MPJPE or PA-MPVPE. As `compute_mean_error_mm`; the fit uses all points, whatever `visible` is."""
    return compute_mean_error_mm(align_procrustes(points, target), target, visible)
