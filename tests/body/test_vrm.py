import random
from functools import reduce
from operator import getitem

import numpy as np
import pytest

from streamer.body.avatar import DEFAULT_AVATAR_PATH, load_avatar
from streamer.body.skeleton import INDEX
from streamer.body.vrm import MAX_FILE_MB, load_vrm
from streamer.errors import UserError
from tests.body.poses import compute_joint_positions, compute_limb_angle_errors, make_pose, make_standing_joints
from tests.body.vrms import require_real_vrm, write_vrm

BONES_PATH = ("extensions", "VRMC_vrm", "humanoid", "humanBones")
REACHING = make_standing_joints(
    left_elbow=(0.4, -0.6, 0), left_wrist=(0.42, -0.8, -0.15), right_knee=(-0.15, 0.2, -0.3)
)


def make_setter(*path, to):
    return lambda document: reduce(getitem, path[:-1], document).__setitem__(path[-1], to)


def solve_nonzero_weights(avatar, **blendshapes):
    expression = avatar.solver(make_pose(make_standing_joints(), blendshapes=blendshapes)).expression
    return {name: weight for name, weight in zip(avatar.solver.rig.morphs, expression, strict=True) if weight}


@pytest.mark.parametrize("version", [0, 1])
def test_rig_and_expressions_round_trip_in_both_versions(tmp_path, version):
    avatar, binding = load_vrm(write_vrm(tmp_path / "a.vrm", version))
    assert avatar.solver.rig.joints == pytest.approx(load_avatar(None).solver.rig.joints / 2, abs=1e-6)
    assert (binding.nodes, binding.faces_away) == (INDEX, version == 0)
    assert solve_nonzero_weights(avatar, eyeBlinkLeft=0.8, mouthPucker=0.3) == {"blink_l": 0.8, "u": 0.3}
    blink = load_avatar(None).solver.rig.morphs.index("blink_left")
    assert binding.expressions[avatar.solver.rig.morphs.index("blink_l")].binds == [(0, blink, 1)]


def test_real_avatar_with_missing_bones_matches_the_limb_directions():
    avatar, binding = load_vrm(require_real_vrm())
    assert len(binding.nodes) == 43 and "left_thumb1" not in binding.nodes and not binding.expressions
    rotations = avatar.solver(make_pose(REACHING)).rotations
    assert np.isfinite(rotations).all()
    assert max(compute_limb_angle_errors(REACHING, compute_joint_positions(avatar.solver.rig, rotations))) < 0.1


def test_mouth_morph_replaces_the_jaw_bone_and_single_blink_maps_to_both_eyes(tmp_path):
    avatar, binding = load_vrm(write_vrm(tmp_path / "a.vrm", 1, presets={"smile": "aa", "blink_left": "blink"}))
    assert "jaw" not in binding.nodes
    assert solve_nonzero_weights(avatar, jawOpen=0.7, eyeBlinkRight=1) == {"a": 0.7, "blink_r": 1}
    assert [expression.binds[0][2] for expression in binding.expressions] == [1, 0.5, 0.5]


def test_arkit_blendshapes_override_presets_if_avatar_and_pose_have_them(tmp_path):
    presets = {"smile": "aa", "pucker": "JawOpen", "brows_up": "BrowInnerUp"}
    avatar, _ = load_vrm(write_vrm(tmp_path / "a.vrm", 1, presets=presets))
    assert solve_nonzero_weights(avatar, jawOpen=0.7, browInnerUp=0.2) == {"jawopen": 0.7, "browinnerup": 0.2}


@pytest.mark.parametrize(
    ("edit_document", "cause"),
    [
        (make_setter("extensions", to={}), "plain glTF with no humanoid"),
        (lambda document: reduce(getitem, BONES_PATH, document).pop("leftHand"), "lacks LeftHand"),
        (make_setter(*BONES_PATH, "head", "node", to=999), "node 999"),
        (make_setter(*BONES_PATH, "head", "node", to="top"), r"humanBones\.head\.node is invalid"),
        (make_setter(*BONES_PATH, "head", "node", to=0), "the same node"),
        (make_setter("nodes", 15, "children", to=[0]), "more than one parent"),
        (make_setter("nodes", INDEX["left_elbow"], "translation", to=[0, 0, 0]), "LeftUpperArm has a zero-length bone"),
        (make_setter("nodes", -1, "rotation", to=[0, 1, 0, 0]), "facing"),
        (make_setter("scenes", 0, "nodes", to=[53]), "Hips is not in its scene"),
        (make_setter("images", 0, to={"uri": "skin.png"}), "other files"),
        (make_setter("extensionsUsed", to=["KHR_draco_mesh_compression"]), "compressed with KHR_draco"),
        (make_setter("accessors", 0, "count", to=10**6), "past the end"),
        (make_setter("accessors", 0, "count", to=10**9), r"accessors\.0\.count is invalid"),
        (make_setter("bufferViews", 0, "byteOffset", to=10**8), "past the end"),
    ],
)
def test_invalid_avatar_error_names_the_cause(tmp_path, edit_document, cause):
    with pytest.raises(UserError, match=rf"a\.vrm as a VRM avatar: .*{cause}"):
        load_vrm(write_vrm(tmp_path / "a.vrm", 1, edit_document))


def test_missing_truncated_or_oversized_file_error_names_the_cause(tmp_path):
    path = tmp_path / "a.vrm"
    glb = DEFAULT_AVATAR_PATH.read_bytes()
    with pytest.raises(UserError, match="No such file"):
        load_vrm(path)
    for content, cause in {b"": "not a binary", b"<html>" * 9: "not a binary", glb[:-9]: "truncated"}.items():
        path.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            load_vrm(path)
    with path.open("wb") as file:
        file.truncate(MAX_FILE_MB * 10**6 + 1)
    with pytest.raises(UserError, match=f"larger than {MAX_FILE_MB} MB"):
        load_vrm(path)


@pytest.mark.parametrize("version", [0, 1])
def test_fuzzed_json_is_rejected_or_gives_a_finite_pose(tmp_path, version):
    choose = random.Random(version).choice

    def corrupt_value(container):
        key = choose(list(container) if isinstance(container, dict) else range(len(container)))
        if isinstance(container[key], dict | list) and container[key] and choose([True] * 5 + [False]):
            return corrupt_value(container[key])
        container[key] = choose([None, -1, 0, 1e30, "", [], {}])
        return None

    rejected_count = 0
    for _ in range(25):
        try:
            avatar, _ = load_vrm(write_vrm(tmp_path / "a.vrm", version, corrupt_value))
            assert np.isfinite(avatar.solver(make_pose(REACHING)).rotations).all()
        except UserError:
            rejected_count += 1
    assert 0 < rejected_count < 25
