"""Runs a built-in network's ONNX graph on a GPU, without autograd."""

import math
import threading
import warnings
from functools import cache
from importlib.util import find_spec

import numpy as np
import onnx
import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.estimators.graphs.fusion import fuse_steps
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.runtime.cuda import announce_compilation, capture_cuda_graph, exclude_capture


def build_fused_graph(model: onnx.ModelProto, device: str, *, allow_tf32: bool = False) -> TorchGraph:
    """Return `model` as a module for inference, with fused convolutions if Triton works on `device`.

    Args:
        model: The graph. The result is not differentiable and cannot be moved to another device.
        device: `cpu`, `cuda`, or `meta` to count the operations that a GPU would run.
        allow_tf32: Whether matrix products may round their operands to a 10-bit significand.
    """
    with exclude_capture():
        graph = TorchGraph(model)
        if (device == "cuda" and is_triton_usable()) or (device == "meta" and find_spec("triton")):
            fuse_graph(graph, device, allow_tf32=allow_tf32)
        return graph.to(device)


def fuse_graph(graph: TorchGraph, device: str, *, allow_tf32: bool = False) -> None:
    """Replace the steps of `graph`, which is still on the CPU, with fused steps for `device`."""
    graph.steps = fuse_steps(
        graph.steps, graph.get_constants(), graph.outputs, device, "tf32" if allow_tf32 else "ieee"
    )


@cache
def is_triton_usable() -> bool:
    """Return whether the Triton kernels compile and match torch here, and warn if not. They need a C compiler."""
    announce_compilation()
    try:
        _check_kernels("cuda")
    except Exception as error:  # Triton, its C compiler and the driver each raise their own types
        warnings.warn(f"Triton is unusable, so the networks run unfused and slower: {error!r}", stacklevel=2)
        return False
    return True


def _check_kernels(device: str) -> None:
    """Raise AssertionError unless a depthwise and a dense layer on `device` match torch on the CPU."""
    from streamer.estimators.graphs.triton_kernels import Convolution, convolve

    generator = torch.Generator().manual_seed(0)
    image = torch.rand(1, 16, 5, 6, generator=generator)
    bias = torch.zeros(16, device=device)
    for group_count in (16, 1):
        weight = torch.rand(16, 16 // group_count, 3, 3, generator=generator)
        expected = torch.conv2d(image, weight, padding=1, groups=group_count)
        weight = weight[:, 0].permute(1, 2, 0) if group_count > 1 else weight.permute(0, 2, 3, 1)
        layer = Convolution(weight.contiguous().to(device), bias, 1, (1,) * 4, 0, (0.0, math.inf), math.inf, "ieee")
        torch.testing.assert_close(convolve(layer, image.to(device)).cpu(), expected, rtol=1e-4, atol=1e-4)


class CudaGraphSession:
    """Runs a graph in float32 as one CUDA graph. It is called like an `OnnxSession`, from any thread."""

    device = "cuda"

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = build_fused_graph(model, self.device)
        self._replay = capture_cuda_graph(self._run_graph, self.device)
        self._lock = threading.Lock()  # the graph's buffers hold one call at a time
        # Capture now, or the frame on which a hand first appears would wait for it.
        self(*(np.zeros(shape, np.float32) for shape in self._graph.input_shapes))

    def __call__(self, *inputs: Array) -> list[Array]:
        with self._lock, exclude_capture():
            packed, shapes = self._replay(*inputs)
            values = torch.empty(len(packed), pin_memory=True).copy_(packed).numpy()
        boundaries = np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int)
        return [part.reshape(shape) for part, shape in zip(np.split(values, boundaries), shapes, strict=True)]

    @torch.no_grad()
    def _run_graph(self, *inputs: Tensor) -> tuple[Tensor, list[tuple[int, ...]]]:
        """Return all outputs as one flat tensor, which needs one transfer, and their shapes."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # for the convolutions that were not fused
            outputs = self._graph(*inputs)
        return torch.cat([output.flatten() for output in outputs]), [tuple(output.shape) for output in outputs]
