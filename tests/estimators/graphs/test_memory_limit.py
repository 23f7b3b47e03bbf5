"""Small model files that describe huge tensors are refused before a runtime allocates them."""

import sys

import numpy as np
import onnx
import psutil
import pytest

from streamer.errors import UserError
from streamer.estimators.custom.runtimes import LiteRt, OnnxRuntime
from streamer.estimators.graphs.from_onnx import read_onnx
from streamer.estimators.graphs.from_tflite import read_tflite
from streamer.estimators.graphs.memory_limit import LIMIT_VARIABLE, MIB
from streamer.estimators.graphs.onnx_file import OnnxFile
from tests.estimators.graphs.onnx_writer import write_onnx
from tests.estimators.graphs.tflite_writer import TfliteWriter

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")

SIDE = 50_000
LIMIT_MESSAGE = f"memory limit of 2048 MiB.*{LIMIT_VARIABLE}"
IMAGE = np.ones((1, 3, 1, 1), np.float32)
CONSTANTS = {
    "size": np.array([1, 1, SIDE, SIDE]),
    "row_size": np.array([1, 1, 1, SIDE]),
    "pads": np.array([0, 0, 0, 0, 0, 0, SIDE, SIDE]),
    "scales": np.float32([1, 1, SIDE, SIDE]),
    "one": np.array(1),
    "count": np.array(SIDE**2),
    "kernel": np.ones((3, 3, 1, 1), np.float32),
}
ROW = "row = Expand(x, row_size) column = Transpose <perm = [0, 1, 3, 2]> (row)"
STATIC_NODES = [
    "huge = Expand(x, size)",
    "huge = Tile(x, size)",
    "huge = ConstantOfShape(size)",
    "huge = Range(one, count, one)",
    'huge = Resize(x, "", scales)',
    'huge = Resize(x, "", "", size)',
    "huge = Pad(x, pads)",
    f"{ROW} huge = Add(row, column)",
    f"{ROW} huge = MatMul(column, row)",
    f"huge = Conv <pads = [0, 0, {SIDE}, {SIDE}]> (x, kernel)",
    "s = Shape(x) computed = Max(s, size) huge = Tile(x, computed)",
    'c = com.microsoft.FusedConv <activation = "Relu"> (x, kernel) huge = Tile(c, size)',
]
PIXEL_SIZE = "peak = ReduceMax <keepdims = 0> (x) factor = Cast <to = 7> (peak) computed = Mul(size, factor)"
OPAQUE_SIZE = "rectified = Relu(scales) computed = Cast <to = 7> (rectified)"  # constant, but only the runtime folds it
RUN_TIME_NODES = [
    f"{PIXEL_SIZE} huge = Expand(x, computed)",
    f"{PIXEL_SIZE} huge = ConstantOfShape(computed)",
    f"{OPAQUE_SIZE} huge = ConstantOfShape(computed)",
    f"{OPAQUE_SIZE} five = Constant <value_int = 5> () fifth = Div(computed, five) repeats = Max(fifth, one) "
    "huge = Tile(kernel, repeats)",  # 3.6 GB: above 4 GiB, ONNX Runtime's own limit for Tile applies
    f'{OPAQUE_SIZE} huge = Resize(kernel, "", "", computed)',
    "peak = ReduceMax <keepdims = 0> (x) condition = Cast <to = 9> (peak) huge = If(condition) "
    "<then_branch = a () => (float[] t) { t = Tile(x, size) }, else_branch = b () => (float[] e) { e = Relu(x) }>",
]


@pytest.fixture(autouse=True)
def memory_cap(monkeypatch):
    """Let the process grow by 1 GiB, so that an attempted allocation fails with another error than the expected one."""
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)
    process = psutil.Process()
    limits = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 1024 * MIB, limits[1]))
    yield
    process.rlimit(psutil.RLIMIT_DATA, limits)


def write_model(directory, nodes, input_shape="1, 3, 1, 1"):
    graph = f"(float[{input_shape}] x) => (float[] y) {{ {nodes} f = Cast <to = 1> (huge) y = ReduceSum(f) }}"
    return write_onnx(directory / "model.onnx", graph, CONSTANTS)


@pytest.mark.parametrize("nodes", STATIC_NODES)
def test_huge_onnx_tensor_is_refused_at_load_time(tmp_path, nodes):
    with pytest.raises(UserError, match=f"output of shape .*{LIMIT_MESSAGE}"):
        OnnxRuntime(write_model(tmp_path, nodes), "cpu")


@pytest.mark.parametrize("nodes", RUN_TIME_NODES)
def test_huge_onnx_tensor_of_unknown_size_is_refused_by_the_allocator(tmp_path, nodes):
    runtime = OnnxRuntime(write_model(tmp_path, nodes), "cpu")
    with pytest.raises(UserError, match=LIMIT_MESSAGE):
        runtime(IMAGE)


def test_huge_onnx_input_is_refused(tmp_path):
    with pytest.raises(UserError, match=f"an input of shape .*{LIMIT_MESSAGE}"):
        OnnxRuntime(write_model(tmp_path, "huge = Relu(x)", f"N, 3, {SIDE}, {SIDE}"), "cpu")


def test_huge_sparse_initializer_is_refused(tmp_path):
    path = write_model(tmp_path, "huge = Add(x, sparse)")
    model = onnx.load(path)
    values = onnx.numpy_helper.from_array(np.float32([1]), "sparse")
    indices = onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [SIDE, SIDE]))
    onnx.save(model, path)
    with pytest.raises(UserError, match=f"sparse tensor.*{LIMIT_MESSAGE}"):
        OnnxRuntime(path, "cpu")


def test_sum_of_tensors_is_limited_for_torch_and_limit_is_configurable(tmp_path, monkeypatch):
    path = write_model(tmp_path, "a = Relu(x) b = Sin(a) huge = Cos(b)", "1, 3, H, W")
    shape = (1, 3, 8000, 8000)
    with pytest.raises(UserError, match=f"all its tensors together.*{LIMIT_MESSAGE}"):
        read_onnx(path, input_shape=shape)
    monkeypatch.setenv(LIMIT_VARIABLE, "4000")
    assert len(read_onnx(path, input_shape=shape).graph.node) == 5
    monkeypatch.setenv(LIMIT_VARIABLE, "4 GB")
    with pytest.raises(UserError, match=f"{LIMIT_VARIABLE} must be an integer"):
        read_onnx(path)


def test_each_onnx_session_keeps_its_own_limit(tmp_path, monkeypatch):
    path = write_model(tmp_path, "huge = Sin(x)", "1, 3, H, W")
    default_runtime = OnnxRuntime(path, "cpu")
    monkeypatch.setenv(LIMIT_VARIABLE, "1")
    limited_runtime = OnnxRuntime(path, "cpu")
    image = np.zeros((1, 3, 512, 512), np.float32)
    assert default_runtime(image)[0].item() == 0
    with pytest.raises(UserError, match="memory limit of 1 MiB"):
        limited_runtime(image)


def write_tflite(case):
    """Return a model with a huge tensor. Only the cases `input` and `declared` declare its true shape."""
    small_shape = (1, 1, 1, 1)
    huge_shape = (1, 30_000, 30_000, 1)
    writer = TfliteWriter(huge_shape if case == "input" else small_shape)
    match case:
        case "declared":
            writer.add("TILE", [None, huge_shape], [huge_shape])
        case "pad":
            writer.add("PAD", [None, [[0, 0], [0, 30_000], [0, 30_000], [0, 0]]], [small_shape])
        case "broadcast":
            row = writer.add("TILE", [0, [1, 1, 30_000, 1]], [(1, 1, 30_000, 1)])
            column = writer.add("TILE", [0, [1, 30_000, 1, 1]], [(1, 30_000, 1, 1)])
            writer.add("ADD", [row, column], [small_shape])
        case "computed":
            writer.add("SHAPE", [0], [(4,)], "Shape", "int32", outType=2)
            size = writer.add("MAXIMUM", [None, huge_shape], [(4,)], dtype="int32")
            writer.add("FILL", [size, np.array(1.0)], [small_shape])
    writer.add("NEG", [None], [small_shape])
    return writer.serialize()


@pytest.mark.parametrize("case", ["input", "declared", "pad", "broadcast", "computed"])
def test_huge_tflite_tensor_is_refused(tmp_path, case):
    path = tmp_path / "model.tflite"
    path.write_bytes(write_tflite(case))
    with pytest.raises(UserError, match=LIMIT_MESSAGE):
        LiteRt(path, "cpu")
    if case != "computed":  # the converter has no FILL
        with pytest.raises(UserError, match=LIMIT_MESSAGE):
            read_tflite(path).build_model(["image"], ["output0"])


def test_tflite_dry_run_applies_the_configured_limit(tmp_path, monkeypatch):
    writer = TfliteWriter((1, 1, 1, 1))
    writer.add("PAD", [None, [[0, 0], [0, 3000], [0, 3000], [0, 0]]], [(1, 1, 1, 1)])
    path = tmp_path / "model.tflite"
    path.write_bytes(writer.serialize())
    assert LiteRt(path, "cpu")(IMAGE[:, :1])[0].shape == (1, 3001, 3001, 1)
    monkeypatch.setenv(LIMIT_VARIABLE, "20")
    with pytest.raises(UserError, match="memory limit of 20 MiB"):
        LiteRt(path, "cpu")


def test_real_onnx_models_are_within_the_limit(clips):
    paths = sorted((clips.parent / "models").glob("*/*.onnx"))
    assert paths and all(OnnxFile(path).node_count > 100 for path in paths)
