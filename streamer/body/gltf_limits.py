"""Limits the memory that a valid glTF file needs once it is decoded, which its size on disk does not bound.

Accessors may be sparse or overlap, nodes may share a mesh, and images are compressed.
"""

import base64
import warnings
from io import BytesIO

from PIL import Image

from streamer.body.gltf_document import Document, ImageSource, Primitive, check_limit, get_binary_chunk, get_item

MAX_DECODED_BYTES = 512_000_000
MAX_PRIMITIVES = 2_000
MAX_VERTICES = 10_000_000
MAX_MORPH_DISPLACEMENTS = 64_000_000  # a browser stores 16 bytes for each
MAX_JOINT_BINDINGS = 2_000_000
MAX_TEXTURE_PIXELS = 16 * 4096**2
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP")


def check_decoded_size(document: Document, glb: bytes) -> None:
    """Raise `ValueError` naming the first limit that `document`, the result of `read_document(glb)`, exceeds."""
    image_views = [
        document.buffer_views[image.buffer_view] for image in document.images if image.buffer_view is not None
    ]
    view_bytes = sum(view.byte_length for view in document.buffer_views + image_views)
    accessor_bytes = sum(accessor.byte_length for accessor in document.accessors)
    check_limit(view_bytes + accessor_bytes, MAX_DECODED_BYTES, "bytes of decoded buffer views and accessors")
    _check_mesh_instances(document)
    _check_textures(document, get_binary_chunk(glb))


def _check_mesh_instances(document: Document) -> None:
    """Count a mesh once for each node that uses it, as the browser does."""
    instances = [(document.meshes[node.mesh], node.skin) for node in document.nodes if node.mesh is not None]
    check_limit(sum(len(mesh.primitives) for mesh, _ in instances), MAX_PRIMITIVES, "mesh primitives")
    primitives = [primitive for mesh, _ in instances for primitive in mesh.primitives]

    def count_positions(primitive: Primitive) -> int:
        return document.accessors[primitive.attributes["POSITION"]].count

    def count_indices(primitive: Primitive) -> int:
        return 0 if primitive.indices is None else document.accessors[primitive.indices].count

    vertex_count = sum(max(count_positions(primitive), count_indices(primitive)) for primitive in primitives)
    check_limit(vertex_count, MAX_VERTICES, "vertices to draw")
    displacement_count = sum(
        max(count_positions(primitive), 1) * len(primitive.targets) * max(map(len, primitive.targets), default=0)
        for primitive in primitives
    )
    check_limit(displacement_count, MAX_MORPH_DISPLACEMENTS, "morph target displacements")
    binding_count = sum(
        len(mesh.primitives) * len(document.skins[skin].joints) for mesh, skin in instances if skin is not None
    )
    check_limit(binding_count, MAX_JOINT_BINDINGS, "bindings of a joint to a mesh primitive")


def _check_textures(document: Document, binary_chunk: memoryview) -> None:
    """Count an image once for each sampler that it is used with, since the browser decodes it for each."""
    pixel_counts = [
        _count_image_pixels(_read_image_bytes(image, document, binary_chunk), index)
        for index, image in enumerate(document.images)
    ]
    usages = {(source, texture.sampler) for texture in document.textures for source in texture.list_sources()}
    pixel_count = sum(get_item(pixel_counts, source, "image") for source, _ in usages)
    check_limit(pixel_count, MAX_TEXTURE_PIXELS, "texture pixels")


def _read_image_bytes(image: ImageSource, document: Document, binary_chunk: memoryview) -> bytes | memoryview:
    if image.buffer_view is None:
        return base64.b64decode((image.uri or "").partition(",")[2])
    view = document.buffer_views[image.buffer_view]
    return binary_chunk[view.byte_offset : view.byte_offset + view.byte_length]


def _count_image_pixels(data: bytes | memoryview, index: int) -> int:
    """Read only the header of image `index`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(BytesIO(data), formats=IMAGE_FORMATS) as image,
        ):
            return image.width * image.height
    except Image.DecompressionBombError as error:
        raise ValueError(f"its image {index} is too large. {str(error).partition(',')[0]}") from None
    except OSError:
        raise ValueError(f"its image {index} is not a valid PNG, JPEG or WebP file") from None
