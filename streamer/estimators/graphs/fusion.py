"""Rewrites a graph's steps so that each convolution and the elementwise steps after it become one GPU kernel."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from streamer.estimators.graphs.steps import Step, remove_dead_steps

ACTIVATION_GRADIENT = "ActivationGradient"
MIN_STEP_FUNCTION_SLOPE = 1e5  # a HardSigmoid at least this steep stands for a comparison; see `graphs.backward`


def fuse_steps(
    steps: list[Step], constants: Mapping[str, Tensor], outputs: Collection[str], device: str, precision: str
) -> list[Step]:
    """Return equivalent steps with fewer kernel launches. A step that matches no pattern is kept as it is.

    Args:
        steps: In execution order.
        constants: The graph's constant tensors by name, on the CPU.
        outputs: The names of the graph's outputs.
        device: Where the steps will run.
        precision: `ieee` or `tf32`, for dense convolutions.
    """
    producers = {name: step for step in steps for name in step.outputs}
    steps = remove_dead_steps([_rewrite_activation_gradient(step, producers) for step in steps], outputs)
    consumers = defaultdict(list)
    for step in steps:
        for name in step.inputs:
            consumers[name].append(step)
    sole_consumers = {name: found[0] for name, found in consumers.items() if len(found) == 1 and name not in outputs}
    fused: dict[str, Step] = {}
    for step in reversed(steps):  # of two convolutions that feed one Add, the later one absorbs it
        if _is_fusable_convolution(step, constants):
            epilogue = _claim_epilogue(step, sole_consumers)
            fused_step = _fuse_convolution(step, epilogue, producers, constants, device, precision)
            fused[fused_step.outputs[0]] = fused_step
    # A fused step takes the position of its last member, where all its operands are available.
    return remove_dead_steps([fused.get(step.outputs[0], step) for step in steps], outputs)


def _rewrite_activation_gradient(step: Step, producers: Mapping[str, Step]) -> Step:
    """Replace the backward pass of ReLU or ReLU6, which takes up to ten kernels as written for ONNX Runtime, by one."""

    def match_step_function(name: str, sign: int) -> Step | None:
        producer = producers.get(name)
        if producer and producer.kind == "HardSigmoid":
            return producer if sign * producer.options.get("alpha", 0) >= MIN_STEP_FUNCTION_SLOPE else None
        return None

    lower = match_step_function(step.inputs[1], 1) if step.kind == "Mul" else None
    if lower is None or lower.options.get("beta") != 0:
        return step
    activation = lower.inputs[0]
    limit = math.inf
    product = producers.get(activation)
    upper = match_step_function(product.inputs[1], -1) if product and product.kind == "Mul" else None
    if product and upper and upper.inputs[0] == product.inputs[0]:
        activation = product.inputs[0]
        limit = -upper.options["beta"] / upper.options["alpha"]
    inputs = [step.inputs[0], activation]
    return Step(ACTIVATION_GRADIENT, torch.ops.aten.hardtanh_backward, inputs, step.outputs, (0.0, limit))


def _is_fusable_convolution(step: Step, constants: Mapping[str, Tensor]) -> bool:
    if step.kind != "Conv" or not all(name in constants for name in step.inputs[1:]):
        return False
    weight = constants[step.inputs[1]]
    group_count = step.options.get("group", 1)
    return (
        weight.ndim == 4
        and weight.shape[2] == weight.shape[3]
        and (group_count == 1 or weight.shape[:2] == (group_count, 1))
        and len(set(step.options.get("strides", [1]))) == 1
        and set(step.options.get("dilations", [1])) == {1}
        and "auto_pad" not in step.options
    )


def _claim_epilogue(convolution: Step, sole_consumers: dict[str, Step]) -> dict[str, Step]:
    """Return the steps after `convolution` that its kernel can do, by kind, and remove them from `sole_consumers`."""
    epilogue = {}
    name = convolution.outputs[0]
    for kinds in (("Add",), ("Clip", "Relu"), (ACTIVATION_GRADIENT,)):
        step = sole_consumers.get(name)
        if step and step.kind in kinds and (step.kind == "Add" or step.inputs[0] == name):
            epilogue[step.kind] = step
            for operand in step.inputs:
                sole_consumers.pop(operand, None)
            name = step.outputs[0]
    return epilogue


def _match_zero_insertion(name: str, producers: Mapping[str, Step], constants: Mapping[str, Tensor]) -> str | None:
    """Return the map from which `name` is made by inserting a zero after each row and column, if it is made so."""
    product = producers.get(name)
    if not product or product.kind != "Mul" or product.inputs[1] not in constants:
        return None
    resize = producers.get(product.inputs[0])
    lattice = constants[product.inputs[1]]
    if not resize or resize.kind != "Resize" or resize.options.get("mode") != "nearest" or lattice.ndim != 2:
        return None
    expected = torch.zeros_like(lattice)
    expected[::2, ::2] = 1
    return resize.inputs[0] if [1, 1, 2, 2] in resize.static_arguments and torch.equal(lattice, expected) else None


def _fuse_convolution(
    step: Step,
    epilogue: dict[str, Step],
    producers: Mapping[str, Step],
    constants: Mapping[str, Tensor],
    device: str,
    precision: str,
) -> Step:
    from streamer.estimators.graphs.triton_kernels import Convolution

    weight = constants[step.inputs[1]]
    is_depthwise = step.options.get("group", 1) > 1
    sparse_input = _match_zero_insertion(step.inputs[0], producers, constants) if is_depthwise else None
    inputs = {"image": sparse_input or step.inputs[0]}
    if addition := epilogue.get("Add"):
        inputs["residual"] = next(name for name in addition.inputs if name != step.outputs[0])
    if gradient := epilogue.get(ACTIVATION_GRADIENT):
        inputs["activation"] = gradient.inputs[1]
    lower, upper = 0.0 if "Relu" in epilogue else None, None
    if clip := epilogue.get("Clip"):
        lower, upper, *_ = *clip.static_arguments, None, None
    bias = constants[step.inputs[2]] if len(step.inputs) > 2 else torch.zeros(len(weight))
    weight = weight[:, 0].permute(1, 2, 0) if is_depthwise else weight.permute(0, 2, 3, 1)
    layer = Convolution(
        weight=weight.contiguous().to(device),
        bias=bias.to(device),
        stride=step.options.get("strides", [1])[0],
        pads=tuple(step.options.get("pads", [0] * 4)),
        input_shift=int(sparse_input is not None),
        limits=(-math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)),
        activation_max=gradient.static_arguments[1] if gradient else math.inf,
        precision=precision,
    )
    outputs = [step, *epilogue.values()][-1].outputs
    return Step("FusedConv", partial(_run_convolution, layer, list(inputs)), list(inputs.values()), outputs)


def _run_convolution(layer: Any, operand_names: list[str], *operands: Tensor) -> Tensor:
    from streamer.estimators.graphs.triton_kernels import convolve

    return convolve(layer, **dict(zip(operand_names, operands, strict=True)))
