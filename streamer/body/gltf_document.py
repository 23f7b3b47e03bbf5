"""Parses and validates a user's binary glTF 2.0 file, so that a browser needs no further download."""

import struct
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, FailFast, Field, NonNegativeInt
from pydantic.alias_generators import to_camel
from pydantic_core import from_json
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.gltf import GLB_HEADER

MAX_JSON_MB = 16
MAX_JSON_VALUES = 500_000  # an object takes 3 bytes in the file, and hundreds once it is parsed
MAX_NODES = 10_000
MAX_ELEMENTS = 10_000_000  # per accessor; a sparse accessor is small in the file but dense in the browser
CHUNK_HEADER = struct.Struct("<I4s")
COMPONENT_BYTES = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, 5126: 4}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
COMPRESSION_EXTENSIONS = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "KHR_texture_basisu",
}  # each needs a decoder
INSTANCING_EXTENSION = "EXT_mesh_gpu_instancing"

# Validation stops at the first invalid item. Otherwise it would store an error for each.
type Items[Item] = Annotated[list[Item], FailFast()]
type Members[Member] = Annotated[dict[str, Member], FailFast()]


class GltfModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class Node(GltfModel):
    name: Any = None
    children: Items[int] = []
    mesh: int | None = None
    skin: int | None = None
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)
    matrix: Annotated[list[float], Field(min_length=16, max_length=16)] | None = None

    def compute_local_transform(self) -> Array:
        """Return the matrix (4, 4) from this node's space to its parent's."""
        if self.matrix:
            return np.reshape(self.matrix, (4, 4)).T
        matrix = np.eye(4)
        matrix[:3] = np.c_[Rotation.from_quat(self.rotation).as_matrix() * self.scale, self.translation]
        return matrix


class Primitive(GltfModel):
    attributes: Members[int]
    indices: int | None = None
    targets: Items[Members[int]] = []


class Mesh(GltfModel):
    primitives: Items[Primitive] = Field(min_length=1)


class Skin(GltfModel):
    joints: Items[int]


class SparseStorage(GltfModel):
    count: int = Field(ge=0, le=MAX_ELEMENTS)


class Accessor(GltfModel):
    buffer_view: int | None = None
    byte_offset: NonNegativeInt = 0
    component_type: Literal[5120, 5121, 5122, 5123, 5125, 5126]
    type: Literal["SCALAR", "VEC2", "VEC3", "VEC4", "MAT2", "MAT3", "MAT4"]
    count: int = Field(ge=0, le=MAX_ELEMENTS)
    sparse: SparseStorage | None = None

    @property
    def byte_length(self) -> int:
        return self.count * COMPONENT_COUNTS[self.type] * COMPONENT_BYTES[self.component_type]


class BufferView(GltfModel):
    byte_offset: NonNegativeInt = 0
    byte_length: NonNegativeInt


class Resource(GltfModel):
    uri: str | None = None


class ImageSource(Resource):
    buffer_view: int | None = None


class TextureSource(GltfModel):
    source: int | None = None


class Texture(TextureSource):
    sampler: int | None = None
    extensions: Members[TextureSource] = Field(default_factory=dict)

    def list_sources(self) -> list[int]:
        """Return the indices of the texture's image and of its alternatives in other formats."""
        return [entry.source for entry in (self, *self.extensions.values()) if entry.source is not None]


class SceneRoots(GltfModel):
    nodes: Items[int]


class Document(GltfModel):
    """The fields of the JSON chunk that are read or validated."""

    scene: int = 0
    scenes: Items[SceneRoots]
    nodes: Items[Node]
    meshes: Items[Mesh] = Field(min_length=1)
    skins: Items[Skin] = []
    accessors: Items[Accessor]
    buffer_views: Items[BufferView]
    buffers: Items[Resource]
    images: Items[ImageSource] = []
    textures: Items[Texture] = []
    extensions: dict[str, Any] = {}
    extensions_used: Items[str] = []

    def map_node_parents(self) -> dict[int, int]:
        """Return the index of each node's parent, or -1 for a root. Raises `ValueError` if a node has several."""
        parent_by_node: dict[int, int] = {}
        roots = get_item(self.scenes, self.scene, "scene").nodes
        for parent, children in [(-1, roots), *enumerate(node.children for node in self.nodes)]:
            for child in children:
                if child in parent_by_node:
                    raise ValueError(f"node {child} has more than one parent")
                parent_by_node[child] = parent
        return parent_by_node

    def compute_world_transforms(self) -> dict[int, Array]:
        """Return the matrix (4, 4) from node space to scene space, by node index, for every node in the scene."""
        world_transforms: dict[int, Array] = {}
        self.map_node_parents()  # excludes a cycle below a root
        stack = [(root, np.eye(4)) for root in get_item(self.scenes, self.scene, "scene").nodes]
        while stack:
            index, parent = stack.pop()
            node = get_item(self.nodes, index, "node")
            world_transforms[index] = parent @ node.compute_local_transform()
            stack += [(child, world_transforms[index]) for child in node.children]
        return world_transforms


def get_item[Item](items: list[Item], index: int, item_type: str) -> Item:
    """Return `items[index]`, or raise `ValueError` naming `item_type` if the index is negative or too large."""
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {item_type} {index}, but has only {len(items)}")
    return items[index]


def check_limit(count: int, limit: int, description: str) -> None:
    """Raise `ValueError` if `count` exceeds `limit`. `description` is the plural of what is counted."""
    if count > limit:
        raise ValueError(f"it has {count:,} {description}, above the limit of {limit:,}")


def get_binary_chunk(glb: bytes) -> memoryview:
    """Return the data of the second chunk of `glb`, whose headers must be complete."""
    json_end = GLB_HEADER.size + GLB_HEADER.unpack_from(glb)[3]
    return memoryview(glb)[json_end + CHUNK_HEADER.size :][: CHUNK_HEADER.unpack_from(glb, json_end)[0]]


def read_document(glb: bytes) -> Document:
    """Parse and validate the JSON chunk of the binary glTF file `glb`.

    Raises:
        ValueError: If the file is invalid or unsupported. The message is a clause to append after a colon.
    """
    if len(glb) < GLB_HEADER.size or not glb.startswith(b"glTF"):
        raise ValueError("it is not a binary glTF file")
    _, version, length, json_length, _ = GLB_HEADER.unpack_from(glb)
    json_end = GLB_HEADER.size + json_length
    if version != 2:
        raise ValueError(f"it is glTF {version}, not 2")
    if json_length > MAX_JSON_MB * 10**6:
        raise ValueError(f"its JSON is larger than {MAX_JSON_MB} MB")
    if len(glb) < max(length, json_end + CHUNK_HEADER.size):
        raise ValueError(f"it is truncated at {len(glb)} bytes")
    text = glb[GLB_HEADER.size : json_end].rstrip(b"\0")
    check_limit(sum(map(text.count, b"{[,")), MAX_JSON_VALUES, "JSON values")  # an upper bound, without parsing
    try:
        content = from_json(text)
    except ValueError as error:
        raise ValueError(f"its JSON is invalid ({error})") from None
    if isinstance(content, dict) and isinstance(content.get("nodes"), list):
        check_limit(len(content["nodes"]), MAX_NODES, "nodes")
    document = Document.model_validate(content)
    if INSTANCING_EXTENSION.encode() in text:
        raise ValueError(f"it uses {INSTANCING_EXTENSION}, so export it without instancing")
    if compressed := COMPRESSION_EXTENSIONS.intersection(document.extensions_used):
        raise ValueError(f"it is compressed with {min(compressed)}, so export it without compression")
    has_external_image = any(image.uri and not image.uri.startswith("data:") for image in document.images)
    if has_external_image or any(buffer.uri for buffer in document.buffers):
        raise ValueError("it refers to other files, so export it with everything embedded")
    _check_references(document, len(get_binary_chunk(glb)))
    return document


def _check_references(document: Document, data_bytes: int) -> None:
    if any(view.byte_offset + view.byte_length > data_bytes for view in document.buffer_views):
        raise ValueError("a buffer view reaches past the end of its data")
    for accessor in document.accessors:
        if accessor.sparse:
            check_limit(accessor.sparse.count, accessor.count, "sparse values in an accessor")
        end = accessor.byte_offset + accessor.byte_length
        view = accessor.buffer_view
        if view is not None and end > get_item(document.buffer_views, view, "buffer view").byte_length:
            raise ValueError("an accessor reaches past the end of its buffer view")
    for primitive in (primitive for mesh in document.meshes for primitive in mesh.primitives):
        if "POSITION" not in primitive.attributes:
            raise ValueError("a mesh primitive has no POSITION attribute")
        for index in (primitive.indices or 0, *primitive.attributes.values()):
            get_item(document.accessors, index, "accessor")
    for node in document.nodes:
        get_item(document.meshes, node.mesh or 0, "mesh")
        if node.skin is not None:
            get_item(document.skins, node.skin, "skin")
    for joint in (joint for skin in document.skins for joint in skin.joints):
        get_item(document.nodes, joint, "node")
    for image in document.images:
        if image.buffer_view is not None:
            get_item(document.buffer_views, image.buffer_view, "buffer view")
