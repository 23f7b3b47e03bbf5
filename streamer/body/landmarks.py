"""Collects the landmarks that retargeting needs from any estimator's pose."""

import numpy as np

from streamer.arrays import Array
from streamer.body.expression import get_face_mesh
from streamer.body.skeleton import CAMERA_TO_BODY_SIGNS, SIDES, normalize
from streamer.pose import LIMBS, Pose

# The polylines of a skeleton drawing.
LIMB_CHAINS = [
    ("left_shoulder", "right_shoulder", "right_hip", "left_hip", "left_shoulder"),
    *(LIMBS[first : first + 6 : 2] for first in (0, 1, 6, 7)),
]
ARM_JOINTS = LIMBS[:6]  # shoulders, elbows and wrists
SIDE_SIGNS = np.array([[1, 1, 1], [-1, 1, 1]])  # maps a left-side vector to (left, right)


class Landmarks:
    """A pose's landmarks in body axes, with NaN for each point that is absent, invisible or non-finite."""

    def __init__(self, pose: Pose) -> None:
        self.hands = np.full((2, 21, 3), np.nan) if pose.hands is None else _convert_to_body_axes(pose.hands)
        if pose.joint_names:
            names = pose.joint_names
            joints = _convert_to_body_axes(np.where(pose.visible[:, None], pose.joints, np.nan))
        else:
            names = ARM_JOINTS
            joints = _synthesize_arm_joints(self.hands)
        self._indices = {name: index for index, name in enumerate(names)}
        self._joints = np.vstack([joints, [np.nan] * 3])
        self._face = get_face_mesh(pose)

    def get_joint(self, name: str) -> Array:
        """Return the position (3,) of the joint `name`."""
        point: Array = self._joints[self._indices.get(name, -1)]
        return point

    def get_joint_pairs(self, *joints: str) -> Array:
        """Return the positions (2 * len(joints), 3) of each named joint's left and right instance, in that order."""
        return self._joints[[self._indices.get(f"{side}_{joint}", -1) for joint in joints for side in SIDES]]

    def get_face_points(self, *indices: int) -> Array:
        """Return the positions (len(indices), 3) of face mesh landmarks."""
        return (
            np.full((len(indices), 3), np.nan)
            if self._face is None
            else _convert_to_body_axes(self._face[list(indices)])
        )


def _synthesize_arm_joints(hands: Array) -> Array:
    """Return `ARM_JOINTS` (6, 3) for an estimator without a body, holding each of `hands` in front of the chest."""
    shoulders = SIDE_SIGNS * (0.2, 0, 0)
    forearms = normalize(SIDE_SIGNS * (-0.1, 0.8, 0.9) + normalize(hands[:, 9] - hands[:, 0]) / 2)
    elbows = shoulders + SIDE_SIGNS * (0.08, -0.24, 0.08) + 0 * forearms  # propagates the NaN of an absent hand
    return np.vstack([shoulders, elbows, elbows + 0.25 * forearms])


def _convert_to_body_axes(points: Array) -> Array:
    return np.where(np.isfinite(points).all(-1, keepdims=True), points * CAMERA_TO_BODY_SIGNS, np.nan)
