import json
import struct
import subprocess
import sys

import numpy as np
import pytest

from streamer.body.avatar import DEFAULT_AVATAR_PATH, load_avatar
from streamer.body.skeleton import CAMERA_TO_BODY_SIGNS, INDEX, NAMES, compute_forward_kinematics, normalize
from streamer.pose import SmplxParameters
from tests.body.poses import compute_joint_positions, compute_limb_angle_errors, make_pose, make_standing_joints
from tests.body.synthetic import write_smplx


@pytest.fixture(scope="module")
def smplx_file(tmp_path_factory):
    return write_smplx(tmp_path_factory.mktemp("models"))


def skin_vertices(avatar, rotations, expression=()):
    """Return the avatar's vertices, skinned according to the glTF specification."""
    (length,) = struct.unpack_from("<I", avatar.glb, 12)
    document = json.loads(avatar.glb[20 : 20 + length])
    data = avatar.glb[28 + length :]

    def read_accessor(index, dtype="f4"):
        accessor = document["accessors"][index]
        view = document["bufferViews"][accessor["bufferView"]]
        return np.frombuffer(data[view["byteOffset"] :][: view["byteLength"]], dtype).reshape(accessor["count"], -1)

    primitive = document["meshes"][0]["primitives"][0]
    attributes = primitive["attributes"]
    morphs = (
        weight * read_accessor(target["POSITION"])
        for weight, target in zip(expression, primitive["targets"], strict=False)
    )
    vertices = read_accessor(attributes["POSITION"]) + sum(morphs)
    binds = read_accessor(document["skins"][0]["inverseBindMatrices"]).reshape(-1, 4, 4).mT
    skinning_matrices = (np.dstack(compute_forward_kinematics(avatar.solver.rig.joints, rotations)) @ binds)[
        read_accessor(attributes["JOINTS_0"], "u1")
    ]
    return np.einsum(
        "vk,vkij,vj->vi",
        read_accessor(attributes["WEIGHTS_0"]),
        skinning_matrices,
        np.c_[vertices, np.ones(len(vertices))],
    )


def test_bundled_avatar_is_under_3_mb_and_has_an_adult_t_pose():
    avatar = load_avatar(None)
    assert DEFAULT_AVATAR_PATH.stat().st_size < 3e6
    positions = dict(zip(NAMES, avatar.solver.rig.joints, strict=True))
    assert normalize(positions["left_wrist"] - positions["left_shoulder"]) == pytest.approx((1, 0, 0), abs=1e-3)
    assert normalize(positions["right_ankle"] - positions["right_hip"]) == pytest.approx((0, -1, 0), abs=1e-3)
    assert np.ptp(skin_vertices(avatar, np.tile(np.eye(3), (53, 1, 1))), axis=0) == pytest.approx(
        (1.8, 1.75, 0.3), abs=0.15
    )


def test_every_joint_and_morph_moves_vertices_and_facial_ones_move_only_the_head():
    avatar = load_avatar(None)
    rest = np.tile(np.eye(3), (53, 1, 1))
    rest_vertices = skin_vertices(avatar, rest)
    on_head = rest_vertices[:, 1] > avatar.solver.rig.joints[INDEX["neck"], 1] - 0.03
    for joint, name in enumerate(NAMES):
        rotations = rest.copy()
        rotations[joint] = np.roll(np.eye(3), 1, 0)
        moved = np.linalg.norm(skin_vertices(avatar, rotations) - rest_vertices, axis=1) > 0.002
        assert moved.any(), name
    assert on_head[moved].all()  # by the jaw, which is last
    for weights in np.eye(len(avatar.solver.rig.morphs)):
        moved = np.linalg.norm(skin_vertices(avatar, rest, weights) - rest_vertices, axis=1) > 0.002
        assert moved.any() and on_head[moved].all()


def test_smplx_avatar_vertices_match_the_smplx_model(tmp_path):
    pytest.importorskip("smplx")
    import torch

    from streamer.body.smplx_model import load_smplx_model

    path = write_smplx(tmp_path, posedirs=np.zeros((10_475, 3, 486), np.float32))  # the avatar omits posedirs
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, 0.4, (53, 3)), np.zeros(10), rng.normal(0, 1, 10)
    avatar = load_avatar(path)
    vertices = skin_vertices(
        avatar, *avatar.solver(make_pose(make_standing_joints(), smplx=SmplxParameters(*parameters)))
    )
    body = load_smplx_model(path)(*(torch.tensor(values)[None] for values in parameters))
    expected = (body.vertices - body.joints[:, :1])[0].numpy() * CAMERA_TO_BODY_SIGNS
    errors = np.linalg.norm(vertices - avatar.solver.rig.joints[0] - expected, axis=1)
    assert np.median(errors) < 1e-5
    assert errors.max() < 0.015  # SMPL-X lets an expression shift the joints of the head


def test_landmarks_retarget_to_the_smplx_avatar(smplx_file):
    solve = load_avatar(smplx_file).solver
    points = make_standing_joints(left_wrist=(0.3, -0.4, -0.2))
    assert (
        max(compute_limb_angle_errors(points, compute_joint_positions(solve.rig, solve(make_pose(points)).rotations)))
        < 0.1
    )


def test_load_avatar_does_not_import_torch():
    code = "import sys; from streamer.body.avatar import load_avatar; load_avatar(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
