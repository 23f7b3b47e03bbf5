"""Converts retargeted rotations to the local transforms of Unity's humanoid bones, as VMC receivers apply them."""

from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.avatar import load_avatar
from streamer.body.gltf_document import read_document
from streamer.body.humanoid import HUMANOID_BONES
from streamer.body.skeleton import INDEX, compute_forward_kinematics, compute_joint_offsets
from streamer.body.vrm import load_vrm
from streamer.pose import Pose

CHEST_INDEX = INDEX["spine2"]
UPPER_CHEST_INDEX = INDEX["spine3"]
# Signs that convert a position and an XYZW quaternion from glTF's axes to Unity's.
NEGATE_X_SIGNS = np.array([-1, 1, 1, 1, -1, -1, 1])  # for VRM 1.0, and for body axes
NEGATE_Z_SIGNS = np.array([1, 1, -1, -1, -1, 1, 1])  # for VRM 0


class Humanoid(Protocol):
    """The skeleton that a receiver is assumed to have."""

    bone_names: list[str]  # of Unity's `HumanBodyBones`

    def compute_local_transforms(self, pose: Pose) -> Array:
        """Return (len(bone_names), 7) positions in metres and XYZW quaternions, relative to each bone's parent."""


class NormalizedHumanoid:
    """The default body in VRM 0's rest pose, a T-pose with identity rotations."""

    def __init__(self) -> None:
        self.bone_names = list(HUMANOID_BONES.values())
        self._solver = load_avatar().solver

    def compute_local_transforms(self, pose: Pose) -> Array:
        rotations = self._solver(pose).rotations
        # UpperChest is optional, and an avatar without it would lose its rotation.
        rotations[CHEST_INDEX] = rotations[CHEST_INDEX] @ rotations[UPPER_CHEST_INDEX]
        rotations[UPPER_CHEST_INDEX] = np.eye(3)
        return _convert_to_unity(compute_joint_offsets(self._solver.rig.joints), rotations, NEGATE_X_SIGNS)


class VrmHumanoid:
    """The bones of the VRM file at `path`, with their original positions and rest rotations."""

    def __init__(self, path: Path) -> None:
        (glb, self._solver), binding = load_vrm(path)
        document = read_document(glb)
        nodes = list(binding.nodes.values())
        joint_by_node = {node: INDEX[joint] for joint, node in binding.nodes.items()}
        parent_by_node = document.map_node_parents()
        world_transforms = document.compute_world_transforms()

        def find_parent_joint(node: int) -> int:
            while (node := parent_by_node.get(node, -1)) >= 0 and node not in joint_by_node:
                pass
            return joint_by_node.get(node, -1)

        # Without an UpperChest, the binding has the Chest as its top spine joint.
        bone_names = HUMANOID_BONES if "spine2" in binding.nodes else HUMANOID_BONES | {"spine3": "Chest"}
        self.bone_names = [bone_names[joint] for joint in binding.nodes]
        self._joints = list(joint_by_node.values())
        self._parent_joints = [find_parent_joint(node) for node in nodes]
        self._unity_signs = NEGATE_Z_SIGNS if binding.faces_away else NEGATE_X_SIGNS
        local_transforms = np.array([document.nodes[node].compute_local_transform() for node in nodes])
        self._translations = local_transforms[:, :3, 3]
        self._rest_rotations = np.array([_extract_rotation(transform) for transform in local_transforms])
        scene_to_body = np.diag([-1, 1, -1] if binding.faces_away else [1, 1, 1])
        parent_transforms = [world_transforms.get(parent_by_node.get(node, -1), np.eye(4)) for node in nodes]
        self._parent_to_body = scene_to_body @ np.array([_extract_rotation(matrix) for matrix in parent_transforms])

    def compute_local_transforms(self, pose: Pose) -> Array:
        orientations = compute_forward_kinematics(self._solver.rig.joints, self._solver(pose).rotations)[0]
        orientations = np.concatenate([orientations, [np.eye(3)]])  # at index -1, for the parent of the hips
        normalized_rotations = orientations[self._parent_joints].mT @ orientations[self._joints]
        rotations = self._parent_to_body.mT @ normalized_rotations @ self._parent_to_body @ self._rest_rotations
        return _convert_to_unity(self._translations, rotations, self._unity_signs)


def _extract_rotation(transform: Array) -> Array:
    """Return the rotation (3, 3) of `transform` (4, 4), without its scale."""
    orthogonal_factor = polar(transform[:3, :3])[0]
    rotation: Array = orthogonal_factor * np.sign(np.linalg.det(orthogonal_factor))
    return rotation


def _convert_to_unity(positions: Array, rotations: Array, signs: Array) -> Array:
    transforms: Array = np.hstack([positions, Rotation.from_matrix(rotations).as_quat()]) * signs
    return transforms
