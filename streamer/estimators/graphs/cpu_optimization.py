"""Rewrites a converted graph so that autograd on a CPU makes fewer passes over its feature maps and weights."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.graphs.steps import Step, remove_dead_steps

CONVOLUTION_KINDS = ("Conv", "FusedConv")


def optimize_for_cpu(graph: TorchGraph) -> None:
    """Modify `graph` in place. Its outputs and gradients stay the same, to float rounding.

    Each SiLU and hard swish that an exporter has decomposed becomes one step. Convolution weights become channels last,
    like the feature maps; otherwise torch copies them into that layout in each forward and backward pass.
    """
    constants = graph.get_constants()
    producers = {name: step for step in graph.steps for name in step.outputs}
    graph.steps = remove_dead_steps(
        [_fuse_gated_activation(step, producers, constants) for step in graph.steps], graph.outputs
    )
    for step in graph.steps:
        weight = constants.get(step.inputs[1]) if step.kind in CONVOLUTION_KINDS else None
        if weight is not None and weight.ndim == 4:
            weight.data = weight.contiguous(memory_format=torch.channels_last)


def _fuse_gated_activation(step: Step, producers: Mapping[str, Step], constants: Mapping[str, Tensor]) -> Step:
    """Return one step for `x * sigmoid(x)` or `x * hardsigmoid(x)`, and any other `step` unchanged."""
    for x, gate_name in (step.inputs, step.inputs[::-1]) if step.kind == "Mul" else ():
        gate = producers.get(gate_name)
        if gate and (gate.kind, gate.inputs) == ("Sigmoid", [x]):
            return Step("SiLU", functional.silu, [x], step.outputs)
        if gate and _find_hard_sigmoid_input(gate, producers, constants) == x:
            return Step("HardSwish", functional.hardswish, [x], step.outputs)
    return step


def _find_hard_sigmoid_input(step: Step, producers: Mapping[str, Step], constants: Mapping[str, Tensor]) -> str | None:
    """Return the name of `x` if `step` computes `clip(x + 3, 0, 6) / 6`, and otherwise None."""

    def has_scalar_operand(candidate: Step, kind: str, value: float) -> bool:
        constant = constants.get(candidate.inputs[1]) if candidate.kind == kind else None
        return constant is not None and constant.is_floating_point() and constant.tolist() in (value, [value])

    if step.kind == "HardSigmoid":
        has_swish_slope = math.isclose(step.options.get("alpha", 0.2), 1 / 6, rel_tol=1e-6)
        return step.inputs[0] if has_swish_slope and step.options.get("beta", 0.5) == 0.5 else None
    clip = producers.get(step.inputs[0]) if has_scalar_operand(step, "Div", 6) else None
    add = producers.get(clip.inputs[0]) if clip and (clip.kind, clip.static_arguments) == ("Clip", [0, 6]) else None
    return add.inputs[0] if add and has_scalar_operand(add, "Add", 3) else None
