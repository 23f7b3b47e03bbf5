"""Pose factories and error measures for the retargeting tests."""

import numpy as np

from streamer.body.skeleton import CAMERA_TO_BODY_SIGNS, INDEX, SIDES, compute_forward_kinematics, normalize
from streamer.geometry import Box, Crop
from streamer.pose import LIMBS, Pose

BONES = [
    (f"{side}_{start}", f"{side}_{end}")
    for side in SIDES
    for start, end in (("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle"))
]
LEFT_JOINT_POSITIONS = {"shoulder": (0.18, -0.5), "elbow": (0.25, -0.24), "wrist": (0.28, 0), "hip": (0.1, 0)}
LEFT_JOINT_POSITIONS |= {"knee": (0.11, 0.42), "ankle": (0.12, 0.84)}


def make_standing_joints(**overrides):
    """Return the `LIMBS` positions of a person facing the camera, by name, in camera axes."""
    points = {name: LEFT_JOINT_POSITIONS[name.split("_")[1]] for name in LIMBS}
    return {name: (x if name.startswith("left") else -x, y, 0) for name, (x, y) in points.items()} | overrides


def make_pose(points, hidden=(), **parts):
    visible = np.array([name not in hidden for name in points])
    joints = np.array(list(points.values()), float)
    return Pose(tuple(points), joints, visible, Box(0, 0, 64, 64), Crop(32, 32, 64, 64), **parts)


def compute_joint_positions(rig, rotations):
    """Return the posed rig's joint positions by name, in camera axes."""
    return dict(zip(INDEX, compute_forward_kinematics(rig.joints, rotations)[1] * CAMERA_TO_BODY_SIGNS, strict=True))


def compute_angle_degrees(a, b):
    return np.degrees(np.arccos(np.clip(normalize(np.array(a, float)) @ normalize(np.array(b, float)), -1, 1)))


def compute_limb_angle_errors(points, solved):
    bones = [(start, end) for start, end in BONES if start in points and end in points]
    return [
        compute_angle_degrees(np.subtract(points[end], points[start]), solved[end] - solved[start])
        for start, end in bones
    ]
