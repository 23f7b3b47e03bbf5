"""Appends a network's backward pass to its graph, in operators that ONNX Runtime has fast kernels for."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx

from streamer.arrays import Array
from streamer.estimators.graphs.builder import GraphBuilder, get_attributes

STEP_SLOPE = 1e6  # makes HardSigmoid a step function, which keeps ONNX Runtime's blocked layout, unlike a comparison


def append_backward_pass(
    graph: GraphBuilder, outputs: list[str], branch_gain: float = 1.0, extra_outputs: Sequence[str] = ()
) -> onnx.ModelProto:
    """Append the backward pass to `graph`, and return one model for the outputs and a vector-Jacobian product.

    Args:
        graph: A forward graph with the input `image`. It is modified.
        outputs: The names of the outputs to differentiate.
        branch_gain: The factor on the gradient through each residual branch. Below 1 the gradient is no longer exact,
            but depends less on the crop and the network (the skip gradient method).
        extra_outputs: The names of outputs that are computed, but not differentiated.

    Returns:
        A model whose inputs are the image and, for each of `outputs`, weights of that output's shape. Its outputs are
        `outputs`, `extra_outputs`, and the gradient of the weighted sum with respect to the image.
    """
    add_inputs = {name for node in graph.nodes if node.op_type == "Add" for name in node.input}
    other_inputs = {node.input[0] for node in graph.nodes if node.op_type != "Add"}
    gradient_terms = {name: [f"{name}_weights"] for name in outputs}
    graph.shapes |= {f"{name}_weights": graph.shapes[name] for name in outputs} | {"gradient": graph.shapes["image"]}

    def sum_gradients(name: str) -> str:
        return reduce(lambda a, b: graph.add("Add", a, b), gradient_terms.pop(name))

    for node in reversed(graph.nodes.copy()):
        if node.output[0] in gradient_terms:
            gradient = sum_gradients(node.output[0])
            if node.op_type == "Conv":
                ends_branch = node.output[0] in add_inputs - other_inputs
                gradient = _differentiate_convolution(graph, node, gradient, branch_gain if ends_branch else 1.0)
            else:
                gradient = _differentiate_node(graph, node, gradient)
            for name in node.input[: 2 if node.op_type == "Add" else 1]:
                gradient_terms.setdefault(name, []).append(gradient)
    graph.add("Identity", sum_gradients("image"), name="gradient")
    return graph.build_model(
        ["image", *(f"{name}_weights" for name in outputs)], [*outputs, *extra_outputs, "gradient"]
    )


def _differentiate_node(graph: GraphBuilder, node: onnx.NodeProto, gradient: str) -> str:
    """Add the nodes that map the gradient of `node`'s output to that of its input, and return the result's name."""
    add = graph.add
    x = node.input[0]
    y = node.output[0]
    match node.op_type:
        case "Add" | "Identity":
            return gradient
        case "Relu":
            return add("Mul", gradient, add("HardSigmoid", y, alpha=STEP_SLOPE, beta=0.0))
        case "Clip":
            below_six = add("Mul", y, add("HardSigmoid", y, alpha=-STEP_SLOPE, beta=6 * STEP_SLOPE))
            return add("Mul", gradient, add("HardSigmoid", below_six, alpha=STEP_SLOPE, beta=0.0))
        case "MaxPool":
            is_maximum = add("Cast", add("Equal", x, _upsample_nearest(graph, y)), to=onnx.TensorProto.FLOAT)
            return add("Mul", _upsample_nearest(graph, gradient), is_maximum)
        case "Resize":  # bilinear, to twice the size
            taps = np.array([0.25, 0.75, 0.75, 0.25])
            channels = graph.shapes[x][0]
            padded = add("Pad", gradient, np.array([0, 0, 1, 1] * 2), mode="edge")
            return add(
                "Conv", padded, np.tile(np.outer(taps, taps), (channels, 1, 1, 1)), group=channels, strides=[2, 2]
            )
        case "Pad":  # of channels
            return add("Slice", gradient, np.array([0]), np.array(graph.shapes[x][:1]), np.array([1]))
        case "Reshape" if len(graph.shapes[y]) == 3:
            return add("Reshape", gradient, np.array([0, *graph.shapes[x]]))
        case "Reshape":
            return add("Reshape", gradient, np.array([0, -1, 1, 1]))
        case "Gemm":
            return add("Gemm", gradient, graph.constants[node.input[1]].T, transB=1)
        case "GlobalAveragePool":
            return add("Mul", gradient, np.full([1, *graph.shapes[x]], 1 / np.prod(graph.shapes[x][1:])))
    raise NotImplementedError(f"the gradient of {node.op_type}")


def _differentiate_convolution(graph: GraphBuilder, node: onnx.NodeProto, gradient: str, gain: float) -> str:
    """Like `_differentiate_node`, for a convolution of stride 1 or 2. The result is scaled by `gain`."""
    options = get_attributes(node)
    weight = gain * graph.constants[node.input[1]]
    group = options["group"]
    leading_pads = np.array(options["pads"][:2])
    input_size = np.array(graph.shapes[node.input[0]][1:])
    output_size = np.array(graph.shapes[node.output[0]][1:])
    weight = weight if group > 1 else weight.transpose(1, 0, 2, 3)

    def add_transposed_convolution(gradient: str, weight: Array, leading_pads: Array, size_deficit: Array) -> str:
        pads = [*(weight.shape[2:] - leading_pads - 1).tolist(), *(size_deficit + leading_pads).tolist()]
        return graph.add("Conv", gradient, weight[:, :, ::-1, ::-1], group=group, pads=pads)

    if options["strides"] == [1, 1] or output_size.max() == 1:
        return add_transposed_convolution(gradient, weight, leading_pads, input_size - output_size)
    if group > 1:  # depthwise with stride 2: insert zeros between the samples
        sample_mask = np.zeros(tuple(2 * output_size))
        sample_mask[::2, ::2] = 1
        return add_transposed_convolution(
            graph.add("Mul", _upsample_nearest(graph, gradient), sample_mask),
            weight,
            leading_pads,
            input_size - 2 * output_size,
        )
    # Zero insertion is too expensive for a dense kernel: compute the 2x2 phases separately, then interleave them.
    weight = np.pad(
        weight, [(0, 0), (0, 0), *zip(leading_pads % 2, (weight.shape[2:] + leading_pads) % 2, strict=True)]
    )
    phases = np.concatenate([weight[:, :, row::2, column::2] for row in (0, 1) for column in (0, 1)])
    return graph.add(
        "DepthToSpace",
        add_transposed_convolution(gradient, phases, (leading_pads + 1) // 2, input_size // 2 - output_size),
        blocksize=2,
    )


def _upsample_nearest(graph: GraphBuilder, x: str) -> str:
    """Add a node that doubles the height and width of the tensor `x`, and return its name."""
    options = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return graph.add("Resize", x, "", np.array([1.0, 1, 2, 2]), **options)
