"""Poses to export, and the check that another program's skeleton follows them."""

from functools import cache
from itertools import islice, pairwise

import numpy as np
from pymotion.io.bvh import BVH
from pymotion.ops.skeleton import fk

from streamer.estimators.registry import load_estimator
from streamer.sources.registry import open_source
from tests.body.poses import compute_angle_degrees

SIDES = ("Left", "Right")
LIMBS = (
    {"shoulder": "UpperArm", "elbow": "LowerArm", "wrist": "Hand"},
    {"hip": "UpperLeg", "knee": "LowerLeg", "ankle": "Foot"},
)
FINGERS = {"Thumb": 1, "Index": 5, "Middle": 9, "Ring": 13, "Little": 17}


@cache
def estimate_demo_poses():
    """Return MediaPipe's poses of the demo, one second apart: waves, fists, a squat and a lifted knee."""
    estimator = load_estimator("mediapipe", "cpu")
    return [estimator.tracker()(frame.rgb, 0) for frame in islice(open_source("demo").frames(), 0, None, 30)]


def compute_max_bone_angle(pose, positions):
    """Return the largest angle, in degrees, between a limb or finger of `pose` and its bone. Both use camera axes."""
    joints = dict(zip(pose.joint_names, pose.joints, strict=True))
    errors = []
    visible_names = {name for name, visible in zip(pose.joint_names, pose.visible, strict=True) if visible}
    for hand, side in enumerate(SIDES):
        for limb in LIMBS:
            chain = [(f"{side.lower()}_{joint}", side + bone) for joint, bone in limb.items()]
            errors += [
                compute_angle_degrees(joints[end] - joints[start], positions[child] - positions[parent])
                for (start, parent), (end, child) in pairwise(chain)
                if {start, end} <= visible_names
            ]
        if pose.hands is not None and np.isfinite(pose.hands[hand]).all():
            for finger, first in FINGERS.items():
                bones = np.diff(
                    [positions[side + finger + part] for part in ("Proximal", "Intermediate", "Distal")], axis=0
                )
                errors += map(
                    compute_angle_degrees, np.diff(pose.hands[hand, first : first + 3], axis=0), bones, strict=True
                )
    assert len(errors) >= 6
    return max(errors)


def read_bvh(path):
    """Return the frame time and each frame's joint positions according to PyMotion, in camera axes."""
    (file := BVH()).load(str(path))
    rotations, positions, parents, offsets, *_ = file.get_data()
    positions, _ = fk(rotations, positions[:, 0], offsets, parents)
    return file.data["frame_time"], [
        dict(zip(file.data["names"], frame * (1, -1, -1), strict=True)) for frame in positions
    ]
