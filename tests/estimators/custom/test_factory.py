import sys

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.custom.factory import load_factory_estimator
from streamer.estimators.registry import resolve_estimator
from streamer.geometry import Crop
from tests.estimators.custom.frames import EMPTY, demo_frames

MODULE_TEMPLATE = """
import numpy as np

class Model:
    joint_names = {names}
    calls = 0

    def __call__(self, rgb):
        self.calls += 1
        return {output}
"""
WHOLE_BODY_PARTS = "Model.parts = 'body', 'hands', 'face'"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    sys.modules.pop("users_model", None)


@pytest.fixture
def create_estimator(working_directory):
    def create_estimator(
        output="np.eye(3)", names='["left_hip", "right_hip", "left_wrist"]', spec="users_model:Model", extra_source=""
    ):
        (working_directory / "users_model.py").write_text(
            MODULE_TEMPLATE.format(names=names, output=output) + extra_source
        )
        return load_factory_estimator(spec, "cpu")

    return create_estimator


def estimate_blank_frame(estimator):
    return estimator.estimate(EMPTY, compute_full_frame_crop(EMPTY))


def test_each_tracker_has_own_model_and_receives_whole_frames(create_estimator):
    estimator = create_estimator("np.diag([self.calls, rgb.shape[0] / 1000, rgb.shape[1] / 1000])")
    frame = demo_frames()[0]
    first = estimator.tracker()
    second = estimator.tracker()
    assert first(EMPTY, 0) is None
    pose = first(frame.rgb, 1)
    assert np.diag(pose.joints) * (1, 1000, 1000) == pytest.approx((2, *frame.rgb.shape[:2]))
    assert pose.box.compute_iou(frame.truth[0].box) > 0.6
    assert second(frame.rgb, 0).joints[0, 0] == 1


def test_joints_out_of_view_are_not_visible(create_estimator):
    frame = demo_frames()[0]
    box = frame.truth[0].box
    upper_body = frame.rgb[: int(box.top + 0.6 * box.height)]
    names = '["left_hip", "right_hip", "left_ankle", "left_shoulder", "hat"]'
    assert create_estimator("np.eye(5, 3) + 1", names).tracker()(upper_body, 0).visible[2:].tolist() == [
        False,
        True,
        True,
    ]


def test_none_output_means_no_person(create_estimator):
    assert create_estimator("None").tracker()(demo_frames()[0].rgb, 0) is None


def test_model_cannot_mutate_frame_or_earlier_pose(create_estimator):
    extra_source = "JOINTS = np.zeros((3, 3))\n"
    estimator = create_estimator("rgb.fill(0) or JOINTS.fill(self.calls) or JOINTS", extra_source=extra_source)
    first = estimate_blank_frame(estimator)
    _ = estimate_blank_frame(estimator)
    assert EMPTY.all() and (first.joints == 1).all()


def test_rotated_crop_gives_camera_axes(create_estimator):
    pose = create_estimator("np.eye(3) * rgb.shape[0] / 100").estimate(EMPTY, Crop(99, 99, 50, 100, np.pi / 2))
    np.testing.assert_allclose(pose.joints, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], atol=1e-9)


@pytest.mark.parametrize("output", ["np.eye(3).tolist()", "np.eye(3, dtype='f2')[None]"])
def test_name_and_array_variants_give_same_pose(create_estimator, output):
    pose = estimate_blank_frame(
        create_estimator(output, 'np.array(["LEFT_HIP", "Right Hip", "LeftWrist"])', "users_model.py:Model")
    )
    assert pose.joint_names == ("left_hip", "right_hip", "left_wrist")
    np.testing.assert_array_equal(pose.joints, np.eye(3))


def test_unit_is_checked_on_first_pose_only(create_estimator):
    estimator = create_estimator("np.eye(3) * self.calls**4")
    assert [estimate_blank_frame(estimator).joints.max() for _ in range(2)] == [1, 16]


def test_pose_includes_hands_face_and_blendshapes(create_estimator):
    output = (
        "dict(joints=np.eye(3), hands=[None, np.eye(21, 3) / 9], face=np.eye(68, 3) / 9, blendshapes={'jawOpen': 1})"
    )
    estimator = create_estimator(output, extra_source=WHOLE_BODY_PARTS)
    pose = estimator.tracker()(demo_frames()[0].rgb, 0)
    assert (estimator.parts, estimator.unit, pose.blendshapes) == (("body", "hands", "face"), "mm", {"jawOpen": 1})
    assert np.isnan(pose.hands[0]).all()
    np.testing.assert_allclose(pose.hands[1], np.eye(21, 3) / 9)
    np.testing.assert_allclose(pose.face, np.eye(68, 3) / 9)


def test_2d_points_are_in_frame_pixels(create_estimator):
    estimator = create_estimator("[(0, 1), (50, 100), (25, -500)]", extra_source="Model.unit = 'px'")
    pose = estimator.estimate(EMPTY, Crop(100, 120, 50, 100))
    assert estimator.unit == "px"
    np.testing.assert_allclose(pose.joints, [(75, 71, 0), (125, 170, 0), (100, -430, 0)])
    assert pose.visible.tolist() == [True, True, False]


def test_whole_body_list_is_split_into_parts(create_estimator):
    pose = estimate_blank_frame(
        create_estimator("np.arange(266).reshape(133, 2) // 2", "'COCO-WholeBody'", extra_source="Model.unit = 'px'")
    )
    assert (pose.joint_names[22], pose.pixels[22, 0]) == ("right_heel", 22)
    assert (pose.face_px[0, 0], *pose.hands_px[:, 0, 0]) == (23, 91, 112)


def test_face_only_model_needs_no_visible_body(create_estimator):
    estimator = create_estimator(
        "{'face': 100 + 50 * np.eye(68, 2)}", "None", extra_source="Model.parts, Model.unit = ['face'], 'px'"
    )
    pose = estimator.tracker()(EMPTY, 0)
    assert (pose.joint_names, pose.box) == ((), (94, 94, 156, 156))


def test_api_accepts_class_function_or_instance(create_estimator):
    create_estimator()
    model = sys.modules["users_model"].Model
    for model_or_factory in (model, lambda: model(), model()):
        np.testing.assert_array_equal(
            estimate_blank_frame(resolve_estimator(model_or_factory, "cpu")).joints, np.eye(3)
        )


def test_estimator_subclass_is_not_wrapped(create_estimator):
    extra_source = "from streamer.estimators.registry import load_estimator\n"
    extra_source += "full = lambda device: load_estimator('mediapipe', device)"
    assert create_estimator(spec="users_model:full", extra_source=extra_source).family == "mediapipe"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"output": "np.zeros((3, 2))"}, r"shape \(3, 2\).*shape \(3, 3\)"),
        ({"output": "np.zeros((3, 2))"}, "set `unit = 'px'`"),
        ({"output": "{'joints': {}}"}, "gave a dict"),
        ({"output": "{'keypoints': np.eye(3)}"}, "gave 'keypoints', and its `parts` allow only joints"),
        ({"output": "{'joints': np.eye(3), 'hands': [None, None]}"}, "set `parts"),
        ({"output": "{'joints': np.eye(3), 'hands': np.ones((21, 3))}", "extra_source": WHOLE_BODY_PARTS}, "as a pair"),
        (
            {"output": "{'joints': np.eye(3), 'hands': [None, np.eye(20, 3)]}", "extra_source": WHOLE_BODY_PARTS},
            r"shape \(21, 3\)",
        ),
        (
            {"output": "{'joints': np.eye(3), 'face': 150 * np.eye(68, 3)}", "extra_source": WHOLE_BODY_PARTS},
            "face 150 across",
        ),
        (
            {"output": "{'joints': np.eye(3), 'blendshapes': {'jawOpen': 40}}", "extra_source": WHOLE_BODY_PARTS},
            "from 0 to 1",
        ),
        ({"output": "{'joints': np.eye(3), 'blendshapes': [0.4]}", "extra_source": WHOLE_BODY_PARTS}, "as a mapping"),
        ({"output": "np.eye(3, 2) / 2", "extra_source": "Model.unit = 'px'"}, "0.50 pixels across"),
        ({"extra_source": "Model.parts = ['feet']"}, "must list some of body, hands, face"),
        ({"names": "'coco-18'"}, "one of coco-17, coco-wholebody"),
        ({"output": "[[0, 0, 0], [0, 0]]"}, "gave a list"),
        ({"output": "np.eye(3) * 1700"}, "1700 across, which looks like millimetres"),
        ({"output": "np.eye(3) * 170"}, "centimetres"),
        ({"output": "np.diag([0, 0, np.inf])"}, "infinity for left_wrist"),
        ({"output": "1 / 0"}, r"failed on a frame at .*users_model\.py, line 10: ZeroDivisionError"),
        ({"names": "None"}, "needs `joint_names`"),
        ({"names": "{'left_hip', 'right_hip', 'left_wrist'}"}, "needs `joint_names`"),
        ({"names": "['left_hip', 'rhip', 'left_wrist']"}, "lack right_hip"),
        ({"names": "['left_hip', 'right_hip', 'head']"}, "lack any limb joint"),
        ({"names": "['left_hip', 'right_hip', 'Left Hip']"}, "left_hip more than once"),
        ({"spec": "users_model:model"}, "no 'model'. It defines: Model"),
        ({"spec": "users_model:np"}, "is a module"),
        ({"spec": "users_model:"}, "names no factory"),
        ({"spec": "users_modle:Model"}, "No module named 'users_modle'"),
        ({"spec": "absent.py:Model"}, "absent.py is not a file"),
        ({"spec": "users_model.py:Model", "extra_source": "import absent"}, "line 11: ModuleNotFoundError"),
        ({"extra_source": "def broken(:"}, "SyntaxError.*line 11"),
        ({"spec": "users_model:none", "extra_source": "def none(): pass"}, "returned a NoneType"),
    ],
)
def test_invalid_factory_or_output_is_reported(create_estimator, overrides, message):
    with pytest.raises(UserError, match=message):
        estimate_blank_frame(create_estimator(**overrides))
