"""Reads a user's ONNX file into the form that `TorchGraph` takes."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import inliner, version_converter

from streamer.estimators.graphs.builder import UnsupportedGraph, select_required_nodes
from streamer.estimators.graphs.onnx_file import OnnxFile
from streamer.estimators.graphs.tensor_sizes import check_total_size

MIN_OPSET = 13  # Softmax and Resize have other semantics in earlier opsets


def load_onnx(path: Path) -> onnx.ModelProto:
    """Load the file unchanged, including any external weight files."""
    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, OSError, onnx.checker.ValidationError) as error:
        raise UnsupportedGraph(f"{path} is not a complete ONNX model ({error}).") from error


def read_onnx(path: Path, output_indices: Sequence[int] = (), input_shape: Sequence[int] = ()) -> onnx.ModelProto:
    """Load the subgraph that some outputs depend on, with functions inlined and at least `MIN_OPSET`.

    Args:
        path: The .onnx file.
        output_indices: The outputs to keep; all if empty.
        input_shape: Static sizes for the input's axes, which replace dynamic ones.

    Raises:
        UserError: If the file is invalid, or the subgraph's tensors together are above the memory limit.
    """
    memory_limit = OnnxFile(path).memory_limit
    model = load_onnx(path)
    graph = model.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    for value in (tensor for tensor in graph.input if tensor.name not in initializer_names):
        for axis, size in zip(value.type.tensor_type.shape.dim, input_shape, strict=False):
            axis.dim_value = size
    selected_outputs = [graph.output[index] for index in output_indices] or list(graph.output)
    nodes = select_required_nodes(graph.node, [tensor.name for tensor in selected_outputs])
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, selected_outputs, graph.initializer))
    if model.functions:
        model = inliner.inline_local_functions(model)
    check_total_size(model, memory_limit)
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), MIN_OPSET)
    try:
        return version_converter.convert_version(model, MIN_OPSET) if opset < MIN_OPSET else model
    except (RuntimeError, version_converter.ConvertError) as error:
        raise UnsupportedGraph(
            f"{path} has opset {opset}, and ONNX cannot convert it to {MIN_OPSET}: {error}"
        ) from error
