import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from streamer.cli.main import main
from streamer.errors import UserError
from streamer.estimators.registry import resolve_estimator as load_model
from streamer.geometry import Box, Crop
from tests.estimators.graphs.onnx_writer import write_onnx

pytest.importorskip("onnxruntime")
JOINT_NAMES_LINE = "joint_names: [left_hip, right_hip, left_wrist]\n"
FRAME = np.full((90, 160, 3), (51, 102, 255), np.uint8)
CROP = Crop(80, 45, 30, 40)


@pytest.fixture
def create_estimator(tmp_path):
    """Return a factory of models whose three joints are the input's channel means times `gain`, 2 * `gain` and 0."""

    def create_estimator(
        text=JOINT_NAMES_LINE,
        shape=(1, 3, 8, 6),
        input_type=TensorProto.FLOAT,
        gain=1.0,
        outputs=("joints",),
        encoding="utf-8",
    ):
        constants = {"factors": np.float32([[[gain], [2 * gain], [0]]])}
        nodes = [
            helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node(
                "ReduceMean", ["floats"], ["colour"], axes=[1, 2] if shape[-1] == 3 else [-2, -1], keepdims=0
            ),
            helper.make_node("Mul", ["colour", "factors"], ["joints"]),
        ]
        graph = helper.make_graph(
            nodes,
            "colours",
            [helper.make_tensor_value_info("image", input_type, shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in constants.items()],
        )
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), tmp_path / "m.onnx"
        )
        if text is not None:
            (tmp_path / "m.yaml").write_bytes(text.encode(encoding))
        return load_model(tmp_path / "m.onnx", "cpu")

    return create_estimator


@pytest.mark.parametrize(
    ("text", "model", "first_joint"),
    [
        ("", {}, (0.2, 0.4, 1)),
        ("", {"shape": ("batch", 8, 6, 3), "input_type": TensorProto.FLOAT16}, (0.2, 0.4, 1)),
        ("size: [8, 6]", {"shape": (1, 3, "height", "width")}, (0.2, 0.4, 1)),
        ("channels: bgr", {}, (1, 0.4, 0.2)),
        ("range: [-1, 1]", {}, (-0.6, -0.2, 1)),
        ("mean: [0.1, 0.2, 0.3]\nstd: [1, 2, 7]", {}, (0.1, 0.1, 0.1)),
        ("units: mm", {"input_type": TensorProto.UINT8}, (0.051, 0.102, 0.255)),
        ("units: mm", {"input_type": TensorProto.INT32}, (0.051, 0.102, 0.255)),
        ("range: [0, 255]\nmean: [41, 92, 245]\nstd: [10, 20, 50]\nunits: cm", {}, (0.01, 0.005, 0.002)),
        ("axes: [toward, right, up]", {}, (0.4, -1, -0.2)),
        ("output: joints", {"outputs": ("colour", "joints")}, (0.2, 0.4, 1)),
    ],
)
def test_description_controls_preprocessing_and_axes(create_estimator, text, model, first_joint):
    joints = create_estimator(JOINT_NAMES_LINE + text, **model).estimate(FRAME, CROP).joints
    np.testing.assert_allclose(joints, np.outer([1, 2, 0], first_joint), atol=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_description_accepts_case_separator_and_encoding_variants(create_estimator, encoding):
    canonical = create_estimator(JOINT_NAMES_LINE + "channels: bgr\nbox_ratio: 1.5\naxes: [right, up, toward]")
    variant_text = "Joint_Names:\r\n- Left Hip\r\n- RIGHT_HIP\r\n- left_wrist\r\nchannels: BGR\r\nbox-ratio: '1.5'\r\n"
    variant = create_estimator(variant_text + "axes: [Right, Up, Toward] # é\r\n", encoding=encoding)
    assert (variant.joint_names, variant.box_ratio) == (canonical.joint_names, 1.5)
    np.testing.assert_array_equal(variant.estimate(FRAME, CROP).joints, canonical.estimate(FRAME, CROP).joints)


def test_int32_movenet_needs_no_description(tmp_path):
    graph = """(int32[1, 192, 192, 3] image) => (float[1, 1, 17, 3] points) {
        levels = Cast<to = 1>(image)
        maximum = ReduceMax<keepdims = 0>(levels)
        points = Mul(maximum, factors)
    }"""
    factors = np.linspace(0.25, 0.75, 51, dtype=np.float32).reshape(1, 1, 17, 3) / 255
    estimator = load_model(write_onnx(tmp_path / "movenet.onnx", graph, {"factors": factors}), "cpu")
    np.testing.assert_allclose(estimator.estimate(FRAME, CROP).pixels[0], (65 + 0.26 * 30, 25 + 0.25 * 40), atol=1e-3)


def test_crop_has_input_aspect_ratio(create_estimator):
    box = Box(70, 20, 81, 61)
    assert create_estimator(JOINT_NAMES_LINE + "box_ratio: 2").locate(FRAME, box) == Crop(75, 40, 60, 80)
    assert create_estimator(JOINT_NAMES_LINE + "crop: frame\nsampling: corner").locate(FRAME, box) == pytest.approx(
        (80, 45, 160, 160 * 8 / 6, 0)
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"text": None}, r"needs a description in .*m\.yaml"),
        ({"text": ""}, "holds no settings"),
        ({"text": "a: [b"}, "line 1: expected"),
        ({"text": "#" * 70_000}, "over 64 KB"),
        ({"text": "jointnames: [a]"}, "Did you mean 'joint_names'"),
        ({"text": JOINT_NAMES_LINE + "normalisation: imagenet"}, "Use joint_names, "),
        ({"text": "units: m"}, "joint_names.*required"),
        ({"text": JOINT_NAMES_LINE + "units: inch"}, "units.*'m', 'cm', 'mm', 'px' or 'normalised'"),
        ({"text": JOINT_NAMES_LINE + "size: 8x6"}, r"size.*Write a list"),
        ({"text": JOINT_NAMES_LINE + "mean: [0.5]"}, "mean.*too few values"),
        ({"text": JOINT_NAMES_LINE + "axes: [up, down, left]"}, "one each of"),
        ({"text": JOINT_NAMES_LINE + "size: [6, 8]"}, r"takes \[8, 6\] as height and width, not \[6, 8\]"),
        ({"text": JOINT_NAMES_LINE.replace("]", ", head]")}, r"shape \(1, 3, 3\), but the 4 joint_names"),
        ({"text": JOINT_NAMES_LINE + "range: [0, 1]", "input_type": TensorProto.UINT8}, "Remove range"),
        ({"text": JOINT_NAMES_LINE + "head: heatmap"}, r"need \(1, 3, H, W\)"),
        ({"text": JOINT_NAMES_LINE + "head: simcc"}, r"the one for x and the one for y"),
        ({"text": JOINT_NAMES_LINE + "head: yolo"}, r"need \(1, 14, candidates\)"),
        ({"text": JOINT_NAMES_LINE + "head: heatmap\nunits: m"}, "heatmap head has no `units`"),
        ({"text": JOINT_NAMES_LINE + "order: yx"}, "`order` does not apply"),
        ({"text": JOINT_NAMES_LINE + "units: px", "gain": 0.5}, "pixels across. Set `units`"),
        ({"text": JOINT_NAMES_LINE + "units: normalized", "gain": 100}, "look like pixels"),
        ({"text": JOINT_NAMES_LINE + "units: px", "gain": np.nan}, "gave NaN"),
        ({"text": JOINT_NAMES_LINE + "output: heatmaps"}, "has the outputs joints"),
        ({"shape": (1, 3, "height", "width")}, "Add `size"),
        ({"shape": (1, 3, 5000, 8)}, "limit of 4096"),
        ({"shape": (1, 1, 8, 6)}, r"takes image: tensor\(float\) \[1, 1, 8, 6\]"),
        ({"shape": (3, 8, 6)}, "must take one image"),
        ({"input_type": TensorProto.INT64}, r"tensor\(int64\)"),
        ({"text": JOINT_NAMES_LINE + "mean: [123.675, 116.28, 103.53]"}, r"add `range: \[0, 255\]`"),
        ({"text": "joint_names: wflw-98\npart: body"}, "needs `part: face`"),
        ({"text": "joint_names: coco-17\npart: hands"}, "needs `part: body`"),
        ({"text": "joint_names: [a, b, c]\npart: hands"}, "needs `joint_names: hand-21`"),
        ({"text": "joint_names: [a, b, c]"}, "needs `part: face` or `part: hands`"),
        ({"text": "joint_names: hand-21\ncrop: frame"}, "`crop: frame` does not apply"),
        ({"text": JOINT_NAMES_LINE + "box_ratio: [1, 2]"}, "only to the `person` crop of a face or hand"),
        ({"text": JOINT_NAMES_LINE + "head: heatmap-offset"}, r"need \(1, 9, H, W\)"),
        ({"text": JOINT_NAMES_LINE + "head: smplx"}, "neither `units` nor `joint_names`"),
        ({"text": JOINT_NAMES_LINE + "output: {pose: 0}"}, "mapping only for `head: smplx`"),
        ({"text": "head: smplx\naxes: [right, up, away]"}, "right-handed"),
        ({"outputs": ("colour", "joints")}, "outputs colour, joints. Set `output`"),
    ],
)
def test_invalid_model_or_description_is_rejected_at_load(create_estimator, overrides, message):
    with pytest.raises(UserError, match=message):
        create_estimator(**overrides)


def test_eval_rejects_invalid_input_shape_before_writing_output(create_estimator, tmp_path, monkeypatch, capsys):
    with pytest.raises(UserError):
        create_estimator(shape=(1, 1, 8, 6))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["posedrift", "eval", "demo", "--estimator", "m.onnx", "--attack", "noise"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "[1, 1, 8, 6]" in capsys.readouterr().err
    assert not (tmp_path / "evals").exists()


def test_millimetre_output_is_rejected(create_estimator):
    with pytest.raises(UserError, match=r"millimetres.*Set `units`"):
        create_estimator(gain=800).estimate(FRAME, CROP)


def test_missing_or_corrupt_file_is_reported(tmp_path):
    with pytest.raises(UserError, match="not a file"):
        load_model(tmp_path / "m.onnx", "cpu")
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "m.yml").write_text(JOINT_NAMES_LINE)
    with pytest.raises(UserError, match=r"cannot load .*m\.onnx"):
        load_model(tmp_path / "m.onnx", "cpu")
