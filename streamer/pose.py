"""An estimator's output for one person, and a data set's ground truth.

3D points are in metres, in camera axes: x right, y down, z away. Left and right are the person's own.
"""

import re
from dataclasses import dataclass
from typing import Literal

from streamer.arrays import Array
from streamer.geometry import Box, Crop

Part = Literal["body", "hands", "face"]
PARTS: tuple[Part, ...] = ("body", "hands", "face")
LIMBS = tuple(
    f"{side}_{joint}" for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle") for side in ("left", "right")
)
HIPS = ("left_hip", "right_hip")


def compute_flip_indices(joint_names: tuple[str, ...]) -> list[int]:
    """Return the permutation that swaps left and right joints.

    Args:
        joint_names: The J joint names. Paired joints differ only in `left` and `right`.

    Returns:
        For each joint, the index of its counterpart on the other side, or its own index if it has none.
    """
    opposite_side = {"left": "right", "right": "left"}
    flipped_names = [re.sub("left|right", lambda match: opposite_side[match[0]], name) for name in joint_names]
    return [joint_names.index(name) if name in joint_names else index for index, name in enumerate(flipped_names)]


@dataclass(frozen=True)
class SmplxParameters:
    """The pose, shape and expression coefficients of the SMPL-X body model."""

    rotations: Array  # (53, 3) axis-angle: root, 21 body, 15 left hand, 15 right hand, jaw; hands minus the mean hand
    betas: Array  # (10,)
    expression: Array  # (10,)


@dataclass(frozen=True)
class Pose:
    """One person's estimated keypoints in one frame."""

    joint_names: tuple[str, ...]  # includes both HIPS, or is empty for an estimator with no body
    joints: Array  # (J, 3), arbitrary origin; from a 2D estimator, x and y in frame pixels and z zero
    visible: Array  # (J,) bool
    box: Box  # the person box, clipped to the frame
    crop: Crop  # the input region of the body network
    pixels: Array | None = None  # (J, 2)
    hands: Array | None = None  # (2, 21, 3), left first, wrist then thumb to pinky; origin per hand; NaN if absent
    hands_px: Array | None = None  # (2, 21, 2)
    face: Array | None = None  # (F, 3), arbitrary origin; MediaPipe's mesh has 468 points
    face_px: Array | None = None  # (F, 2)
    smplx: SmplxParameters | None = None
    sure: bool = True  # False for a low-confidence estimate: a partly visible person, or one who has just left
    hand_crops: tuple[Crop | None, Crop | None] = (None, None)  # the input regions of the hand network, if any
    face_crop: Crop | None = None
    blendshapes: dict[str, float] | None = None  # weights from 0 to 1, keyed by ARKit name, such as jawOpen
    follower: Pose | None = None  # MediaPipe's pose of the same frame, if it tracks the person for this estimator


@dataclass(frozen=True)
class GroundTruth:
    """The annotation of one person in one frame."""

    joint_names: tuple[str, ...]
    joints: Array  # (J, 3), arbitrary origin
    box: Box  # in frame pixels
    smplx: SmplxParameters | None = None
    person: int = 0  # the data set's person ID, constant throughout a video
