"""Values and gradients of ONNX operators in torch, against ONNX Runtime."""

import numpy as np
import pytest
import torch

from streamer.estimators.custom.runtimes import OnnxRuntime
from streamer.estimators.graphs.from_onnx import read_onnx
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.runtime.onnx_session import OnnxSession
from tests.estimators.graphs.onnx_writer import write_onnx

pytest.importorskip("onnxruntime")

INPUT_SHAPE = (1, 4, 6, 6)
CONSTANT_SHAPES = {"w": (4, 4, 3, 3), "b": (4,), "v": (6,), "m": (6, 6), "kv": (1, 2, 6, 6), "batched": (6, 1, 4, 6)}
CONV = "y = com.microsoft.FusedConv <pads = [1, 1, 1, 1], activation ="
RANK_3 = "shape = Constant <value_ints = [1, 12, 12]> () r = Reshape(x, shape)"
NODES = [
    f'{CONV} "Relu"> (x, w, b)',
    f'{CONV} "Relu"> (x, w, b, x)',
    f'{CONV} "Tanh"> (x, w)',
    f'{CONV} "Sigmoid"> (x, w, b)',
    f'{CONV} "Clip", activation_params = [-0.5, 1.0]> (x, w, b)',
    f'{CONV} "LeakyRelu", activation_params = [0.3]> (x, w, b)',
    f'{CONV} "HardSigmoid", activation_params = [0.3, 0.4]> (x, w, b)',
    "y = com.microsoft.FusedMatMul <alpha = 0.5, transA = 1> (x, m)",
    "y = com.microsoft.FusedMatMul <transB = 1> (x, x)",
    "t = Transpose <perm = [2, 0, 1, 3]> (x) "
    "y = com.microsoft.FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (t, batched)",
    'f = Flatten <axis = 3> (x) y = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2, '
    "transB = 1> (f, m, v)",
    "y = com.microsoft.QuickGelu(x)",
    "y = com.microsoft.QuickGelu <alpha = 1.0> (x)",
    "y = com.microsoft.BiasGelu(x, v)",
    "y = com.microsoft.FastGelu(x, v)",
    "shape = Constant <value_ints = [4, 6, 6]> () r = Reshape(x, shape) s = Sin(r) "
    'n, "", "", total = com.microsoft.SkipLayerNormalization(r, s, v, v, v) y = Add(n, total)',
    "y = Attention(x, x, x)",
    "y = Attention <scale = 0.7, is_causal = 1> (x, x, x)",
    "y = Attention <softcap = 0.5> (x, kv, kv, m)",
    "zero = Constant <value_float = 0.0> () mask = Greater(m, zero) y = Attention(x, x, x, mask)",
    f"{RANK_3} y = Attention <q_num_heads = 3, kv_num_heads = 3> (r, r, r)",
    # unused outputs
    "y, indices = MaxPool <kernel_shape = [2, 2]> (x)",
    "y, mask = Dropout(x)",
    "y, mean, inverse_deviation = LayerNormalization(x, v, v)",
    "first, y = Split <axis = 1, num_outputs = 2> (x)",
    "k = Constant <value_ints = [2]> () y, indices = TopK(x, k)",
]


def write_nodes(path, nodes):
    generator = np.random.default_rng(0)
    constants = {name: generator.normal(0, 0.4, shape).astype(np.float32) for name, shape in CONSTANT_SHAPES.items()}
    return write_onnx(path, f"(float{list(INPUT_SHAPE)} x) => (float[] y) {{ {nodes} }}", constants)


def assert_matches_onnx_runtime(path, shape, *, step, gradient_tolerance):
    """Compare the first output, and its derivative along the gradient with ONNX Runtime's central difference."""
    generator = np.random.default_rng(1)
    image = generator.normal(size=shape).astype(np.float32)
    session = OnnxSession(path, "cpu")
    batch = torch.from_numpy(image).expand(2, *shape[1:]).clone().requires_grad_()
    output = TorchGraph(read_onnx(path, [0], shape)).run_batch(batch)[0][1]
    expected = session(image)[0]
    np.testing.assert_allclose(output.detach().reshape(expected.shape), expected, atol=1e-3 * expected.std())
    weights = generator.normal(size=expected.shape).astype(np.float32)
    gradient = torch.autograd.grad(output, batch, torch.from_numpy(weights).reshape(output.shape))[0][1:].numpy()
    offset = step * gradient / np.linalg.norm(gradient)
    difference = session(image + offset)[0] - session(image - offset)[0]
    assert (difference * weights).sum() / (2 * step) == pytest.approx(np.linalg.norm(gradient), rel=gradient_tolerance)


@pytest.mark.parametrize("nodes", NODES)
def test_operator_matches_onnx_runtime(tmp_path, nodes):
    path = write_nodes(tmp_path / "model.onnx", nodes)
    assert_matches_onnx_runtime(path, INPUT_SHAPE, step=2e-3, gradient_tolerance=0.01)


def test_consumed_output_without_implementation_is_named(tmp_path):
    path = write_nodes(tmp_path / "model.onnx", "normalised, y = LayerNormalization(x, v, v)")
    with pytest.raises(NotImplementedError, match="output 1 of LayerNormalization, 'y'"):
        TorchGraph(read_onnx(path))(torch.zeros(INPUT_SHAPE))


def test_int32_input_has_values_and_gradients_as_float(tmp_path):
    graph = "(int32[1, 2, 2, 3] x) => (float[] y) { f = Cast <to = 1> (x) y = Mul(f, f) }"
    runtime = OnnxRuntime(write_onnx(tmp_path / "model.onnx", graph), "cpu")
    pixels = np.arange(12, dtype=runtime.inputs[0].dtype).reshape(1, 2, 2, 3)
    image = torch.tensor(pixels, dtype=torch.float32, requires_grad=True)
    (output,) = TorchGraph(runtime.read_graph([0], pixels.shape))(image)
    np.testing.assert_array_equal(output.detach(), runtime(pixels)[0])
    np.testing.assert_array_equal(torch.autograd.grad(output.sum(), image)[0], 2 * pixels)


def test_openseeface_matches_onnx_runtime(clips):
    path = clips.parent / "models" / "openseeface" / "lm_model0_opt.onnx"
    assert_matches_onnx_runtime(path, (1, 3, 224, 224), step=0.01, gradient_tolerance=0.05)


def test_peppa_matches_onnx_runtime(clips):
    """Only the values are compared: the graph's ArgMax gets a soft gradient, which finite differences do not have."""
    path = clips.parent / "models" / "peppa" / "kps_student.onnx"
    image = torch.rand(1, 3, 256, 256, generator=torch.manual_seed(0), requires_grad=True)
    outputs = TorchGraph(read_onnx(path))(image)
    for output, expected in zip(outputs, OnnxSession(path, "cpu")(image.detach().numpy()), strict=True):
        np.testing.assert_allclose(output.detach(), expected, atol=1e-4)
    assert 0 < torch.autograd.grad(outputs[0].sum(), image)[0].norm() < np.inf
