"""The listener uses python-osc and Unity's bones and axes, and shares no code with the sender."""

import itertools
import json
import socket
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pythonosc.osc_packet import OscPacket
from scipy.spatial.transform import Rotation

import posedrift
from streamer.body.skeleton import INDEX
from streamer.errors import UserError
from streamer.reporting.vmc_sink import VmcSink
from tests.body.exported_motion import FINGERS, SIDES, compute_max_bone_angle, estimate_demo_poses
from tests.body.poses import make_pose, make_standing_joints
from tests.body.vrms import require_real_vrm, write_vrm

CHAINS = [["Hips", "Spine", "Chest", "UpperChest", "Neck", "Head", "Jaw"]]
for side in SIDES:
    CHAINS += [["Hips", *(side + bone for bone in ("UpperLeg", "LowerLeg", "Foot", "Toes"))]]
    CHAINS += [["UpperChest", *(side + bone for bone in ("Shoulder", "UpperArm", "LowerArm", "Hand"))]]
    CHAINS += [[f"{side}Hand", *(side + f + part for part in ("Proximal", "Intermediate", "Distal"))] for f in FINGERS]
PARENTS = {"Hips": "root"} | {bone: parent for chain in CHAINS for parent, bone in itertools.pairwise(chain)}


class Listener(socket.socket):
    def __init__(self):
        super().__init__(socket.AF_INET, socket.SOCK_DGRAM)
        self.bind(("127.0.0.1", 0))
        self.settimeout(60)
        self.address = f"127.0.0.1:{self.getsockname()[1]}"

    def receive_frame(self):
        """Return the arguments of each message, by address."""
        frame = {}
        while "/VMC/Ext/Blend/Apply" not in frame and frame.get("/VMC/Ext/OK", [[1]])[0][-1]:
            datagram = self.recv(65536)
            assert len(datagram) <= 1400
            for timed in OscPacket(datagram).messages:
                frame.setdefault(timed.message.address, []).append(timed.message.params)
        return frame


def compute_bone_positions(frame):
    """Return each bone's position in Unity's axes: y up, and an avatar that faces z has its left at negative x."""

    def rotate(quaternion, vector):
        return vector + 2 * np.cross(quaternion[:3], np.cross(quaternion[:3], vector) + quaternion[3] * vector)

    local = {name: np.array(rest) for name, *rest in frame["/VMC/Ext/Bone/Pos"] + frame["/VMC/Ext/Root/Pos"]}
    assert local.keys() == {"root", *PARENTS}
    positions = {}
    for name in PARENTS:
        bone = name
        position = np.zeros(3)
        while bone:
            position = local[bone][:3] + rotate(local[bone][3:], position)
            bone = PARENTS.get(bone)
        positions[name] = position
    return positions


def convert_to_camera_axes(positions):
    """The camera is in front of the avatar, so its right is Unity's negative x. Its y is down and its z away."""
    return {name: -position for name, position in positions.items()}


@pytest.fixture
def send_and_receive():
    with ExitStack() as stack:
        listeners = [stack.enter_context(Listener()) for _ in range(2)]
        sink = stack.enter_context(closing(VmcSink([listener.address for listener in listeners])))

        def send(perturbed, control=None):
            sink.add(None, SimpleNamespace(perturbed=perturbed, control=control))
            return [listener.receive_frame() for listener in listeners]

        yield send


def test_listener_reconstructs_each_streams_limbs_and_fingers(send_and_receive):
    poses = estimate_demo_poses()
    assert sum(pose.hands is not None and np.isfinite(pose.hands).all() for pose in poses) >= 3
    for pair in zip(poses, poses[::-1], strict=True):
        for pose, frame in zip(pair, send_and_receive(*pair), strict=True):
            assert compute_max_bone_angle(pose, convert_to_camera_axes(compute_bone_positions(frame))) < 3


def test_run_sends_perturbed_to_the_first_address_and_control_to_the_second(tmp_path):
    with Listener() as first, Listener() as second:
        options = {"attack": "noise", "psnr": 25, "max_side": 320, "alarm": False, "out": tmp_path}
        (stored,) = posedrift.run("demo", frames=1, vmc=f"{first.address},{second.address}", **options).poses()
        for stream, listener in (("perturbed", first), ("control", second)):
            positions = convert_to_camera_axes(compute_bone_positions(listener.receive_frame()))
            nearest = min(
                stored.poses,
                key=lambda name, positions=positions: compute_max_bone_angle(stored.poses[name], positions),
            )
            assert (nearest, compute_max_bone_angle(stored.poses[stream], positions) < 3) == (stream, True)


def test_raised_left_hand_is_on_the_avatars_left_and_feet_are_on_the_ground(send_and_receive):
    positions = compute_bone_positions(
        send_and_receive(make_pose(make_standing_joints(left_elbow=(0.3, -0.7, 0), left_wrist=(0.35, -0.95, -0.1))))[0]
    )
    assert positions["LeftHand"][0] < 0 < positions["RightHand"][0]
    assert positions["LeftHand"][1] > positions["Head"][1] > positions["RightHand"][1]
    assert positions["LeftHand"][2] > positions["LeftLowerArm"][2]  # towards the camera
    assert 0 < positions["LeftToes"][1] < 0.05


def test_expressions_are_sent_as_vrm_presets_and_both_arkit_spellings(send_and_receive):
    pose = make_pose(make_standing_joints())
    frame, plain = send_and_receive(replace(pose, blendshapes={"_neutral": 0, "jawOpen": 0.5, "eyeBlinkLeft": 1}), pose)
    presets = {"A": 0, "Blink_L": 0, "Blink_R": 0, "Fun": 0, "U": 0}
    assert dict(plain["/VMC/Ext/Blend/Val"]) == presets
    arkit = {"jawOpen": 0.5, "JawOpen": 0.5, "eyeBlinkLeft": 1, "EyeBlinkLeft": 1}
    assert dict(frame["/VMC/Ext/Blend/Val"]) == presets | {"A": 0.5, "Blink_L": 1} | arkit
    assert list(frame)[-1] == "/VMC/Ext/Blend/Apply"


def test_missing_pose_reports_bad_tracking_and_no_bones(send_and_receive):
    frame, _ = send_and_receive(None)
    assert frame["/VMC/Ext/OK"] == [[1, 3, 0, 0]]
    assert "/VMC/Ext/Bone/Pos" not in frame


def test_closed_or_stalled_listener_does_not_block():
    with Listener() as closed:
        pass
    poses = SimpleNamespace(perturbed=make_pose(make_standing_joints()), control=make_pose(make_standing_joints()))
    with Listener() as stalled, closing(VmcSink([closed.address, stalled.address])) as sink:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        for _ in range(50):
            sink.add(None, poses)
        assert "/VMC/Ext/OK" in {timed.message.address for timed in OscPacket(stalled.recv(65536)).messages}


@pytest.mark.parametrize(
    "texts", [["39539"], ["127.0.0.1"], ["127.0.0.1:0"], ["127.0.0.1:99999"], ["[::1"], ["127.0.0.1:9"] * 2]
)
def test_invalid_address_is_rejected(texts):
    with pytest.raises(UserError, match="HOST:PORT"):
        VmcSink(texts)


def receive_bones(vrm_path, pose):
    with Listener() as listener, closing(VmcSink([listener.address], vrm_path)) as sink:
        sink.send_poses([pose])
        return {name: np.array(values) for name, *values in listener.receive_frame()["/VMC/Ext/Bone/Pos"]}


def apply_bones_to_file(vrm_path, bones):
    """Import the file as UniVRM does, set each received bone's local transform, and return the bones' positions."""
    glb = vrm_path.read_bytes()
    document = json.loads(glb[20 : 20 + int.from_bytes(glb[12:16], "little")])
    if vrm := document["extensions"].get("VRM"):
        mirror = np.diag([1, 1, -1])
        names = {bone["node"]: bone["bone"] for bone in vrm["humanoid"]["humanBones"]}
    else:
        mirror = np.diag([-1, 1, 1])
        names = {
            bone["node"]: name.replace("ThumbProximal", "ThumbIntermediate").replace("Metacarpal", "Proximal")
            for name, bone in document["extensions"]["VRMC_vrm"]["humanoid"]["humanBones"].items()
        }
    names = {index: name[0].upper() + name[1:] for index, name in names.items()}
    assert bones.keys() <= set(names.values())
    positions = {}

    def visit_node(index, parent_position, parent_axes):
        node = document["nodes"][index]
        translation = mirror @ node.get("translation", [0, 0, 0])
        rotation = mirror @ Rotation.from_quat(node.get("rotation", [0, 0, 0, 1])).as_matrix() @ mirror
        if (transform := bones.get(names.get(index))) is not None:
            assert transform[:3] == pytest.approx(translation, abs=1e-5)
            rotation = Rotation.from_quat(transform[3:]).as_matrix()
        position = parent_position + parent_axes @ translation
        positions[names.get(index)] = position
        for child in node.get("children", []):
            visit_node(child, position, parent_axes @ rotation * node.get("scale", 1))

    for root in document["scenes"][0]["nodes"]:
        visit_node(root, np.zeros(3), np.eye(3))
    return positions


@pytest.mark.parametrize("has_upper_chest", [True, False])
@pytest.mark.parametrize("version", [0, 1])
def test_avatar_with_rotated_rest_bones_gets_its_original_rotations(tmp_path, version, has_upper_chest):
    def remove_upper_chest(document):
        (vrm,) = document["extensions"].values()
        vrm["humanoid"]["humanBones"].pop("upperChest" if version else INDEX["spine3"])

    path = write_vrm(tmp_path / "a.vrm", version, *[] if has_upper_chest else [remove_upper_chest])
    for pose in estimate_demo_poses()[::3]:
        bones = receive_bones(path, pose)
        assert {"Chest", "Jaw"} <= bones.keys() and ("UpperChest" in bones) == has_upper_chest
        assert compute_max_bone_angle(pose, convert_to_camera_axes(apply_bones_to_file(path, bones))) < 3


def test_real_avatar_gets_only_its_own_bones():
    pose = replace(estimate_demo_poses()[3], hands=None)
    bones = receive_bones(require_real_vrm(), pose)
    assert len(bones) == 43
    assert compute_max_bone_angle(pose, convert_to_camera_axes(apply_bones_to_file(require_real_vrm(), bones))) < 3


@pytest.mark.parametrize("evidence", ["name", "height"])
def test_jaw_is_not_sent_if_it_is_a_hair_bone(tmp_path, evidence):
    def map_hair_to_jaw(document):
        nodes = document["nodes"]
        if evidence == "name":
            nodes[INDEX["jaw"]]["name"] = "J_Sec_Hair1_01"
        else:  # the head's own offset from the neck points up
            head = nodes[INDEX["head"]]
            offset = Rotation.from_quat(head["rotation"]).inv().apply(head["translation"])
            nodes[INDEX["jaw"]]["translation"] = (0.15 * offset / np.linalg.norm(offset)).tolist()

    bones = receive_bones(write_vrm(tmp_path / "a.vrm", 1, map_hair_to_jaw), make_pose(make_standing_joints()))
    assert bones.keys() == PARENTS.keys() - {"Jaw"}
