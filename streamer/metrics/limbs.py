"""The twelve hip-centered limb joints on which the body's drift and error are measured."""

from functools import cache
from itertools import compress

import numpy as np

from streamer.arrays import Array
from streamer.metrics.distances import MM_PER_METER, compute_mean_distance
from streamer.pose import HIPS, LIMBS, GroundTruth, Pose


@cache
def get_limb_matrix(joint_names: tuple[str, ...]) -> Array:
    """Return the (12, J) matrix that maps joints to hip-centered `LIMBS`. A missing limb joint has a row of zeros."""
    selection = np.array([[name == limb for name in joint_names] for limb in LIMBS], np.float32)
    hip_center = selection[[LIMBS.index(hip) for hip in HIPS]].mean(0)
    matrix: Array = selection - selection.sum(1, keepdims=True) * hip_center
    return matrix


def extract_limbs(person: Pose | GroundTruth) -> Array:
    """Return the hip-centered `LIMBS`, (12, 3) in the unit of `person.joints`."""
    centered: Array = get_limb_matrix(person.joint_names) @ np.nan_to_num(person.joints)
    return centered


def get_visible_limb_mask(pose: Pose, other: Pose | GroundTruth | None = None) -> Array:
    """Return (12, 1) float32: 1 for each limb joint that is visible in `pose`, and finite in it and in `other`."""
    names = set(compress(pose.joint_names, pose.visible))
    for person in (pose, other or pose):
        names &= set(compress(person.joint_names, np.isfinite(person.joints.sum(1))))
    return np.array([[limb in names] for limb in LIMBS], np.float32)


def compute_limb_distance_mm(pose: Pose, other: Pose | GroundTruth, seen_by: Pose | None = None) -> float | None:
    """Return the mean distance between the hip-centered limb joints of two poses.

    Args:
        pose: Joints in meters.
        other: Joints in meters.
        seen_by: The pose whose visible joints are compared. Default: `pose`.

    Returns:
        Millimeters, or None if no visible limb joint is in both.
    """
    mask = get_visible_limb_mask(seen_by or pose, other)[:, 0] > 0
    return compute_mean_distance(extract_limbs(pose)[mask], extract_limbs(other)[mask], MM_PER_METER)
