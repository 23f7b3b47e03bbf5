import pickle
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamer.errors import UserError
from streamer.sources.registry import open_source
from streamer.sources.threedpw import ThreeDpwSource
from tests.datasets import trees


def test_source_yields_each_valid_person_in_camera_axes(threedpw, no_body_files):
    source = ThreeDpwSource(threedpw / "downtown_pair_00")
    frames = {trees.decode_frame_index(frame.rgb): frame for frame in source.frames()}
    expected_people = {0: [0, 1], 1: [0, 1], 2: [1], 3: [0], 4: [0, 1], 6: [0], 7: [0, 1]}
    assert list(frames) == list(expected_people)
    for frame_index, people in expected_people.items():
        assert frames[frame_index].time_s == pytest.approx(frame_index / 30)
        for person, truth in zip(people, frames[frame_index].truth, strict=True):
            np.testing.assert_allclose(truth.joints, trees.make_joints(person, frame_index), atol=1e-9)
            x, y, z = trees.INTRINSICS @ truth.joints[truth.joint_names.index("head")]
            assert truth.box.left < x / z < truth.box.right and truth.box.top < y / z < (truth.box.top + 15)
    assert source.notice == "annotations skipped: 2 invalid camera, 2 missing image, 1 no 2D keypoints"


@pytest.mark.parametrize("relative_path", ["outdoors_one_00", "outdoors_one_00/", "imageFiles/outdoors_one_00"])
def test_source_opens_a_python_3_pickle(threedpw, relative_path):
    frames = list(open_source(f"3dpw:{threedpw}/{relative_path}", max_side=80).frames())
    full = next(ThreeDpwSource(threedpw / relative_path).frames())
    assert len(frames) == 6
    np.testing.assert_allclose(frames[0].truth[0].box, np.array(full.truth[0].box) / 2)


def test_nested_sequence_files_directory_is_found(threedpw, tmp_path):
    shutil.copytree(threedpw / "imageFiles", tmp_path / "imageFiles")
    shutil.copytree(threedpw / "sequenceFiles", tmp_path / "sequenceFiles/sequenceFiles")
    assert next(ThreeDpwSource(tmp_path / "courtyard_train_00").frames()).truth


def test_json_joints_use_the_gendered_mesh_and_the_neutral_regressor(tmp_path, body_files):
    frames = list(ThreeDpwSource(trees.write_3dpw_json(tmp_path) / "flat_00").frames())
    assert [len(frame.truth) for frame in frames] == [1, 1, 1, 0]
    joints = frames[0].truth[0].joints
    expected = Rotation.from_rotvec((0, 0.5, 0)).apply(trees.SKELETON * 1.2)  # male, and the first beta
    np.testing.assert_allclose(joints - joints[0], expected - expected[0], atol=1e-5)
    assert frames[0].truth[0].box == (10, 20, 70, 100)


def test_json_source_without_smpl_files_has_no_ground_truth_and_sets_a_notice(tmp_path, no_body_files):
    source = ThreeDpwSource(trees.write_3dpw_json(tmp_path / "data").parent / "flat_00")
    assert [frame.truth for frame in source.frames()] == [()] * 4
    assert "no ground truth" in source.notice


def test_invalid_root_or_sequence_error_names_the_cause(threedpw, tmp_path):
    for path, cause in (
        (tmp_path / "absent/walk", "no imageFiles directory"),
        (threedpw, "whole data set"),
        (threedpw / "downtown_pair", "no sequence 'downtown_pair'.*downtown_pair_00"),
    ):
        with pytest.raises(UserError, match=cause):
            ThreeDpwSource(path)


@pytest.mark.parametrize("overrides", [{"cam_poses": np.zeros((2, 4, 4))}, {"jointPositions": None}, {"poses2d": "x"}])
def test_malformed_pickle_error_names_the_file(tmp_path, overrides):
    trees.write_walk(tmp_path, "walk", 3, **overrides)
    with pytest.raises(UserError, match=r"walk\.pkl is not a 3DPW sequence"):
        ThreeDpwSource(tmp_path / "walk")


def test_pickle_with_a_callable_is_rejected_without_execution(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    trees.write_walk(tmp_path, "walk", 1)
    (tmp_path / "sequenceFiles/test/walk.pkl").write_bytes(pickle.dumps({"cam_poses": Marker()}))
    with pytest.raises(UserError, match="was not run"):
        ThreeDpwSource(tmp_path / "walk")
    assert not (tmp_path / "ran").exists()


def test_corrupt_image_error_names_the_file(tmp_path):
    trees.write_walk(tmp_path, "walk", 2)
    (tmp_path / "imageFiles/walk/image_00001.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"image_00001\.jpg"):
        list(ThreeDpwSource(tmp_path / "walk").frames())
