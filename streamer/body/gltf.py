"""Encodes a skinned mesh as a binary glTF 2.0 file, and reads the rig back from such a file."""

import json
import struct
from typing import Any

import cv2
import numpy as np

from streamer.arrays import Array
from streamer.body.skeleton import NAMES, PARENTS
from streamer.body.skinned_mesh import Rig, SkinnedMesh

COMPONENT_TYPES = {"u1": 5121, "<u2": 5123, "<f4": 5126}
ACCESSOR_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}
ARRAY_BUFFER = 34962  # buffer view target for vertex attributes
ELEMENT_ARRAY_BUFFER = 34963  # buffer view target for vertex indices
GLB_HEADER = struct.Struct("<4sII I4s")  # magic, version, length; then the JSON chunk's length and type
UNTEXTURED_COLOR = [0.55, 0.58, 0.62, 1]  # RGBA


class _BufferBuilder:
    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, int]] = []
        self.accessors: list[dict[str, Any]] = []

    def add_view(self, data: bytes, target: int | None = None) -> int:
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.views.append(view | ({"target": target} if target else {}))
        self.data += data + bytes(-len(data) % 4)
        return len(self.views) - 1

    def add_accessor(self, values: Array, dtype: str = "<f4", target: int | None = ARRAY_BUFFER) -> int:
        values = values.astype(dtype)
        bounds = {"min": values.min(0).tolist(), "max": values.max(0).tolist()} if values.shape[1:] == (3,) else {}
        layout = {
            "componentType": COMPONENT_TYPES[dtype],
            "count": len(values),
            "type": ACCESSOR_TYPES[values.shape[1:]],
        }
        self.accessors.append({"bufferView": self.add_view(values.tobytes(), target), **layout, **bounds})
        return len(self.accessors) - 1


def encode_glb(mesh: SkinnedMesh) -> bytes:
    """Encode `mesh` as binary glTF. Nodes 0 to 52 are the joints; each vertex keeps its four largest weights."""
    buffer = _BufferBuilder()
    rig = mesh.rig
    joints = np.argsort(-mesh.weights, axis=1)[:, :4]
    weights = np.take_along_axis(mesh.weights, joints, 1)
    attributes = {
        "POSITION": buffer.add_accessor(mesh.vertices),
        "NORMAL": buffer.add_accessor(mesh.normals),
        "JOINTS_0": buffer.add_accessor(joints * (weights > 0), "u1"),
        "WEIGHTS_0": buffer.add_accessor(weights / weights.sum(1, keepdims=True)),
    }
    material: dict[str, Any] = {"metallicFactor": 0, "baseColorFactor": UNTEXTURED_COLOR}
    texture_entries = {}
    if mesh.uv is not None and mesh.texture is not None:
        attributes["TEXCOORD_0"] = buffer.add_accessor(mesh.uv)
        material = {"metallicFactor": 0, "baseColorTexture": {"index": 0}}
        jpeg = cv2.imencode(".jpg", mesh.texture[..., ::-1])[1].tobytes()
        texture_entries = {
            "textures": [{"source": 0}],
            "images": [{"bufferView": buffer.add_view(jpeg), "mimeType": "image/jpeg"}],
        }
    primitive = {
        "attributes": attributes,
        "indices": buffer.add_accessor(mesh.faces.ravel(), "<u2", ELEMENT_ARRAY_BUFFER),
        "targets": [{"POSITION": buffer.add_accessor(morph)} for morph in mesh.morphs],
        "material": 0,
    }
    skin = {
        "joints": list(range(len(NAMES))),
        "inverseBindMatrices": buffer.add_accessor(mesh.inverse_bind_matrices.mT, target=None),
        "extras": {"mean_hand": rig.mean_hand.tolist()},
    }
    document = {
        "asset": {"version": "2.0", "generator": "posedrift"},
        "scene": 0,
        "scenes": [{"nodes": [0, len(NAMES)]}],
        "nodes": [*(_build_node(rig, joint) for joint in range(len(NAMES))), {"name": "body", "mesh": 0, "skin": 0}],
        "meshes": [{"primitives": [primitive], "extras": {"targetNames": rig.morphs}}],
        "skins": [skin],
        "materials": [{"pbrMetallicRoughness": material}],
        **texture_entries,
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.data)}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    binary = struct.pack("<I4s", len(buffer.data), b"BIN") + buffer.data
    return GLB_HEADER.pack(b"glTF", 2, GLB_HEADER.size + len(text) + len(binary), len(text), b"JSON") + text + binary


def _build_node(rig: Rig, joint: int) -> dict[str, Any]:
    offset = rig.joints[joint] - (rig.joints[PARENTS[joint]] if joint else 0)
    children = np.flatnonzero(joint == PARENTS).tolist()
    return {"name": NAMES[joint], "translation": offset.tolist(), **({"children": children} if children else {})}


def read_rig(glb: bytes) -> Rig:
    """Read the rig from a file written by `encode_glb`."""
    document = json.loads(glb[GLB_HEADER.size : GLB_HEADER.size + GLB_HEADER.unpack_from(glb)[3]])
    joints = np.array([node["translation"] for node in document["nodes"][: len(NAMES)]])
    for joint, parent in enumerate(PARENTS[1:], start=1):
        joints[joint] += joints[parent]
    mean_hand = np.array(document["skins"][0]["extras"]["mean_hand"])
    return Rig(joints, mean_hand, tuple(document["meshes"][0]["extras"]["targetNames"]))
