"""Writes the bundled avatar as a VRM 0 or 1 file, so that a VRM's pose can be compared with that of the same mesh."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamer.body.avatar import DEFAULT_AVATAR_PATH
from streamer.body.humanoid import HUMANOID_BONES
from streamer.body.skeleton import PARENTS

PRESETS = {  # by VRM version, then by the bundled avatar's morph name
    0: {"blink_left": "blink_l", "blink_right": "blink_r", "smile": "fun", "pucker": "u"},
    1: {"blink_left": "blinkLeft", "blink_right": "blinkRight", "smile": "relaxed", "pucker": "ou"},
}


def require_real_vrm():
    path = Path(__file__).parents[3] / "shared/models/cryptovoxels.vrm"
    if not path.exists():
        pytest.skip("needs ../shared/models/cryptovoxels.vrm")
    return path


def write_vrm(path, version, edit_document=lambda document: None, presets=None):
    """Write the avatar at half scale with random bone axes, as VRM 1 allows. `edit_document` modifies the JSON."""
    glb = DEFAULT_AVATAR_PATH.read_bytes()
    (length,) = struct.unpack_from("<I", glb, 12)
    document = json.loads(glb[20 : 20 + length])
    data = bytearray(glb[28 + length :])
    _randomize_bone_axes(document, data)
    nodes = document["nodes"]
    nodes.append({"children": [0], "scale": [0.5] * 3, "rotation": [0, 0, 0, 1] if version else [0, 1, 0, 0]})
    document["scenes"][0]["nodes"][0] = len(nodes) - 1

    bones = [name[0].lower() + name[1:] for name in HUMANOID_BONES.values()]
    morphs = document["meshes"][0]["extras"]["targetNames"]
    targets = {preset: morphs.index(morph) for morph, preset in (presets or PRESETS[version]).items()}
    if version:
        bones = [name.replace("ThumbProximal", "ThumbMetacarpal") for name in bones]
        bones = [name.replace("ThumbIntermediate", "ThumbProximal") for name in bones]
        binds = {name: [{"node": len(bones), "index": index, "weight": 1}] for name, index in targets.items()}
        vrm = {
            "humanoid": {"humanBones": {name: {"node": node} for node, name in enumerate(bones)}},
            "expressions": {
                "preset": {name: {"morphTargetBinds": target_binds} for name, target_binds in binds.items()}
            },
        }
    else:
        groups = [
            {"presetName": name, "binds": [{"mesh": 0, "index": index, "weight": 100}]}
            for name, index in targets.items()
        ]
        vrm = {
            "humanoid": {"humanBones": [{"bone": name, "node": node} for node, name in enumerate(bones)]},
            "blendShapeMaster": {"blendShapeGroups": groups},
        }
    document["extensions"] = {"VRMC_vrm" if version else "VRM": vrm}
    edit_document(document)
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN") + data
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


def _randomize_bone_axes(document, data):
    bone_axes = Rotation.from_quat(np.random.default_rng(0).normal(size=(len(PARENTS), 4)))
    for joint, parent in enumerate(PARENTS):
        to_parent = bone_axes[parent].inv() if joint else Rotation.identity()
        node = document["nodes"][joint]
        node["translation"] = to_parent.apply(node["translation"]).tolist()
        node["rotation"] = (to_parent * bone_axes[joint]).as_quat().tolist()
    view = document["bufferViews"][document["accessors"][document["skins"][0]["inverseBindMatrices"]]["bufferView"]]
    binds = np.frombuffer(data, "f4", 16 * len(PARENTS), view["byteOffset"]).reshape(-1, 4, 4).mT
    binds[:, :3] = bone_axes.inv().as_matrix() @ binds[:, :3]
