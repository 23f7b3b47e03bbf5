"""Retargets a pose to an avatar's 53 joint rotations and morph weights.

Landmarks determine each bone's direction, which is matched exactly. They barely constrain its twist, which is derived
from the bend direction of the next joint. Unknown values are NaN until `fill_nan` substitutes a natural default.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.expression import EYE_CORNERS, MAX_JAW_ANGLE_RAD, compute_expression_weights
from streamer.body.landmarks import Landmarks
from streamer.body.skeleton import (
    CAMERA_TO_BODY_SIGNS,
    FINGER_JOINTS,
    INDEX,
    NAMES,
    PARENTS,
    SIDES,
    build_basis,
    compute_swing_rotation,
    cross,
    fill_nan,
    normalize,
)
from streamer.body.skinned_mesh import Rig
from streamer.pose import Pose, SmplxParameters


def _get_pair_indices(*joints: str) -> list[int]:
    return [INDEX[f"{side}_{joint}"] for joint in joints for side in SIDES]


def _mirror_directions(*left_directions: tuple[float, float, float]) -> Array:
    return normalize(np.array([(sign * x, y, z) for x, y, z in left_directions for sign in (1, -1)], float))


X, Y, Z = np.eye(3)
SPINE = [INDEX[name] for name in ("pelvis", "spine1", "spine2", "spine3")]
COLLARS = _get_pair_indices("collar")
WRISTS = _get_pair_indices("wrist")
ANKLES = _get_pair_indices("ankle")
# Limbs are left arm, right arm, left leg, right leg; their directions are in the axes of the chest or the pelvis.
UPPER_LIMBS = _get_pair_indices("shoulder", "hip")
LOWER_LIMBS = _get_pair_indices("elbow", "knee")
RELAXED_DIRECTIONS = _mirror_directions((0.2, -1, 0), (0.05, -1, 0))
T_POSE_BEND_DIRECTIONS = _mirror_directions((0, 0, 1), (0, 0, -1))
# Farthest from the directions that a limb cannot reach.
MID_RANGE_DIRECTIONS = _mirror_directions((0.8, -0.3, 0.5), (0.1, -1, 0.4))
MID_RANGE_BEND_DIRECTIONS = build_basis(MID_RANGE_DIRECTIONS, _mirror_directions((-0.2, 0.6, 0.8), (0, 0, -1)))[..., 1]
FINGER_LANDMARKS = np.array([5, 9, 17, 13, 1])[:, None] + np.arange(4)  # in the skeleton's order, knuckle to tip
# The bases that MediaPipe's landmarks span on a level head and a flat foot.
FACE_AXES = build_basis(X, Y - 0.12 * Z)
EAR_AXES = build_basis(X, Z - 0.18 * Y)
FOOT_AXES = build_basis(Z - 0.45 * Y, X)


class RetargetedPose(NamedTuple):
    """The joint rotations and morph weights for one frame."""

    rotations: Array  # (53, 3, 3), each in its parent's axes; the pelvis in the axes of a camera-facing body
    expression: Array  # weights in the order of `Rig.morphs`


class RetargetingSolver:
    """Retargets poses to one rig. It keeps no state between frames."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        rest = rig.joints
        self._torso_basis = build_basis(X, rest[UPPER_LIMBS[:2]].mean(0) - rest[UPPER_LIMBS[2:]].mean(0))
        self._upper_limb_bases = build_basis(rest[LOWER_LIMBS] - rest[UPPER_LIMBS], T_POSE_BEND_DIRECTIONS)
        self._lower_limb_directions = normalize(rest[WRISTS + ANKLES] - rest[LOWER_LIMBS])
        self._palm_bases = _build_palm_basis(
            rest[WRISTS], *(rest[_get_pair_indices(f"{name}1")] for name in ("index", "middle", "pinky"))
        )
        self._finger_directions = normalize(np.diff(rest[FINGER_JOINTS].reshape(2, 5, 3, 3), axis=2))[:, :, [0, 1, 1]]
        self._relaxed_fingers = Rotation.from_rotvec(rig.mean_hand).as_matrix()

    def __call__(self, pose: Pose) -> RetargetedPose:
        """Retarget `pose`, from its SMPL-X parameters if it has them and otherwise from its landmarks."""
        weights = compute_expression_weights(pose)
        if pose.smplx is not None:
            rotations = self._convert_smplx(pose.smplx)
        else:
            rotations = self._solve_landmarks(Landmarks(pose), weights.get("jaw", 0) * MAX_JAW_ANGLE_RAD)
        return RetargetedPose(rotations, np.array([weights.get(name, 0.0) for name in self.rig.morphs]))

    def _convert_smplx(self, parameters: SmplxParameters) -> Array:
        rotation_vectors = np.nan_to_num(parameters.rotations.astype(float), posinf=0, neginf=0)
        rotation_vectors[FINGER_JOINTS] += self.rig.mean_hand
        rotations: Array = Rotation.from_rotvec(rotation_vectors).as_matrix()
        rotations[0] *= CAMERA_TO_BODY_SIGNS[:, None]
        return rotations

    def _solve_landmarks(self, landmarks: Landmarks, jaw_angle: float) -> Array:
        orientations = np.tile(np.eye(3), (len(NAMES), 1, 1))  # each joint's orientation in body axes
        orientations[SPINE] = self._solve_spine(landmarks)
        pelvis = orientations[SPINE[0]]
        chest = orientations[SPINE[-1]]
        orientations[UPPER_LIMBS], orientations[LOWER_LIMBS] = self._solve_limbs(
            landmarks, np.array([chest, chest, pelvis, pelvis])
        )
        arm_elevation = _rotate(orientations[UPPER_LIMBS[:2]], self._upper_limb_bases[:2, :, 0]) @ chest[:, 1]
        orientations[COLLARS] = chest @ build_basis(X + np.outer(0.2 * (arm_elevation + 0.6) * (1, -1), Y), Y)
        orientations[INDEX["neck"]], orientations[INDEX["head"]] = _solve_neck_and_head(landmarks, chest)
        orientations[ANKLES] = _solve_feet(landmarks, orientations[LOWER_LIMBS[2:]])
        orientations[_get_pair_indices("foot")] = orientations[ANKLES]
        palms = _build_palm_basis(*landmarks.hands[:, [0, 5, 9, 17]].swapaxes(0, 1)) @ self._palm_bases.mT
        orientations[LOWER_LIMBS[:2]], orientations[WRISTS] = self._solve_forearms_and_wrists(
            landmarks, orientations[LOWER_LIMBS[:2]], palms
        )

        rotations: Array = orientations[PARENTS].mT @ orientations
        rotations[0] = pelvis
        rotations[FINGER_JOINTS] = self._solve_fingers(landmarks.hands @ palms)
        rotations[INDEX["jaw"]] = build_basis(X, Y * np.cos(jaw_angle) + Z * np.sin(jaw_angle))
        return rotations

    def _solve_spine(self, landmarks: Landmarks) -> Array:
        """Interpolate the spine from the hip axis to the shoulder axis. Without visible hips, it is upright."""
        points = landmarks.get_joint_pairs("shoulder", "hip")
        shoulders, hips = normalize(points[::2] - points[1::2])
        hips = fill_nan(hips, fill_nan(normalize(shoulders * (1, 0, 1)), X))
        lateral = hips + np.outer((0, 0.3, 0.7, 1), fill_nan(shoulders, hips) - hips)
        up = fill_nan(normalize(points[:2].sum(0) - points[2:].sum(0)), self._torso_basis[:, 1])
        return fill_nan(build_basis(lateral, up) @ self._torso_basis.T, np.eye(3))

    def _solve_limbs(self, landmarks: Landmarks, parents: Array) -> tuple[Array, Array]:
        """Return the orientations (4, 3, 3) of the upper and of the lower limb segments."""
        points = landmarks.get_joint_pairs("shoulder", "hip", "elbow", "knee", "wrist", "ankle")
        start, middle, end = points.reshape(3, 4, 3)
        directions = normalize(np.array([middle - start, end - middle, end - start]))
        upper, lower, root_to_end = _rotate(parents.mT, directions)
        upper = fill_nan(upper, fill_nan(root_to_end, RELAXED_DIRECTIONS))
        natural_bend = _rotate(compute_swing_rotation(MID_RANGE_DIRECTIONS, upper), MID_RANGE_BEND_DIRECTIONS)
        relaxed_lower = np.vstack([normalize(upper[:2] + 0.25 * natural_bend[:2]), RELAXED_DIRECTIONS[2:]])
        lower = fill_nan(lower, fill_nan(root_to_end, relaxed_lower))
        # Hyperextension is estimator noise. Ignore it, because it would flip the limb's twist.
        bend = 0.4 * natural_bend + lower - np.minimum((lower * natural_bend).sum(1, keepdims=True), 0) * natural_bend
        orientations = build_basis(upper, bend) @ self._upper_limb_bases.mT
        flexion = compute_swing_rotation(_rotate(orientations, self._lower_limb_directions), lower)
        return parents @ orientations, parents @ flexion @ orientations

    def _solve_forearms_and_wrists(self, landmarks: Landmarks, forearms: Array, palms: Array) -> tuple[Array, Array]:
        """Return the forearm and hand orientations, each (2, 3, 3).

        The forearm takes part of the hand's twist, or skinning would collapse the wrist. If an arm is not visible, its
        hand stays aligned with the forearm.
        """
        elbow, wrist, index, pinky = landmarks.get_joint_pairs("elbow", "wrist", "index", "pinky").reshape(4, 2, 3)
        coarse_hands = (
            compute_swing_rotation(_rotate(forearms, self._palm_bases[..., 0]), normalize(index + pinky - 2 * wrist))
            @ forearms
        )
        hands = fill_nan(fill_nan(palms, coarse_hands) + 0 * (wrist - elbow)[..., None], forearms)
        forearm_directions = _rotate(forearms, self._lower_limb_directions[:2])
        straightened = (
            compute_swing_rotation(_rotate(hands, self._lower_limb_directions[:2]), forearm_directions) @ hands
        )
        twisted_bases = build_basis(forearm_directions, (forearms + 0.9 * straightened)[..., 2])
        return twisted_bases @ build_basis(self._lower_limb_directions[:2], Z).mT, hands

    def _solve_fingers(self, hands: Array) -> Array:
        """Return the finger joint rotations (30, 3, 3) from landmarks (2, 21, 3) in each hand's local axes."""
        bones = normalize(np.diff(hands[:, FINGER_LANDMARKS], axis=2))
        rotations = np.empty((2, 5, 3, 3, 3))
        for joint in range(3):
            rotations[:, :, joint] = compute_swing_rotation(self._finger_directions[:, :, joint], bones[:, :, joint])
            bones = bones @ rotations[:, :, joint]
        return fill_nan(rotations.reshape(30, 3, 3), self._relaxed_fingers)


def _solve_neck_and_head(landmarks: Landmarks, chest: Array) -> tuple[Array, Array]:
    left, right, forehead, under_nose = landmarks.get_face_points(*EYE_CORNERS, 10, 2)
    ears = landmarks.get_joint_pairs("ear")
    head_from_ears = build_basis(ears[0] - ears[1], landmarks.get_joint("nose") - ears.sum(0) / 2) @ EAR_AXES.T
    head = fill_nan(build_basis(left - right, forehead - under_nose) @ FACE_AXES.T, fill_nan(head_from_ears, chest))
    return fill_nan(build_basis(*(chest + head).T[:2]), chest), head


def _solve_feet(landmarks: Landmarks, shins: Array) -> Array:
    heel, toes = landmarks.get_joint_pairs("heel", "foot_index").reshape(2, 2, 3)
    return fill_nan(build_basis(toes - heel, cross(shins[..., 1], toes - heel)) @ FOOT_AXES.T, shins)


def _build_palm_basis(wrist: Array, index: Array, middle: Array, pinky: Array) -> Array:
    return build_basis(middle - wrist, index - pinky)


def _rotate(rotations: Array, vectors: Array) -> Array:
    rotated: Array = (rotations @ vectors[..., None])[..., 0]
    return rotated
