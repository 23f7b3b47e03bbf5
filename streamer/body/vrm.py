"""Loads a user's VRM 0.x or 1.0 avatar: its humanoid as a rig, and its expressions as morph targets."""

import re
from pathlib import Path

import numpy as np
from pydantic import Field, ValidationError

from streamer.arrays import Array
from streamer.body.avatar import Avatar, Binding, Expression, load_avatar
from streamer.body.gltf_document import Document, GltfModel, Items, Members, check_limit, get_item, read_document
from streamer.body.gltf_limits import check_decoded_size
from streamer.body.humanoid import HUMANOID_BONES, VRM_PRESETS, compute_vrm_expressions
from streamer.body.skeleton import INDEX, NAMES, PARENTS, SIDES
from streamer.body.skinned_mesh import Rig
from streamer.body.solver import RetargetedPose, RetargetingSolver
from streamer.errors import UserError
from streamer.pose import Pose

MAX_FILE_MB = 128
MAX_MORPH_BINDS = 10_000
HAIR_NAME_PATTERN = re.compile(r"hair|髪", re.IGNORECASE)
MAX_JAW_HEIGHT_FRACTION = 0.05  # above the head joint, as a fraction of that joint's height above the ankle
LIMB_JOINTS = [
    [f"{side}_{joint}" for joint in limb]
    for side in SIDES
    for limb in (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
]
REQUIRED_JOINTS = ["pelvis", "spine1", "head", *(joint for limb in LIMB_JOINTS for joint in limb)]
# Maps the names that VRM 1.0 changed to the lower-case VRM 0 names that this module uses.
VRM1_BONE_NAMES = {
    f"{side}thumb{new}": f"{side}thumb{old}"
    for side in SIDES
    for new, old in (("metacarpal", "proximal"), ("proximal", "intermediate"))
}
VRM1_PRESET_NAMES = {"aa": "a", "ou": "u", "blinkleft": "blink_l", "blinkright": "blink_r", "relaxed": "fun"}
PRESET_NAMES = [name.lower() for name in VRM_PRESETS.values()]
ARKIT_JAW = "jawopen"  # its presence marks an avatar with ARKit blendshapes


class HumanBone(GltfModel):
    bone: str = ""
    node: int = -1


class MorphBind(GltfModel):
    mesh: int = -1  # in VRM 0
    node: int = -1  # in VRM 1
    index: int
    weight: float


class VrmExpression(GltfModel):
    name: str = ""
    preset_name: str = "unknown"
    binds: Items[MorphBind] = Field(default_factory=list)  # in VRM 0
    morph_target_binds: Items[MorphBind] = Field(default_factory=list)  # in VRM 1
    is_binary: bool = False


class Humanoid0(GltfModel):
    human_bones: Items[HumanBone]


class Humanoid1(GltfModel):
    human_bones: Members[HumanBone]


class Expressions0(GltfModel):
    blend_shape_groups: Items[VrmExpression] = Field(default_factory=list)


class Expressions1(GltfModel):
    preset: Members[VrmExpression] = Field(default_factory=dict)
    custom: Members[VrmExpression] = Field(default_factory=dict)


class Vrm0(GltfModel):
    humanoid: Humanoid0
    blend_shape_master: Expressions0 = Expressions0()

    def get_bone_nodes(self) -> dict[str, int]:
        return {bone.bone.lower(): bone.node for bone in self.humanoid.human_bones if bone.node >= 0}

    def get_expressions(self, _: Document) -> dict[str, Expression]:
        return {
            (group.name if group.preset_name.lower() in ("unknown", "") else group.preset_name).lower(): Expression(
                [(bind.mesh, bind.index, bind.weight / 100) for bind in group.binds], group.is_binary
            )
            for group in self.blend_shape_master.blend_shape_groups
        }


class Vrm1(GltfModel):
    humanoid: Humanoid1
    expressions: Expressions1 = Expressions1()

    def get_bone_nodes(self) -> dict[str, int]:
        return {
            VRM1_BONE_NAMES.get(name.lower(), name.lower()): bone.node
            for name, bone in self.humanoid.human_bones.items()
        }

    def get_expressions(self, document: Document) -> dict[str, Expression]:
        meshes = {index: node.mesh for index, node in enumerate(document.nodes) if node.mesh is not None}
        return {
            VRM1_PRESET_NAMES.get(name.lower(), name.lower()): Expression(
                [(meshes.get(bind.node, -1), bind.index, bind.weight) for bind in expression.morph_target_binds],
                expression.is_binary,
            )
            for name, expression in (self.expressions.custom | self.expressions.preset).items()
        }


class VrmSolver(RetargetingSolver):
    """Drives a VRM's expressions: ARKit blendshapes if both the avatar and the pose have them, else the presets."""

    def __call__(self, pose: Pose) -> RetargetedPose:
        weights = {name.lower(): weight for name, weight in compute_vrm_expressions(pose).items()}
        if ARKIT_JAW in weights and ARKIT_JAW in self.rig.morphs:
            weights |= dict.fromkeys(PRESET_NAMES, 0.0)
        expression = np.array([weights.get(name, 0.0) for name in self.rig.morphs])
        return super().__call__(pose)._replace(expression=expression)


def load_vrm(path: Path) -> tuple[Avatar, Binding]:
    """Load the VRM file at `path`.

    Returns:
        The avatar, and the binding of our joints and morphs to the file's nodes and morph targets.

    Raises:
        UserError: If the file is unreadable, invalid or larger than `MAX_FILE_MB`.
    """
    try:
        with path.open("rb") as file:
            glb = file.read(MAX_FILE_MB * 10**6 + 1)
        if len(glb) > MAX_FILE_MB * 10**6:
            raise ValueError(f"it is larger than {MAX_FILE_MB} MB, so export it with smaller textures")
        return _parse_vrm(glb)
    except OSError as error:
        cause = str(error.strerror)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc'])) or 'its JSON'} is invalid ({first_error['msg']})"
    except ValueError as error:
        cause = str(error)
    raise UserError(f"Cannot use {path} as a VRM avatar: {cause:.300}.")


def _parse_vrm(glb: bytes) -> tuple[Avatar, Binding]:
    document = read_document(glb)
    check_decoded_size(document, glb)
    vrm: Vrm0 | Vrm1
    if "VRMC_vrm" in document.extensions:
        vrm = Vrm1.model_validate(document.extensions["VRMC_vrm"])
    elif "VRM" in document.extensions:
        vrm = Vrm0.model_validate(document.extensions["VRM"])
    else:
        raise ValueError("it is plain glTF with no humanoid, so export it as VRM")
    expressions = _select_expressions(vrm.get_expressions(document), document)
    check_limit(sum(len(expression.binds) for expression in expressions.values()), MAX_MORPH_BINDS, "morph binds")
    nodes = _map_joint_nodes(vrm.get_bone_nodes(), document)
    if "a" in expressions or _is_jaw_mapped_to_hair(nodes, document):
        nodes.pop("jaw", None)
    faces_away = isinstance(vrm, Vrm0)
    default_rig = load_avatar(None).solver.rig
    joints = _compute_rest_joints(
        nodes, document, default_rig.joints, np.array([-1, 1, -1] if faces_away else [1, 1, 1])
    )
    solver = VrmSolver(Rig(joints, default_rig.mean_hand, tuple(expressions)))
    return Avatar(glb, solver), Binding(nodes, list(expressions.values()), faces_away)


def _select_expressions(morphs: dict[str, Expression], document: Document) -> dict[str, Expression]:
    """Return the expressions that the solver drives. Binds to missing morph targets are dropped, as in VRM viewers."""
    target_counts = {
        index: min(len(primitive.targets) for primitive in mesh.primitives)
        for index, mesh in enumerate(document.meshes)
    }
    valid = {
        name: Expression(binds, expression.binary)
        for name, expression in morphs.items()
        if (binds := [bind for bind in expression.binds if 0 <= bind[1] < target_counts.get(bind[0], 0)])
    }
    if "blink" in valid and not {"blink_l", "blink_r"} & set(valid):
        half_weight_binds = [(mesh, target, weight / 2) for mesh, target, weight in valid["blink"].binds]
        valid |= dict.fromkeys(("blink_l", "blink_r"), Expression(half_weight_binds, valid["blink"].binary))
    return {name: expression for name, expression in valid.items() if name in PRESET_NAMES or ARKIT_JAW in valid}


def _map_joint_nodes(bones: dict[str, int], document: Document) -> dict[str, int]:
    nodes = {joint: bones[bone.lower()] for joint, bone in HUMANOID_BONES.items() if bone.lower() in bones}
    if missing := [HUMANOID_BONES[joint] for joint in REQUIRED_JOINTS if joint not in nodes]:
        raise ValueError(f"its humanoid lacks {', '.join(missing)}")
    for node in nodes.values():
        get_item(document.nodes, node, "node")
    if len(set(nodes.values())) < len(nodes):
        raise ValueError("two of its humanoid's bones are the same node")
    if "spine2" in nodes and "spine3" not in nodes:  # the top spine bone must rotate with the shoulders
        nodes["spine3"] = nodes.pop("spine2")
    return nodes


def _is_jaw_mapped_to_hair(nodes: dict[str, int], document: Document) -> bool:
    """Unity's automatic mapping takes any child of the head for the jaw. A hair bone is named so, or lies too high."""
    heights = {node: transform[1, 3] for node, transform in document.compute_world_transforms().items()}
    if not all(nodes.get(joint) in heights for joint in ("jaw", "head", "left_ankle")):
        return False
    jaw_y, head_y, ankle_y = (heights[nodes[joint]] for joint in ("jaw", "head", "left_ankle"))
    is_too_high = jaw_y - head_y > MAX_JAW_HEIGHT_FRACTION * (head_y - ankle_y)
    return bool(is_too_high or HAIR_NAME_PATTERN.search(str(document.nodes[nodes["jaw"]].name)))


def _compute_rest_joints(nodes: dict[str, int], document: Document, default_joints: Array, axis_signs: Array) -> Array:
    """Return the rest positions (53, 3). A missing joint gets the default body's scaled offset from its parent."""
    transforms = document.compute_world_transforms()
    if missing_bones := [HUMANOID_BONES[joint] for joint, node in nodes.items() if node not in transforms]:
        raise ValueError(f"its bone {missing_bones[0]} is not in its scene")
    if not all(np.isfinite(transforms[node]).all() for node in nodes.values()):
        raise ValueError("the transform of one of its bones is not finite")
    positions = {joint: transforms[node][:3, 3] * axis_signs for joint, node in nodes.items()}
    for limb in LIMB_JOINTS:
        lengths = np.linalg.norm(np.diff([positions[joint] for joint in limb], axis=0), axis=1)
        if not (np.isfinite(lengths) & (lengths > 1e-6)).all():
            raise ValueError(f"its limb from {HUMANOID_BONES[limb[0]]} has a zero-length bone")
    if positions["left_wrist"][0] <= positions["right_wrist"][0] or positions["head"][1] <= positions["left_ankle"][1]:
        raise ValueError("it does not stand upright and facing as its VRM version requires")
    scale = (positions["head"] - positions["left_ankle"])[1] / (
        default_joints[INDEX["head"]] - default_joints[INDEX["left_ankle"]]
    )[1]
    joints = np.zeros_like(default_joints)
    for joint, (name, parent) in enumerate(zip(NAMES, PARENTS, strict=True)):
        joints[joint] = positions.get(name, joints[parent] + scale * (default_joints[joint] - default_joints[parent]))
    return joints
