"""The rewritten graph against the graph as converted."""

import numpy as np
import pytest
import torch

from streamer.estimators.graphs.cpu_optimization import optimize_for_cpu
from streamer.estimators.graphs.from_onnx import read_onnx
from streamer.estimators.graphs.in_torch import TorchGraph
from tests.estimators.graphs.onnx_writer import write_onnx

CONSTANTS = {"zero": 0, "two": 2, "three": 3, "six": 6, "w": np.random.default_rng(0).normal(size=(4, 4, 3, 3))}
DECOMPOSED = "a = Add(c, {}) b = Clip(a, zero, {}) g = Div(b, {}) y = Mul(c, g)"


@pytest.mark.parametrize(
    ("nodes", "expected_kinds"),
    [
        ("g = Sigmoid(c) y = Mul(c, g)", "SiLU"),
        ("g = Sigmoid(c) y = Mul(g, c)", "SiLU"),
        ("g = Sigmoid(c) m = Mul(c, g) y = Add(m, g)", "Sigmoid SiLU Add"),
        ("g = Sigmoid(c) y = Mul(x, g)", "Sigmoid Mul"),
        ("g = HardSigmoid <alpha = 0.16666667> (c) y = Mul(c, g)", "HardSwish"),
        ("g = HardSigmoid <alpha = 0.16666667, beta = 0.4> (c) y = Mul(c, g)", "HardSigmoid Mul"),
        ("g = HardSigmoid(c) y = Mul(c, g)", "HardSigmoid Mul"),
        (DECOMPOSED.format("three", "six", "six"), "HardSwish"),
        (DECOMPOSED.format("two", "six", "six"), "Add Clip Div Mul"),
        (DECOMPOSED.format("three", "two", "six"), "Add Clip Div Mul"),
        (DECOMPOSED.format("three", "six", "two"), "Add Clip Div Mul"),
        (DECOMPOSED.format("x", "six", "six"), "Add Clip Div Mul"),
    ],
)
def test_only_exact_patterns_are_fused_and_results_are_unchanged(tmp_path, nodes, expected_kinds):
    text = f"(float[1, 4, 6, 6] x) => (float[] y) {{ c = Conv <pads = [1, 1, 1, 1]> (x, w) {nodes} }}"
    constants = {name: np.array(value, np.float32) for name, value in CONSTANTS.items()}
    graph = TorchGraph(read_onnx(write_onnx(tmp_path / "model.onnx", text, constants)))
    batch = torch.randn(2, 4, 6, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def compute_output_and_gradient():
        (output,) = graph.run_batch(batch)
        return output, *torch.autograd.grad(output.sum(), batch)

    expected = compute_output_and_gradient()
    optimize_for_cpu(graph)
    assert [step.kind for step in graph.steps] == ["Conv", *expected_kinds.split()]
    assert graph.get_constant("w").is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(compute_output_and_gradient(), expected, atol=1e-4, rtol=1e-4)
