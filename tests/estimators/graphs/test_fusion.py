"""Checks the fused GPU path without a GPU."""

import math
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.graphs.on_cuda import _check_kernels, fuse_graph
from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.mediapipe.gradients import build_graph

triton_kernels = pytest.importorskip("streamer.estimators.graphs.triton_kernels", reason="needs Triton")


def convolve_in_torch(layer, image, residual=None, activation=None):
    """The reference for `triton_kernels.convolve`."""
    if layer.input_shift:
        image = torch.kron(image.contiguous(), torch.tensor([[1.0, 0], [0, 0]]))
    top, left, bottom, right = layer.pads
    weight = layer.weight.permute(2, 0, 1)[:, None] if layer.weight.ndim == 3 else layer.weight.permute(0, 3, 1, 2)
    image = functional.pad(image, (left, right, top, bottom))
    output = functional.conv2d(image, weight, layer.bias, layer.stride, groups=image.shape[1] // weight.shape[1])
    output = (output if residual is None else output + residual).clamp(*layer.limits)
    return output if activation is None else output * ((activation > 0) & (activation < layer.activation_max))


@pytest.mark.parametrize("name", ["pose_landmark_full", "hand_landmark_full", "face_landmark"])
def test_fusion_removes_steps_and_preserves_outputs_and_gradient(name, monkeypatch):
    monkeypatch.setattr(triton_kernels, "convolve", convolve_in_torch)
    graph = TorchGraph(build_graph(fetch(name)[0], (0, 1), 0.8))
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(shape, generator=generator) for shape in graph.input_shapes]
    expected = graph(*inputs)
    step_count = len(graph.steps)
    fuse_graph(graph, "cpu")
    errors = [(actual - each).norm() / each.norm() for actual, each in zip(graph(*inputs), expected, strict=True)]
    assert max(errors[:-1]) < 1e-4
    assert errors[-1] < 0.02
    assert len(graph.steps) < 0.7 * step_count


def check_kernels():
    cases = [  # weight shape, stride, pads, input shift
        ((3, 3, 5), 1, (1, 1, 1, 1), 0),
        ((5, 5, 5), 2, (1, 2, 2, 1), 0),
        ((3, 3, 5), 1, (2, 2, 0, 0), 1),
        ((19, 1, 1, 5), 1, (0, 0, 0, 0), 0),
        ((7, 3, 3, 5), 2, (0, 0, 1, 1), 0),
    ]
    _check_kernels("cpu")
    torch.manual_seed(0)
    for shape, stride, pads, input_shift in cases:
        bias = torch.randn(shape[0] if len(shape) == 4 else shape[2])
        layer = triton_kernels.Convolution(
            torch.randn(shape), bias, stride, pads, input_shift, (-1.0, math.inf), 6.0, "ieee"
        )
        image = torch.randn(2, 5, 4, 6)
        output_shape = convolve_in_torch(layer, image).shape
        for operands in ([], [torch.randn(output_shape), 5 * torch.randn(output_shape)]):
            actual = triton_kernels.convolve(layer, image, *operands)
            torch.testing.assert_close(actual, convolve_in_torch(layer, image, *operands))


def test_the_kernels_match_torch_in_tritons_interpreter():
    """Triton reads `TRITON_INTERPRET` on import, so the check needs its own process."""
    script = f"import runpy; runpy.run_path({__file__!r})['check_kernels']()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
