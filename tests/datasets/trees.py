"""Writes 3DPW and UBody directory trees with the real layouts and synthetic content."""

import json
import pickle
import struct
import sys
import types
from itertools import islice
from unittest.mock import patch

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from streamer.datasets.threedpw_sequence import JOINT_NAMES
from streamer.sources.registry import open_source
from tests.body.synthetic import PARENTS, VERTEX_COUNT, make_rest_joints, write_smplx

HEIGHT = 120
WIDTH = 160
INTRINSICS = np.array([[130.0, 0, 80], [0, 130, 60], [0, 0, 1]])
# SMPL's 24 joints, facing the camera.
SKELETON = (make_rest_joints()[[*range(22), 28, 43]] + (0, 0.45, 0)) * (1, -1, -1)


class Python2Pickler(pickle._Pickler):
    """Writes byte strings and text as Python 2's `str`."""

    def save_str(self, value):
        data = value.encode("latin1") if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = pickle._Pickler.dispatch | {bytes: save_str, str: save_str}


def write_pickle(path, content, python2=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        (Python2Pickler(file, 2) if python2 else pickle.Pickler(file, 5)).dump(content)
    if python2:
        data = path.read_bytes().replace(b"cnumpy._core.", b"cnumpy.core.")
        path.write_bytes(data.replace(b"cscipy.sparse._csc", b"cscipy.sparse.csc"))


def write_image(path, rgb):
    """Write `rgb` as a lossless PNG, regardless of the extension of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", rgb[..., ::-1])[1])


def make_image(frame_index):
    """Return a flat image whose grey level encodes `frame_index` and survives the codec."""
    return np.full((HEIGHT, WIDTH, 3), 24 + 8 * (frame_index % 25), np.uint8)


def decode_frame_index(rgb):
    return round((float(np.median(rgb)) - 24) / 8)


def make_joints(person, frame):
    """Return joints (24, 3) in camera axes. Person 0 is on the left of the image."""
    rotated = Rotation.from_rotvec((0, 0.03 * (frame % 25) + person, 0)).apply(SKELETON)
    return rotated + np.array([2.4 * person - 1.2, 0, 4])


def write_sequence(root, name, joints, images, *, intrinsics=INTRINSICS, split="test", python2=True, **overrides):
    """Write a raw sequence from `joints` (people, frames, 24, 3) in camera axes, with a moving camera."""
    person_count, frame_count = joints.shape[:2]
    cameras = np.tile(np.eye(4), (frame_count, 1, 1))
    cameras[:, :3, :3] = Rotation.from_rotvec(np.outer(np.arange(frame_count) + 3, (0.02, 0.1, 0.03))).as_matrix()
    cameras[:, :3, 3] = np.outer(np.arange(frame_count), (0.05, 0, 0.02)) + 1
    world = np.einsum("tji,ptkj->ptki", cameras[:, :3, :3], joints - cameras[:, None, :3, 3])
    content = {
        "sequence": name,
        "genders": ["m", "f"][:person_count],
        "poses": [np.zeros((frame_count, 72))] * person_count,
        "betas": [np.zeros(300)] * person_count,
        "jointPositions": list(world.reshape(person_count, frame_count, 72)),
        "poses2d": [np.ones((frame_count, 3, 18))] * person_count,
        "cam_poses": cameras,
        "cam_intrinsics": intrinsics,
        "campose_valid": [np.ones(frame_count)] * person_count,
        "img_frame_ids": 2 * np.arange(frame_count),
    }
    write_pickle(root / "sequenceFiles" / split / f"{name}.pkl", content | overrides, python2)
    for frame_index, rgb in images:
        write_image(root / "imageFiles" / name / f"image_{frame_index:05}.jpg", rgb)


def write_walk(root, name, frames, people=1, missing=(), **overrides):
    joints = np.array([[make_joints(person, frame) for frame in range(frames)] for person in range(people)])
    write_sequence(
        root, name, joints, ((index, make_image(index)) for index in range(frames) if index not in missing), **overrides
    )


def write_3dpw(root):
    """Write 22 test annotations, of which 17 are scorable."""
    valid = np.ones((2, 8))
    detected = np.ones((2, 8, 3, 18))
    valid[0, 2] = valid[1, 3] = detected[1, 6] = 0
    write_walk(root, "downtown_pair_00", 8, 2, missing={5}, campose_valid=list(valid), poses2d=list(detected))
    write_walk(root, "outdoors_one_00", 6, python2=False)
    write_walk(root, "courtyard_train_00", 2, split="train")
    (root / "sequenceFiles/test/._downtown_pair_00.pkl").write_bytes(b"\0\5\26\7")
    return root


def write_demo(root, count):
    """Write the demo's first `count` frames as a 3DPW sequence, with a camera that roughly matches the rendering."""
    frames = list(islice(open_source("demo").frames(), count))
    joints = np.zeros((1, count, 24, 3))
    for frame_index, (truth,) in enumerate(frame.truth for frame in frames):
        joints_by_name = dict(zip(truth.joint_names, truth.joints, strict=True))
        centre = (joints_by_name["left_hip"] + joints_by_name["right_hip"]) / 2
        joints[0, frame_index] = [joints_by_name.get(name, centre) - centre + (0, 0, 4) for name in JOINT_NAMES]
    focal = 4 * truth.box.height / 1.24 / np.ptp(joints[0, -1, :, 1])
    intrinsics = np.array([[focal, 0, np.mean(truth.box[::2])], [0, focal, np.mean(truth.box[1::2])], [0, 0, 1]])
    write_sequence(root, "demo", joints, enumerate(frame.rgb for frame in frames), intrinsics=intrinsics)
    return root


def write_smpl(directory):
    """Write SMPL models with a vertex per joint. The male is scaled by 1.1; only the neutral regressor is correct."""
    chumpy = types.ModuleType("chumpy.ch")
    chumpy.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    for gender, scale in (("NEUTRAL", 1), ("MALE", 1.1), ("FEMALE", 0.9)):
        shapedirs = chumpy.Ch()
        shapedirs.x = np.pad(0.1 * np.tile(SKELETON, (2, 1))[..., None], ((0, 0), (0, 0), (0, 9)))
        decoy = SKELETON * 2 if gender != "NEUTRAL" else SKELETON
        model = {
            "v_template": np.concatenate([SKELETON * scale, decoy]),
            "shapedirs": shapedirs,
            "posedirs": np.zeros((48, 3, 207)),
            "J_regressor": sparse.csc_matrix(np.eye(24, 48, 0 if gender == "NEUTRAL" else 24)),
            "weights": np.tile(np.eye(24), (2, 1)),
            "kintree_table": np.array([[2**32 - 1, *PARENTS[1:22], 20, 21], range(24)], np.uint32),
        }
        with patch.dict(sys.modules, {"chumpy": chumpy, "chumpy.ch": chumpy}):
            write_pickle(directory / "smpl" / f"SMPL_{gender}.pkl", model)


def write_3dpw_json(root, turn=(0, 0.5, 0)):
    """Write five annotations of a male; one has no image and one has an invalid box."""
    images = [
        {
            "id": 70 + index,
            "sequence": "flat_00",
            "file_name": f"image_{index:05}.jpg",
            "width": WIDTH,
            "height": HEIGHT,
        }
        for index in range(5)
    ]
    body = {"pose": [*turn, *[0] * 69], "shape": [1, *[0] * 9], "trans": [0, 0, 4], "gender": "male"}
    annotations = [
        {"id": index, "image_id": 70 + index, "bbox": [10, 20, 60 * (index != 4), 80], "smpl_param": body}
        for index in range(5)
    ]
    for frame_index in (0, 1, 3, 4):
        write_image(root / f"imageFiles/flat_00/image_{frame_index:05}.jpg", make_image(frame_index))
    (root / "3DPW_test.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return root


def write_smplx_files(directory):
    """Write the SMPL-X model and its three part files."""
    write_smplx(directory)
    vertex_joints = np.arange(VERTEX_COUNT) % 55
    unmoved = np.setdiff1d(np.arange(4400), [6, 616])  # excludes the synthetic model's selected vertices
    hands = {
        f"{side}_hand": unmoved[(vertex_joints[unmoved] >= first) & (vertex_joints[unmoved] < first + 15)]
        for side, first in (("left", 25), ("right", 40))
    }
    write_pickle(directory / "MANO_SMPLX_vertex_ids.pkl", hands)
    np.save(directory / "SMPL-X__FLAME_vertex_ids.npy", unmoved[np.isin(vertex_joints[unmoved], (15, 22))])
    joints = np.array([8, 5, 2, 1, 4, 7, 21, 19, 17, 16, 18, 20, 12, 15])
    write_pickle(directory / "SMPLX_to_J14.pkl", (np.arange(VERTEX_COUNT) == 55 + joints[:, None]).astype(float))


def make_smplx_fit(**overrides):
    """Return an upright fit that is far enough from the virtual camera to be entirely in the frame."""
    lengths = {"body_pose": 63, "lhand_pose": 45, "rhand_pose": 45, "jaw_pose": 3, "shape": 10, "expr": 10}
    parameters = {key: [[0.0] * length] for key, length in lengths.items()}
    parameters |= {"root_pose": [np.pi, 0, 0], "trans": [0, -0.45, 60]}
    return {"cam_param": {"focal": [9, 9], "princpt": [0, 0]}, "smplx_param": parameters | overrides}


def write_scene(root, scene, entries):
    """Write entries of (video, frame, annotation overrides, fit or None). The override `missing` omits the image."""
    images = []
    annotations = []
    fits = {}
    for index, (video, frame, overrides, smplx_fit) in enumerate(entries):
        name = f"/{video}/{frame:06}.png"
        images.append({"id": 500 - index, "file_name": name, "width": WIDTH, "height": HEIGHT})
        flags = {"iscrowd": 0, "num_keypoints": 9, "valid_label": 1}
        flags |= dict.fromkeys(("lefthand_valid", "righthand_valid", "face_valid"), True)
        annotation = {"id": 499 + index, "image_id": 500 - index, "bbox": [45, 15, 70, 90], "keypoints": [0.0] * 51}
        annotations.append(annotation | flags | overrides)
        if smplx_fit:
            fits[str(499 + index)] = smplx_fit
        if not overrides.get("missing"):
            write_image(root / "images" / scene / name[1:], make_image(frame))
    directory = root / "annotations" / scene
    directory.mkdir(parents=True)
    (directory / "keypoint_annotation.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    (directory / "smplx_annotation.json").write_text(json.dumps(fits))
    (root / "splits").mkdir(exist_ok=True)
    np.save(root / "splits/intra_scene_test_list.npy", np.array(["Talk_S1", "Talk_S2"]))
    return root
