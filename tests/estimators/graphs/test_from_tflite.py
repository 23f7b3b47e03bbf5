"""Compares the converter with LiteRT, with each operator's input channels last and channels first."""

import zipfile

import numpy as np
import pytest
import torch
import yaml
from torch._subclasses import FakeTensorMode

from streamer.errors import UserError
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.graphs.from_tflite import read_tflite
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.graphs.trainable import TrainableFile
from streamer.estimators.registry import resolve_estimator
from tests.estimators.graphs.modules import VitWithHeatmaps, export
from tests.estimators.graphs.tflite_writer import TfliteWriter, schema

interpreter = pytest.importorskip("ai_edge_litert.interpreter")
onnxruntime = pytest.importorskip("onnxruntime")
normal = np.random.default_rng(0).standard_normal
X = (1, 6, 8, 4)
HALF_SHAPE = (1, 3, 4, 4)
PADS = [[0, 0], [1, 0], [1, 1], [0, 0]]
STRIDE_1 = {"strideH": 1, "strideW": 1}
STRIDE_2 = {"strideH": 2, "strideW": 2}
POOL = {"filterHeight": 3, "filterWidth": 3, **STRIDE_2}
GRIDS = {}, {"alignCorners": True}, {"halfPixelCenters": True}
UNARY = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU HARD_SWISH LOGISTIC TANH EXP NEG ABS SQUARE FLOOR SIN COS"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU"
CASES = [  # the operator, its inputs with None for the tensor X, its outputs' shapes, and its options
    *((kind, [None], [X], None, {}) for kind in UNARY.split()),
    *((kind, [None, normal((1, 1, 4))], [X], None, {}) for kind in BINARY.split()),
    ("ADD", [None, normal((8, 1))], [X], "Add", {"fusedActivationFunction": 3}),
    ("LEAKY_RELU", [None], [X], "LeakyRelu", {"alpha": 0.1}),
    *(("GELU", [None], [X], "Gelu", {"approximate": item}) for item in (False, True)),
    ("SOFTMAX", [None], [X], "Softmax", {"beta": 2.0}),
    ("CONV_2D", [None, normal((4, 3, 3, 4)), normal(4)], [HALF_SHAPE], "Conv2D", STRIDE_2),
    ("CONV_2D", [None, normal((4, 3, 3, 2)), normal(4)], [X], "Conv2D", STRIDE_1 | {"dilationHFactor": 2}),
    (
        "DEPTHWISE_CONV_2D",
        [None, normal((1, 3, 3, 8)), normal(8)],
        [(1, 6, 8, 8)],
        "DepthwiseConv2D",
        STRIDE_1 | {"depthMultiplier": 2},
    ),
    *(
        ("TRANSPOSE_CONV", [[1, 12, 16, 2], normal((2, n, n, 4)), None], [(1, 12, 16, 2)], "TransposeConv", STRIDE_2)
        for n in (1, 3, 4)
    ),
    *((kind, [None], [HALF_SHAPE], "Pool2D", POOL) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
    *(
        ("RESIZE_BILINEAR", [None, size], [(1, *size, 4)], "ResizeBilinear", grid)
        for grid in GRIDS
        for size in ([12, 16], [7, 13])
    ),
    *(("RESIZE_NEAREST_NEIGHBOR", [None, [12, 13]], [(1, 12, 13, 4)], "ResizeNearestNeighbor", grid) for grid in GRIDS),
    ("DEPTH_TO_SPACE", [None], [(1, 12, 16, 1)], "DepthToSpace", {"blockSize": 2}),
    ("SPACE_TO_DEPTH", [None], [(1, 3, 4, 16)], "SpaceToDepth", {"blockSize": 2}),
    ("PAD", [None, PADS], [(1, 7, 10, 4)], None, {}),
    ("PADV2", [None, PADS, 2.0], [(1, 7, 10, 4)], None, {}),
    *(("MIRROR_PAD", [None, PADS], [(1, 7, 10, 4)], "MirrorPad", {"mode": mode}) for mode in (0, 1)),
    *((kind, [None, [1, 2]], [(1, 4)], "Reducer", {}) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")),
    ("MEAN", [None, [-1]], [(1, 6, 8, 1)], "Reducer", {"keepDims": True}),
    ("CONCATENATION", [None, normal((1, 6, 8, 1))], [(1, 6, 8, 5)], "Concatenation", {"axis": -1}),
    ("SLICE", [None, [0, 1, 2, 1], [1, 2, -1, 2]], [(1, 2, 6, 2)], None, {}),
    (
        "STRIDED_SLICE",
        [None, [0, 1, -1, 0], [1, 6, 0, 4], [1, 2, -1, 1]],
        [(1, 3, 8, 4)],
        "StridedSlice",
        {"endMask": 4},
    ),
    (
        "STRIDED_SLICE",
        [None, [0, -1], [0, 0], [1, 1]],
        [(1, 6, 8)],
        "StridedSlice",
        {"ellipsisMask": 1, "shrinkAxisMask": 2},
    ),
    ("SPLIT", [np.array(3), None], [(1, 6, 8, 2)] * 2, "Split", {"numSplits": 2}),
    ("SPLIT_V", [None, [1, -1], np.array(1)], [(1, 1, 8, 4), (1, 5, 8, 4)], "SplitV", {"numSplits": 2}),
    ("RESHAPE", [None, [12, 16]], [(12, 16)], None, {}),
    ("TRANSPOSE", [None, [0, 2, 3, 1]], [(1, 8, 4, 6)], None, {}),
    ("FULLY_CONNECTED", [None, normal((5, 4)), -1], [(1, 6, 8, 5)], "FullyConnected", {"keepNumDims": True}),
    ("BATCH_MATMUL", [None, None], [(1, 6, 8, 8)], "BatchMatMul", {"adjY": True}),
    ("PACK", [None, None], [(*X, 2)], "Pack", {"valuesCount": 2, "axis": -1}),
    ("UNPACK", [None], [(1, 6, 8)] * 4, "Unpack", {"num": 4, "axis": 3}),
    ("GATHER", [None, [2, 0]], [(1, 6, 2, 4)], "Gather", {"axis": 2}),
    ("GATHER_ND", [None, [[0, 1, 2], [0, 5, 7]]], [(2, 4)], None, {}),
    ("TILE", [None, [1, 2, 1, 1]], [(1, 12, 8, 4)], None, {}),
]


def run_litert(content, image):
    reference = interpreter.Interpreter(model_content=content)
    reference.allocate_tensors()
    reference.set_tensor(reference.get_input_details()[0]["index"], image)
    reference.invoke()
    return [reference.get_tensor(item["index"]) for item in reference.get_output_details()]


def assert_outputs_close(outputs, expected, tolerance=1e-4):
    for actual, expected_output in zip(outputs, expected, strict=True):
        assert (
            np.abs(np.ravel(actual) - expected_output.ravel()).max() <= tolerance * np.abs(expected_output).max() + 1e-6
        )


def assert_conversion_matches_litert(content):
    builder = read_tflite(content, file_layout=True)
    model = builder.build_model(["image"], [name for name in builder.shapes if name.startswith("output")])
    images = 3 * torch.randn(2, *builder.shapes["image"], generator=torch.manual_seed(0))
    expected = run_litert(content, images[1:].numpy())
    graph = TorchGraph(model)
    assert_outputs_close([output[1].numpy() for output in graph.run_batch(images)], expected)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_outputs_close(session.run(None, {"image": images[1:].numpy()}), expected)
    return graph, images.shape


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(("kind", "inputs", "shapes", "options", "values"), CASES, ids=[case[0] for case in CASES])
def test_operator_matches_litert(kind, inputs, shapes, options, values, channels_first):
    writer = TfliteWriter(X)
    if channels_first:
        writer.add("CONV_2D", [None, np.eye(4)[:, None, None], np.zeros(4)], [X], "Conv2D", **STRIDE_1)
    writer.add(kind, inputs, shapes, options, **values)
    assert_conversion_matches_litert(writer.serialize())


def test_top_k_values_indices_and_gradients_match_litert():
    """The rows with the highest scores are gathered, as in an end-to-end YOLO export."""
    writer = TfliteWriter((1, 8, 4))
    writer.add("SUM", [None, [2]], [(1, 8)], "Reducer")
    scores = writer.add("TOPK_V2", [None, np.array(3)], [(1, 3)] * 2)
    writer.graph.tensors[scores + 1].type = schema.TensorType.INT32
    rows = writer.add("GATHER", [0, scores + 1], [(1, 3, 4)], "Gather", axis=1, batchDims=1)
    writer.graph.outputs = [scores, rows]
    content = writer.serialize()
    graph, shape = assert_conversion_matches_litert(content)
    image = np.random.default_rng(0).normal(size=(1, *shape[1:])).astype(np.float32)
    offsets = 1e-3 * np.eye(image.size, dtype=np.float32).reshape(-1, *image.shape)
    for index, jacobian in enumerate(torch.func.jacrev(graph)(torch.from_numpy(image))):
        differences = [
            run_litert(content, image + offset)[index] - run_litert(content, image)[index] for offset in offsets
        ]
        assert_outputs_close([jacobian.numpy()], [np.stack(differences, -1) / 1e-3], 0.01)


@pytest.fixture(scope="module")
def bundle(clips):
    with zipfile.ZipFile(clips.parent / "models" / "face_landmarker.task") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", ["face_detector", "face_landmarks_detector", "face_blendshapes"])
def test_face_landmarker_networks_match_litert_without_host_sync(bundle, name):
    graph, shape = assert_conversion_matches_litert(bundle[f"{name}.tflite"])
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert len(graph.run_batch(torch.empty(shape))[0]) == 2


def test_unsupported_operators_and_invalid_files_are_reported():
    writer = TfliteWriter(X)
    for kind in ("SIGN", "CEIL"):
        writer.add(kind, [None], [X])
    with pytest.raises(UserError, match="cannot convert: CEIL, SIGN"):
        read_tflite(writer.serialize())
    with pytest.raises(UserError, match="is damaged"):
        read_tflite(writer.serialize()[:100])
    with pytest.raises(UserError, match="not a TFLite model"):
        read_tflite(b"version https://git-lfs.github.com/spec/v1")


def test_quantised_input_and_output_use_real_values(tmp_path):
    """Each of three joints is three times the channel means, clipped at zero by the output's quantised range."""
    writer = TfliteWriter((1, 4, 4, 3), "int8", (2 / 255, 0))
    input_scale = 2 / 255
    weight = writer.add_tensor((9, 4, 4, 3), "int8", (3 / 16, 0), np.tile(np.eye(3)[:, None, None], (3, 4, 4, 1)))
    bias = writer.add_tensor((9,), "int32", (input_scale * 3 / 16, 0), np.zeros(9))
    writer.add("CONV_2D", [0, weight, bias], [(1, 1, 1, 9)], "Conv2D", "int8", (0.02, -128), padding=1, **STRIDE_1)
    (tmp_path / "m.tflite").write_bytes(writer.serialize())
    description = {"joint_names": ["left_hip", "right_hip", "left_knee"], "range": [-1, 1]}
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(description))
    estimator = resolve_estimator(tmp_path / "m.tflite", "cpu")
    rgb = np.full((4, 4, 3), (0, 153, 204), np.uint8)
    assert estimator.estimate(rgb, compute_full_frame_crop(rgb)).joints[2] == pytest.approx([0, 0.6, 1.8], abs=0.03)
    torch_joints = estimator.network()(torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255).joints
    assert torch_joints[0, 2].tolist() == pytest.approx([0, 0.6, 1.8], abs=1e-4)
    with pytest.raises(UserError, match="no float weights"):
        TrainableFile(tmp_path / "m.tflite")


@pytest.mark.parametrize("extension", ["tflite", "onnx"])
def test_trained_weights_are_written_back(extension, mediapipe, tmp_path):
    is_onnx = extension == "onnx"
    path = export(VitWithHeatmaps(), tmp_path / "m.onnx") if is_onnx else mediapipe.face.landmarks.path
    network = TrainableFile(path, [0], file_layout=True)
    original = path.read_bytes()
    image = torch.rand((1, 3, 64, 48) if is_onnx else (1, 192, 192, 3), generator=torch.manual_seed(0))
    assert network.serialize() == original
    before = network(image)[0]
    before.sum().backward()
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.01 * weight.abs() * weight.grad.sign()
        after = network(image)[0]
    content = network.serialize()
    image = image.numpy()
    reference = (
        onnxruntime.InferenceSession(content).run(None, {"image": image}) if is_onnx else run_litert(content, image)
    )
    assert (after - before).abs().max() > 0.02 * before.abs().max()
    assert_outputs_close([after.numpy()], reference[:1], 0.002)
    assert len(content) == len(original) and path.read_bytes() == original
