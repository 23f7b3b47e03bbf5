"""Extracts the points of each part on which drift is measured, and detects hands that swapped sides.

Points are millimeters relative to the hips, the wrist or the face's center. A 2D estimator's are pixels in the frame.
"""

from dataclasses import replace

import numpy as np

from streamer.arrays import Array
from streamer.metrics.distances import MM_PER_METER
from streamer.metrics.frame_record import Unit
from streamer.metrics.limbs import extract_limbs, get_visible_limb_mask
from streamer.pose import LIMBS, PARTS, Part, Pose, compute_flip_indices

UNIT_SCALES: dict[Unit, float] = {"mm": MM_PER_METER, "px": 1}  # from the unit of a `Pose`
SIDES = ("left", "right")
FLIP_INDICES = compute_flip_indices(LIMBS)
Landmarks = dict[Part, Array]  # (instances, points, 3); NaN: absent. The body's points are `LIMBS`.


def extract_landmarks(pose: Pose, unit: Unit) -> Landmarks:
    """Return the points of each part that `pose` has.

    Args:
        pose: In meters if `unit` is "mm", else in pixels.
        unit: The unit of the result. Only "mm" is centered, and then a hand lacks its wrist, which is the origin.

    Returns:
        By part: (1, 12, 3) for the body, (2, 20 or 21, 3) for the hands and (1, F, 3) for the face.
    """
    is_centered = unit == "mm"
    points: Landmarks = {}
    if pose.joint_names:
        joints_by_name = dict(zip(pose.joint_names, pose.joints, strict=True))
        body = np.array([joints_by_name.get(limb, np.full(3, np.nan)) for limb in LIMBS], float)
        points["body"] = (np.where(np.isfinite(body), extract_limbs(pose), np.nan) if is_centered else body)[None]
    if pose.hands is not None and get_presence_mask(pose.hands).any():
        points["hands"] = (pose.hands - pose.hands[:, :1])[:, 1:] if is_centered else pose.hands
    if pose.face is not None and np.isfinite(pose.face).all():
        points["face"] = (pose.face - pose.face.mean(0) if is_centered else pose.face)[None]
    return {part: UNIT_SCALES[unit] * points[part] for part in PARTS if part in points}


def extract_visible_landmarks(pose: Pose, unit: Unit) -> Landmarks:
    """Return `extract_landmarks(pose, unit)` with NaN for the limb joints that are not visible."""
    points = extract_landmarks(pose, unit)
    if "body" in points:
        points["body"] = np.where(get_visible_limb_mask(pose) > 0, points["body"], np.nan)
    return points


def project_to_image(pose: Pose) -> Pose:
    """Return `pose` as a 2D estimator would give it: in frame pixels, without the parts that have no pixels."""

    def append_zero_depth(pixels: Array) -> Array:
        return np.concatenate([pixels, 0 * pixels[..., :1]], -1)

    return replace(
        pose,
        joint_names=() if pose.pixels is None else pose.joint_names,
        joints=np.zeros((0, 3)) if pose.pixels is None else append_zero_depth(pose.pixels),
        hands=None if pose.hands_px is None else append_zero_depth(pose.hands_px),
        face=None if pose.face_px is None else append_zero_depth(pose.face_px),
    )


def get_presence_mask(points: Array) -> Array:
    """Return (instances,) bool: which instances of (instances, points, 3) have any finite coordinate."""
    return np.asarray(np.isfinite(points).any((1, 2)))


def detect_swapped_hands(control: Pose, other: Pose) -> Array:
    """Return (2,) bool, left first: that hand of `other` lies where `control` has the opposite hand or wrist."""
    if control.hands_px is None or other.hands_px is None:
        return np.zeros(2, bool)
    wrists = control.hands_px[:, 0].copy()
    for index, name in enumerate(f"{side}_wrist" for side in SIDES):
        if np.isnan(wrists[index]).any() and control.pixels is not None and name in control.joint_names:
            wrists[index] = control.pixels[control.joint_names.index(name)]
    same_side_distance = np.linalg.norm(other.hands_px[:, 0] - wrists, axis=1)
    opposite_distance = np.linalg.norm(other.hands_px[:, 0] - wrists[::-1], axis=1)
    hand_size = np.ptp(control.hands_px, axis=1).max(1)
    # Half a hand's size is the margin for hands that touch. If the opposite wrist is unknown, any position more than
    # a hand's size away counts as the opposite side.
    threshold = np.where(np.isnan(opposite_distance), hand_size, np.maximum(opposite_distance, hand_size / 2))
    return np.asarray(same_side_distance > threshold)
