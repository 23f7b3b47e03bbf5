import numpy as np
import pytest
import roma
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from streamer.metrics.alignment import align_procrustes, compute_aligned_error_mm, compute_mean_error_mm

SEEDS = st.integers(0, 2**32 - 1)
POINT_COUNTS = st.integers(4, 60)


def make_point_clouds(seed, count):
    return np.random.default_rng(seed).normal(size=(2, count, 3))


@given(SEEDS, POINT_COUNTS, st.booleans())
def test_alignment_matches_roma(seed, count, mirrored):
    points, target = make_point_clouds(seed, count)
    if mirrored:  # the best fit would be a reflection
        target = points * (-1, 1, 1) + 0.1 * target
    rotation, shift, scale = roma.rigid_points_registration(
        torch.tensor(points), torch.tensor(target), compute_scaling=True
    )
    expected = (scale * torch.tensor(points) @ rotation.T + shift).numpy()
    np.testing.assert_allclose(align_procrustes(points, target), expected, atol=1e-8)


@given(SEEDS, POINT_COUNTS)
def test_rotation_matches_scipy(seed, count):
    points, target = (cloud - cloud.mean(0) for cloud in make_point_clouds(seed, count))
    rotated = Rotation.align_vectors(target, points)[0].apply(points)
    aligned = align_procrustes(points, target)
    np.testing.assert_allclose(aligned / np.linalg.norm(aligned), rotated / np.linalg.norm(rotated), atol=1e-8)


@given(SEEDS, POINT_COUNTS, st.floats(0.01, 100))
def test_similarity_transform_has_no_aligned_error(seed, count, scale):
    points, other = make_point_clouds(seed, count)
    assert compute_aligned_error_mm(scale * Rotation.from_rotvec(other[0]).apply(points) + other[1], points) < 1e-6


def test_visibility_mask_affects_the_mean_but_not_the_fit():
    target = make_point_clouds(0, 10)[0]
    points = target.copy()
    visible = np.arange(10) > 0
    points[0, 0] += 0.5
    assert compute_mean_error_mm(points, target) == pytest.approx(50)
    assert compute_mean_error_mm(points, target, visible) == 0
    assert compute_aligned_error_mm(points, target, visible) > 10
    assert compute_mean_error_mm(points, target, np.zeros(10, bool)) is None


def test_coincident_points_align_to_the_target_center():
    target = make_point_clouds(0, 10)[0]
    np.testing.assert_allclose(align_procrustes(np.ones((10, 3)), target), np.tile(target.mean(0), (10, 1)))
