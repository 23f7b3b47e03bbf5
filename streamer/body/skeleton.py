"""The paper's 53-joint skeleton, in the order of `SmplxParameters.rotations`, and rotation utilities.

Body axes are those of SMPL-X and glTF: x to the person's left, y up, z forward. The rest pose, with every rotation
zero, is a T-pose with the palms down and the fingers straight.
"""

import numpy as np

from streamer.arrays import Array

SIDES = ("left", "right")
FINGERS = ("index", "middle", "pinky", "ring", "thumb")


def _make_joint_pair(name: str, parent: str) -> dict[str, str]:
    return {f"{side}_{name}": parent.format(side) for side in SIDES}


_PARENT_NAMES = {
    "pelvis": "",
    **_make_joint_pair("hip", "pelvis"),
    "spine1": "pelvis",
    **_make_joint_pair("knee", "{}_hip"),
    "spine2": "spine1",
    **_make_joint_pair("ankle", "{}_knee"),
    "spine3": "spine2",
    **_make_joint_pair("foot", "{}_ankle"),
    "neck": "spine3",
    **_make_joint_pair("collar", "spine3"),
    "head": "neck",
    **_make_joint_pair("shoulder", "{}_collar"),
    **_make_joint_pair("elbow", "{}_shoulder"),
    **_make_joint_pair("wrist", "{}_elbow"),
    **{
        f"{side}_{finger}{number}": f"{side}_{finger}{number - 1}" if number > 1 else f"{side}_wrist"
        for side in SIDES
        for finger in FINGERS
        for number in (1, 2, 3)
    },
    "jaw": "head",
}
NAMES = tuple(_PARENT_NAMES)
INDEX = {name: index for index, name in enumerate(NAMES)}
PARENTS = np.array([INDEX.get(parent, -1) for parent in _PARENT_NAMES.values()])  # parents come before children
FINGER_JOINTS = slice(INDEX["left_index1"], INDEX["jaw"])
# Multiplying by these signs converts between camera axes and the axes of a body that faces the camera.
CAMERA_TO_BODY_SIGNS = np.array([1.0, -1.0, -1.0])
SOLE_HEIGHT_M = 0.02  # from the floor to the toe joint
_NEXT_AXIS = np.array([1, 2, 0])
_PREVIOUS_AXIS = np.array([2, 0, 1])
_ARBITRARY_AXIS = np.array([0.31, 0.53, 0.79])


def compute_forward_kinematics(rest_joints: Array, rotations: Array) -> tuple[Array, Array]:
    """Compute the global joint transforms of a posed skeleton.

    Args:
        rest_joints: (53, 3) positions in the rest pose, in metres.
        rotations: (53, 3, 3) rotation of each joint in its parent's axes.

    Returns:
        Orientations (53, 3, 3) and positions (53, 3) in body axes.
    """
    orientations = rotations.copy()
    positions = rest_joints.copy()
    for joint, parent in enumerate(PARENTS[1:], start=1):
        orientations[joint] = orientations[parent] @ rotations[joint]
        positions[joint] = positions[parent] + orientations[parent] @ (rest_joints[joint] - rest_joints[parent])
    return orientations, positions


def compute_joint_offsets(rest_joints: Array) -> Array:
    """Compute each joint's translation from its parent.

    Args:
        rest_joints: (53, 3) positions in the rest pose, in metres.

    Returns:
        (53, 3) offsets in metres. The pelvis's offset is its height above the floor.
    """
    joint_offsets: Array = rest_joints - rest_joints[PARENTS]
    joint_offsets[0] = 0, rest_joints[0, 1] - rest_joints[:, 1].min() + SOLE_HEIGHT_M, 0
    return joint_offsets


def normalize(vectors: Array) -> Array:
    """Return `vectors` (..., 3) scaled to unit length, with NaN for zero-length vectors."""
    lengths = np.sqrt((vectors * vectors).sum(-1, keepdims=True))
    unit_vectors: Array = vectors / np.where(lengths > 1e-9, lengths, np.nan)
    return unit_vectors


def cross(a: Array, b: Array) -> Array:
    """Return the cross product of vectors (..., 3). Much faster than `np.cross` on small arrays."""
    product: Array = a.take(_NEXT_AXIS, -1) * b.take(_PREVIOUS_AXIS, -1) - a.take(_PREVIOUS_AXIS, -1) * b.take(
        _NEXT_AXIS, -1
    )
    return product


def build_basis(primary: Array, secondary: Array) -> Array:
    """Build right-handed orthonormal bases from two directions.

    Args:
        primary: (..., 3) direction of the first column.
        secondary: (..., 3) vector whose component orthogonal to `primary` gives the second column.

    Returns:
        (..., 3, 3) rotation matrices; all NaN where the directions are parallel or NaN.
    """
    third = normalize(cross(primary, secondary))
    second = normalize(cross(third, primary))
    return np.stack([cross(second, third), second, third], axis=-1)


def compute_swing_rotation(start: Array, end: Array) -> Array:
    """Return the minimal rotations (..., 3, 3) that map the unit vectors `start` (..., 3) to `end`."""
    bisector = normalize(start + end + 1e-7 * cross(start, _ARBITRARY_AXIS))  # opposite vectors have no unique bisector
    rotations: Array = _build_half_turn(bisector) @ _build_half_turn(start)
    return rotations


def _build_half_turn(axis: Array) -> Array:
    matrix: Array = 2 * axis[..., None] * axis[..., None, :] - np.eye(3)
    return matrix


def fill_nan(values: Array, fallback: Array) -> Array:
    """Return `values` with NaN replaced by `fallback`. A vector or rotation must be all NaN or have none."""
    return np.where(np.isnan(values), fallback, values)
