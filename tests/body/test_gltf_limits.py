import base64
import struct
import subprocess
import sys
import zlib

import pytest

from streamer.body.vrm import load_vrm
from streamer.errors import UserError
from tests.body.vrms import write_vrm

MEMORY_HEADROOM_BYTES = 250_000_000
LOAD_UNDER_MEMORY_CAP_SCRIPT = f"""
import resource, sys
from pathlib import Path
import psutil
from streamer.body.vrm import load_vrm
from streamer.errors import UserError

limit = psutil.Process().memory_info().vms + {MEMORY_HEADROOM_BYTES}
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for path in sys.argv[1:]:
    try:
        load_vrm(Path(path))
    except UserError as error:
        print(error)
"""
DENSE_ACCESSOR = {"componentType": 5126, "type": "VEC3", "count": 10_000_000}  # zeros, since it has no buffer view


def write_glb(path, text):
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", 0, b"BIN")
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


def create_png_uri(side):
    """Return the data URI of a square PNG that ends after its header."""
    chunks = (b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0), b"IDAT")
    png = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + png).decode()


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_files_with_many_json_values_are_rejected_under_a_memory_cap(tmp_path):
    cases = [
        (b'{"nodes":[%s{}]}' % (b"{}," * 5_000_000), "JSON values, above the limit of 500,000"),
        (b'{"extras":[%s0]}' % (b"0," * 7_000_000), "JSON values, above the limit of 500,000"),
        (b'{"nodes":[%s{}]}' % (b"{}," * 240_000), "240,001 nodes, above the limit of 10,000"),
        (b'{"accessors":[%s{}]}' % (b"{}," * 240_000), "is invalid"),
        (b'{"textures":[%s{}]}' % (b"{}," * 240_000), "is invalid"),
        (b"[" * 400_000, "recursion limit"),
    ]
    paths = [write_glb(tmp_path / f"{index}.vrm", text) for index, (text, _) in enumerate(cases)]
    command = [sys.executable, "-c", LOAD_UNDER_MEMORY_CAP_SCRIPT, *paths]
    messages = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.splitlines()
    for message, (_, expected) in zip(messages, cases, strict=True):
        assert expected in message


def add_dense_accessors(document):
    document["accessors"] += [DENSE_ACCESSOR] * 5


def add_overlapping_views(document):
    document["bufferViews"] += [{"buffer": 0, "byteLength": 1_000_000}] * 600


def add_sparse_values(document):
    document["accessors"].append(DENSE_ACCESSOR | {"count": 1, "sparse": {"count": 1000}})


def add_primitives(document):
    document["meshes"][0]["primitives"] *= 50
    document["nodes"] += [{"mesh": 0}] * 50


def add_mesh_instances(document):
    document["nodes"] += [{"mesh": 0}] * 200


def add_morph_targets(document):
    document["meshes"][0]["primitives"][0]["targets"] *= 2000


def add_joints(document):
    document["skins"][0]["joints"] *= 1000
    document["nodes"] += [{"mesh": 0, "skin": 0}] * 50


def add_morph_binds(document):
    document["extensions"]["VRMC_vrm"]["expressions"]["preset"]["ou"]["morphTargetBinds"] *= 10_000


def enlarge_image(document):
    document["images"] = [{"uri": create_png_uri(50_000)}]


def add_samplers(document):
    document["images"] = [{"uri": create_png_uri(8192)}]
    document["textures"] = [{"source": 0, "sampler": index} for index in range(5)]


def use_unknown_image_format(document):
    document["images"] = [{"uri": "data:image/svg+xml;base64,PHN2Zy8+"}]


def use_instancing(document):
    document["nodes"][53]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}}


@pytest.mark.parametrize(
    ("edit_document", "cause"),
    [
        (add_dense_accessors, "accessors, above the limit of 512,000,000"),
        (add_overlapping_views, "accessors, above the limit of 512,000,000"),
        (add_sparse_values, "sparse values in an accessor, above the limit of 1"),
        (add_primitives, "primitives, above the limit of 2,000"),
        (add_mesh_instances, "vertices to draw, above the limit of 10,000,000"),
        (add_morph_targets, "displacements, above the limit of 64,000,000"),
        (add_joints, "joint to a mesh primitive, above the limit of 2,000,000"),
        (add_morph_binds, "morph binds, above the limit of 10,000"),
        (enlarge_image, r"image 0 is too large.* limit of \d+ pixels"),
        (add_samplers, "texture pixels, above the limit of 268,435,456"),
        (use_unknown_image_format, "image 0 is not a valid PNG"),
        (use_instancing, "without instancing"),
    ],
)
def test_small_file_that_needs_much_memory_is_rejected_with_the_limit(tmp_path, edit_document, cause):
    path = write_vrm(tmp_path / "a.vrm", 1, edit_document)
    assert path.stat().st_size < 3_000_000
    with pytest.raises(UserError, match=cause):
        load_vrm(path)
