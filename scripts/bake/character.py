"""Builds the character of the demo clips and the default avatar: a clothed anny body with 53 joints."""

import anny
import numpy as np
from anny.face_segmentation import get_face_segmentation_mask
from appearance import GarmentRegions, dress_mesh, generate_texture
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.skeleton import FINGERS, INDEX, NAMES, PARENTS, SIDES, build_basis, normalize
from streamer.body.skinned_mesh import Rig, SkinnedMesh, compute_vertex_normals

PHENOTYPE = {"gender": 0.1, "age": 0.7, "muscle": 0.5, "weight": 0.62, "height": 0.36, "proportions": 0.3}
TO_BODY_AXES = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]).T  # anny has z up and faces -y
MORPHS = {
    "blink_left": ("eyeBlinkLeft",),
    "blink_right": ("eyeBlinkRight",),
    "brows_up": ("browInnerUp", "browOuterUpLeft", "browOuterUpRight"),
    "smile": ("mouthSmileLeft", "mouthSmileRight"),
    "pucker": ("mouthPucker",),
}
_CENTRE_BONES = {"pelvis": "root", "spine1": "spine04", "spine2": "spine02", "spine3": "spine01", "neck": "neck01"}
_SIDE_BONES = {
    "hip": "upperleg01",
    "knee": "lowerleg01",
    "ankle": "foot",
    "foot": "toe3-1",
    "collar": "clavicle",
    "shoulder": "upperarm01",
    "elbow": "lowerarm01",
    "wrist": "wrist",
    **{
        f"{finger}{number}": f"finger{digit}-{number}"
        for digit, finger in enumerate(("thumb", "index", "middle", "ring", "pinky"), start=1)
        for number in (1, 2, 3)
    },
}
BONES = {  # each joint's anny bone; anny has no jaw bone
    **_CENTRE_BONES,
    "head": "head",
    **{f"{side}_{joint}": f"{bone}.{side[0].upper()}" for side in SIDES for joint, bone in _SIDE_BONES.items()},
}


def build_character() -> SkinnedMesh:
    """Return the skinned, textured character, in metres and body axes."""
    model = anny.Anny(facial_actions="all", skinning_method="lbs", topology="anny-full")

    def evaluate_model(*actions: str, output: str = "rest_vertices") -> Array:
        result = model(phenotype_kwargs=PHENOTYPE, facial_actions=dict.fromkeys(actions, 1.0) or None)
        return result[output][0].detach().numpy() @ TO_BODY_AXES

    def get_part_mask(*labels: str) -> Array:
        return get_face_segmentation_mask(model, list(labels)).numpy()

    vertices = evaluate_model()
    faces = model.faces.numpy()
    bones = dict(zip(model.bone_labels, evaluate_model(output="rest_bone_heads"), strict=True))
    joints = np.array([bones[BONES.get(name, "head")] for name in NAMES])
    joints[INDEX["jaw"]] += (0, 0.005, 0.005)  # the hinge, just in front of the ears
    weights = _merge_weights(model)
    _add_jaw_weights(weights, vertices - joints[INDEX["jaw"]], evaluate_model("jawOpen") - vertices)
    morphs = np.array([evaluate_model(*actions) - vertices for actions in MORPHS.values()])

    eyeballs = get_part_mask("eye_front.L", "eye_front.R", "eye_back.L", "eye_back.R")
    regions = GarmentRegions(dict(zip(NAMES, joints, strict=True)), eye_center=bones["eye.L"])
    dressed_vertices = dress_mesh(regions, vertices, faces)
    corner_uv = model.texture_coordinates.numpy()[model.face_texture_coordinate_indices.numpy()] * (1, -1) + (0, 1)
    corner_uv, texture = generate_texture(
        regions, dressed_vertices[faces], corner_uv, eyeballs, mouth=get_part_mask("mouth_cavity", "tongue")
    )

    # glTF stores one UV coordinate per vertex, so vertices on a seam are duplicated.
    corners, new_faces = np.unique(
        np.column_stack([faces.ravel(), corner_uv.reshape(-1, 2)]), axis=0, return_inverse=True
    )
    source_indices = corners[:, 0].astype(int)
    rest_joints, inverse_bind_matrices = _compute_t_pose(joints)
    return SkinnedMesh(
        Rig(rest_joints, np.concatenate([compute_hand_rotations(side, 0.3) for side in SIDES]), tuple(MORPHS)),
        dressed_vertices[source_indices],
        compute_vertex_normals(dressed_vertices, faces)[source_indices],
        new_faces.reshape(-1, 3),
        weights[source_indices],
        inverse_bind_matrices,
        morphs[:, source_indices],
        uv=corners[:, 1:],
        texture=texture,
    )


def _merge_weights(model: anny.Anny) -> Array:
    """Return (V, 53) skinning weights. Each removed bone's weight is added to its nearest retained ancestor."""
    joint_index_by_bone = {bone: INDEX[joint] for joint, bone in BONES.items()}
    for bone, parent in zip(model.bone_labels, model.bone_parents, strict=True):
        if bone.startswith("toe"):
            joint_index_by_bone[bone] = joint_index_by_bone[f"toe3-1{bone[-2:]}"]
        elif bone not in joint_index_by_bone:
            joint_index_by_bone[bone] = joint_index_by_bone[model.bone_labels[parent]]
    return (
        model.dense_vertex_bone_weights.numpy()
        @ np.eye(len(NAMES))[[joint_index_by_bone[bone] for bone in model.bone_labels]]
    )


def _add_jaw_weights(weights: Array, hinge_offsets: Array, displacements: Array) -> None:
    """Set the jaw's `weights` in place, so that its rotation best fits the `displacements` of anny's `jawOpen`."""
    tangents = np.cross((1, 0, 0), hinge_offsets)
    angles = (displacements * tangents).sum(1) / np.maximum((tangents * tangents).sum(1), 0.04**2)
    jaw_weights = np.clip(angles / np.percentile(angles[angles > 0.01], 75), 0, 1)
    weights *= 1 - jaw_weights[:, None]
    weights[:, INDEX["jaw"]] = jaw_weights


def _compute_t_pose(joints: Array) -> tuple[Array, Array]:
    """Convert A-pose `joints` (53, 3) to T-pose joints (53, 3) and inverse bind matrices (53, 4, 4)."""
    positions = dict(zip(NAMES, joints, strict=True))
    bone_directions = {}  # by joint: its bone's A-pose vector, and the bone's T-pose direction
    wrist_rotations = {}
    for side, side_sign in zip(SIDES, (1, -1), strict=True):
        for chain, direction in (("hip knee ankle", (0, -1, 0)), ("shoulder elbow wrist", (side_sign, 0, 0))):
            upper, middle, lower = (f"{side}_{joint}" for joint in chain.split())
            bone_directions |= {
                upper: (positions[middle] - positions[upper], direction),
                middle: (positions[lower] - positions[middle], direction),
            }
        for finger in FINGERS:
            first, second, third = (f"{side}_{finger}{number}" for number in (1, 2, 3))
            direction = (0.7 * side_sign, -0.1, 0.7) if finger == "thumb" else (side_sign, 0, 0)
            bone_directions |= {
                first: (positions[second] - positions[first], direction),
                second: (positions[third] - positions[second], direction),
            }
        palm = build_basis(
            positions[f"{side}_middle1"] - positions[f"{side}_wrist"],
            positions[f"{side}_index1"] - positions[f"{side}_pinky1"],
        )
        wrist_rotations[f"{side}_wrist"] = palm @ build_basis(np.array([side_sign, 0.0, 0]), np.array([0, 0, 1.0])).T

    rotations = np.tile(np.eye(3), (len(NAMES), 1, 1))  # from the T pose to the A pose
    rest_joints = joints.copy()
    for joint, (name, parent) in list(enumerate(zip(NAMES, PARENTS, strict=True)))[1:]:
        rest_joints[joint] = rest_joints[parent] + rotations[parent].T @ (joints[joint] - joints[parent])
        if name in bone_directions:
            bone, direction = bone_directions[name]
            rotations[joint] = (
                Rotation.align_vectors(normalize(bone), rotations[parent] @ direction)[0].as_matrix()
                @ rotations[parent]
            )
        elif not name.endswith("ankle"):  # the soles are level in both poses
            rotations[joint] = wrist_rotations.get(name, rotations[parent])
    bind_matrices = np.tile(np.eye(4), (len(NAMES), 1, 1))
    bind_matrices[:, :3, :3] = rotations
    bind_matrices[:, :3, 3] = joints
    return rest_joints, np.linalg.inv(bind_matrices)


def compute_hand_rotations(side: str, curl: float) -> Array:
    """Return the finger joints' (15, 3) axis-angle rotations in radians. `curl` is 0 for an open hand, 1 for a fist."""
    spread = {"index": -9, "middle": 0, "ring": 8, "pinky": 18}
    degrees = np.array(
        [
            [(0, spread[finger] * (1 - curl) ** 2, -80 * curl), (0, 0, -100 * curl), (0, 0, -60 * curl)]
            if finger != "thumb"
            else [(45 * curl, 5 * curl, 0), (25 * curl, 30 * curl, -10 * curl), (35 * curl, 35 * curl, -20 * curl)]
            for finger in FINGERS
        ]
    ).reshape(15, 3)
    return np.radians(degrees) * ((1, 1, 1) if side == "left" else (1, -1, -1))
