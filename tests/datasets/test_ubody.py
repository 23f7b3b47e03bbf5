from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamer.datasets import meshes
from streamer.errors import UserError
from streamer.evaluation.dataset_loading import open_dataset
from streamer.geometry import Box, Crop
from streamer.pose import Pose
from tests.datasets.trees import make_smplx_fit, write_scene

pytestmark = pytest.mark.usefixtures("body_files")
VIDEO = "Talk_S1/Talk_S1_Trim3"


def read_dataset(root, stride=1):
    return open_dataset([f"ubody:{root}"], stride, 1280)


def make_annotation(root, overrides=None, **parameters):
    write_scene(root, "Speech", [(VIDEO, 1, overrides or {}, make_smplx_fit(**parameters))])
    return read_dataset(root).recordings[0].annotations[1][0]


def compute_errors(annotation, pose):
    return annotation.compute_errors(pose, pose)


def make_rotated_pose(body, joint, rotation_vector):
    rotations = body.rotations.copy()
    rotations[joint] = (Rotation.from_rotvec(rotation_vector) * Rotation.from_rotvec(rotations[joint])).as_rotvec()
    return Pose(
        (), np.empty(0), np.empty(0), Box(0, 0, 1, 1), Crop(0, 0, 1, 1), smplx=replace(body, rotations=rotations)
    )


def test_skipped_annotations_are_counted_by_reason(tmp_path):
    entries = [
        (VIDEO, 1, {}, make_smplx_fit()),
        (VIDEO, 1, {"bbox": [5, 5, 30, 40]}, make_smplx_fit()),
        ("Talk_S2", 7, {}, make_smplx_fit()),
    ]
    entries += [
        ("Training_S9", 1, {}, make_smplx_fit()),
        (VIDEO, 2, {"missing": True}, make_smplx_fit()),
        (VIDEO, 3, {}, None),
    ]
    entries += [
        (VIDEO, 4, overrides, make_smplx_fit())
        for overrides in ({"iscrowd": 1}, {"num_keypoints": 0}, {"valid_label": 0})
    ]
    entries += [(VIDEO, 5, {"bbox": [200, 0, 9, 9]}, make_smplx_fit())]
    dataset = read_dataset(write_scene(tmp_path, "Speech", entries))
    actual = [
        (recording.group, {index: len(people) for index, people in recording.annotations.items()})
        for recording in dataset.recordings
    ]
    assert actual == [("Talk_S1", {1: 2}), ("Talk_S2", {7: 1})]
    assert dataset.skipped == {
        "not a test video": 1,
        "missing image": 1,
        "no SMPL-X fit": 1,
        "crowd, no keypoints or invalid label": 3,
        "unusable box": 1,
    }


def test_the_stride_counts_from_one_in_each_scene_before_any_filter(tmp_path):
    for scene in ("Movie", "Speech"):
        write_scene(
            tmp_path,
            scene,
            [(VIDEO if index > 3 else "Training_S9", index, {}, make_smplx_fit()) for index in range(1, 11)],
        )
    dataset = read_dataset(tmp_path, 3)
    assert [list(recording.annotations) for recording in dataset.recordings] == [[6, 9], [6, 9]]
    assert dataset.skipped == {"between strides": 14, "not a test video": 2}
    with pytest.raises(UserError, match="20 between strides"):
        read_dataset(tmp_path, None)


def test_invalid_parts_and_extreme_shapes_become_the_mean(tmp_path):
    ones = {"lhand_pose": [1] * 45, "rhand_pose": [1] * 45, "jaw_pose": [1] * 3, "expr": [1] * 10}
    body = make_annotation(
        tmp_path / "a", {"lefthand_valid": False}, shape=[3.1] + [1] * 9, face_valid=False, **ones
    ).body
    assert not body.betas.any() and not body.expression.any()
    assert body.rotations[22:, 0].tolist() == [0] * 15 + [1] * 15 + [0]
    assert make_annotation(tmp_path / "b", shape=[3] * 10).body.betas.tolist() == [3] * 10


def test_global_rotation_gives_chord_length_errors_and_zero_after_alignment(tmp_path):
    annotation = make_annotation(tmp_path)
    mesh = meshes.compute_vertices(annotation.body)
    errors = compute_errors(annotation, make_rotated_pose(annotation.body, 0, (0, 0, 0.2)))
    joints = meshes.get_joint_regressor() @ mesh

    def compute_mean_chord_mm(indices, root):
        return 2000 * np.sin(0.1) * np.linalg.norm((mesh[indices] - joints[root])[:, :2], axis=1).mean()

    left, right = meshes.load_part_array(meshes.HANDS_FILE)
    expected = {
        "mpvpe_all": compute_mean_chord_mm(slice(None), 0),
        "mpvpe_face": compute_mean_chord_mm(meshes.load_part_array(meshes.FACE_FILE), 12),
    }
    expected["mpvpe_hands"] = (compute_mean_chord_mm(left, 20) + compute_mean_chord_mm(right, 21)) / 2
    aligned = ("pa_mpvpe_all", "pa_mpvpe_hands", "pa_mpvpe_face", "pa_mpjpe", "pa_mpjpe_hands")
    assert errors == pytest.approx(expected | dict.fromkeys(aligned, 0), abs=0.01)


def test_hand_outside_the_frame_is_excluded(tmp_path):
    fully_visible = make_annotation(tmp_path / "a")
    partly_visible = make_annotation(tmp_path / "b", trans=[1.7, -0.45, 60])
    left_finger, right_finger = (make_rotated_pose(fully_visible.body, joint, (0, 0, 1)) for joint in (22, 37))
    for metric in ("mpvpe_hands", "pa_mpvpe_hands", "pa_mpjpe_hands"):
        assert compute_errors(fully_visible, left_finger)[metric] > 1
        assert compute_errors(partly_visible, left_finger)[metric] == pytest.approx(0, abs=0.01)
        assert compute_errors(partly_visible, right_finger)[metric] == pytest.approx(
            2 * compute_errors(fully_visible, right_finger)[metric], rel=1e-3
        )
    assert set(compute_errors(make_annotation(tmp_path / "c", trans=[9, 0, 60]), left_finger).values()) == {None}


def test_missing_part_files_omit_only_their_metrics(tmp_path, body_files, monkeypatch):
    (tmp_path / "SMPLX_NEUTRAL.npz").symlink_to(body_files / "SMPLX_NEUTRAL.npz")
    monkeypatch.setenv("POSEDRIFT_MODELS", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    annotation = make_annotation(tmp_path)
    assert set(compute_errors(annotation, make_rotated_pose(annotation.body, 0, (0, 0, 1)))) == {
        "mpvpe_all",
        "pa_mpvpe_all",
        "pa_mpjpe_hands",
    }
    assert "SMPLX_to_J14.pkl" in read_dataset(tmp_path).notes[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("annotations/Speech/keypoint_annotation.json", None, "is not UBody"),
        ("annotations/Speech/keypoint_annotation.json", '{"images": [', "keypoint_annotation.json does not hold"),
        ("annotations/Speech/smplx_annotation.json", None, "Cannot read .*smplx_annotation.json"),
        ("annotations/Speech/smplx_annotation.json", '{"499": {}}', "missing key 'smplx_param'"),
        ("splits/intra_scene_test_list.npy", "text", "list of test videos"),
    ],
)
def test_missing_or_corrupt_file_error_names_the_file(tmp_path, name, content, cause):
    path = write_scene(tmp_path, "Speech", [(VIDEO, 1, {}, make_smplx_fit())]) / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(UserError, match=cause):
        read_dataset(tmp_path)
