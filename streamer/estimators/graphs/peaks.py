"""Gives an argmax the gradient of a soft argmax without changing its value."""

from functools import partial

import onnx
import torch
from torch import Tensor

from streamer.estimators.graphs.steps import Step

TEMPERATURE = 0.1  # a fraction of the peak's height above the mean, so logits and probabilities behave alike
RESHAPE_OPS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}
POINTWISE_OPS = {"Add", "Sub", "Mul", "Div", "Mod", "Floor", "Cast", "Less", "Equal", "Not", "And", "Xor", "Where"}
# Operators that may lie between a head's logits and its ArgMax, with the logits as their first input.
PRE_ARGMAX_OPS = {*RESHAPE_OPS, "Transpose", "Sigmoid", "Clip", "Mul", "Div", "QuantizeLinear", "DequantizeLinear"}


def compute_peak_weights(scores: Tensor) -> Tensor:
    """Return a softmax over the last axis of `scores`, with a temperature relative to the peak's height."""
    height = (scores.amax(-1, keepdim=True) - scores.mean(-1, keepdim=True)).detach()
    return (scores / (TEMPERATURE * height + 1e-12)).softmax(-1)


def apply_straight_through(value: Tensor, soft: Tensor) -> Tensor:
    """Return `value` with the gradient of `soft`."""
    return value.detach() + (soft - soft.detach())


def find_argmax_logits(graph: onnx.GraphProto) -> list[str]:
    """Return, for each ArgMax, the name of the layer output that its scores derive from, before any sigmoid."""
    producers = {name: node for node in graph.node for name in node.output}
    logits = []
    for node in (node for node in graph.node if node.op_type == "ArgMax"):
        while (name := node.input[0]) in producers and producers[name].op_type in PRE_ARGMAX_OPS:
            node = producers[name]
        logits.append(name)
    return logits


def add_soft_argmax_gradients(steps: list[Step], scalar_names: set[str], outputs: list[str]) -> list[Step]:
    """Add a gradient through each ArgMax of a graph that decodes its own heatmaps.

    A flat index becomes x and y by integer arithmetic, which has no gradient. The same arithmetic is therefore applied
    to a table of all indices, and the result takes the gradient of that table's mean under `compute_peak_weights`.

    Args:
        steps: The graph's steps, in execution order.
        scalar_names: The constants that have one element.
        outputs: The names of the graph's outputs.

    Returns:
        Steps that compute the same values.
    """
    result: list[Step] = []
    tables: dict[str, tuple[str, str]] = {}  # by tensor that depends only on an argmax: its table and weights

    def append_soft_step(name: str, output_name: str) -> str:
        result.append(Step("SoftPeak", _attach_soft_gradient, [name, *tables[name]], [output_name]))
        return output_name

    for step in steps:
        output = step.outputs[0]
        indices = [name for name in step.inputs if name in tables]
        has_single_argmax = len({tables[name][1] for name in indices}) == 1
        if step.kind == "ArgMax":
            tables[output] = f"{output}:table", f"{output}:weights"
            axis = step.options.get("axis", 0)
            result.append(
                Step("PeakWeights", partial(_compute_table_and_weights, axis), step.inputs, list(tables[output]))
            )
        elif indices and step.kind in RESHAPE_OPS:
            tables[output] = tables[indices[0]]
        elif (
            has_single_argmax
            and step.kind in POINTWISE_OPS
            and scalar_names.issuperset(set(step.inputs) - set(indices))
        ):
            tables[output] = f"{output}:table", tables[indices[0]][1]
            inputs = [tables[name][0] if name in tables else name for name in step.inputs]
            result.append(step._replace(inputs=inputs, outputs=[tables[output][0]]))
        else:
            step = step._replace(
                inputs=[append_soft_step(name, f"{name}:soft") if name in tables else name for name in step.inputs]
            )
        result.append(step)
    for name in tables.keys() & outputs:
        append_soft_step(name, name)
    return result


def _compute_table_and_weights(axis: int, scores: Tensor) -> tuple[Tensor, Tensor]:
    return torch.arange(scores.shape[axis], device=scores.device), compute_peak_weights(
        scores.movedim(axis, -1).float()
    )


def _attach_soft_gradient(value: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    if value.dtype == torch.bool:
        return value
    return apply_straight_through(value, (weights @ table.flatten().float()).reshape(value.shape))
