"""Maps our joint and expression names to those of Unity, VRM and the VMC protocol."""

from streamer.body.expression import compute_expression_weights, get_clamped_blendshapes
from streamer.body.skeleton import FINGERS, NAMES, SIDES
from streamer.pose import Pose

_CENTRAL_BONES = {"pelvis": "Hips", "spine1": "Spine", "spine2": "Chest", "spine3": "UpperChest"}
_CENTRAL_BONES |= {"neck": "Neck", "head": "Head", "jaw": "Jaw"}
_PAIRED_BONES = {"hip": "UpperLeg", "knee": "LowerLeg", "ankle": "Foot", "foot": "Toes"}
_PAIRED_BONES |= {"collar": "Shoulder", "shoulder": "UpperArm", "elbow": "LowerArm", "wrist": "Hand"}
_PAIRED_BONES |= {
    f"{finger}{number}": finger.replace("pinky", "little").title() + segment
    for finger in FINGERS
    for number, segment in enumerate(("Proximal", "Intermediate", "Distal"), 1)
}
_BONES = _CENTRAL_BONES | {
    f"{side}_{joint}": side.title() + bone for side in SIDES for joint, bone in _PAIRED_BONES.items()
}
HUMANOID_BONES = {name: _BONES[name] for name in NAMES}  # Unity's HumanBodyBones, which VRM 0 shares
VRM_PRESETS = {"jaw": "A", "blink_left": "Blink_L", "blink_right": "Blink_R", "smile": "Fun", "pucker": "U"}


def compute_vrm_expressions(pose: Pose) -> dict[str, float]:
    """Return weights in [0, 1] for VRM 0's expression presets, and for the pose's blendshapes by ARKit name."""
    weights = compute_expression_weights(pose)
    return {preset: weights.get(name, 0.0) for name, preset in VRM_PRESETS.items()} | get_clamped_blendshapes(pose)
