"""Converts one ONNX node to a torch function call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from streamer.estimators.graphs.builder import get_attributes
from streamer.estimators.graphs.operators.table import FIRST_PLAIN_INPUT, OPERATORS


class Step(NamedTuple):
    """One node of a graph, as a torch function with its arguments.

    Attributes:
        kind: The operator's name.
        function: Called with the input tensors, then `static_arguments`, then `options` as keywords.
        inputs: The names of the input tensors.
        outputs: The names of the output tensors, with an empty name for one that nothing reads.
        static_arguments: Sizes, axes or limits, as Python numbers.
        options: The node's attributes.
    """

    kind: str
    function: Callable[..., Any]
    inputs: list[str]
    outputs: list[str]
    static_arguments: Sequence[Any] = ()
    options: Mapping[str, Any] = {}

    def run(self, tensors: dict[str, Any]) -> None:
        """Read the inputs from `tensors`, and add the outputs to it."""
        result = self.function(*(tensors[name] for name in self.inputs), *self.static_arguments, **self.options)
        results = dict(enumerate(result if isinstance(result, tuple) else [result]))
        for index, name in enumerate(self.outputs):
            if not name:
                continue
            if results.get(index) is None:
                raise NotImplementedError(f"output {index} of {self.kind}, {name!r}, is not supported")
            tensors[name] = results[index]


def convert_node(
    node: onnx.NodeProto, constants: dict[str, Any], variable_names: set[str], consumed_names: Collection[str]
) -> Step:
    """Return the step that computes `node`.

    Args:
        node: Its operator must be in `OPERATORS`.
        constants: The constant tensors known so far, by name.
        variable_names: The tensors that depend on the graph's inputs or on trainable weights.
        consumed_names: The tensors that are an input of a node or an output of the graph.

    Raises:
        NotImplementedError: If a size, axis or limit is not constant.
    """
    options = {name: _convert_attribute(value) for name, value in get_attributes(node).items()}
    if node.op_type == "Split":
        options["num_outputs"] = len(node.output)
    tensor_count = FIRST_PLAIN_INPUT.get(node.op_type, len(node.input))
    static_names = node.input[tensor_count:]
    if not variable_names.isdisjoint(static_names):
        raise NotImplementedError("its size or limits depend on the input image")
    static_arguments = [constants[name].tolist() if name else None for name in static_names]
    inputs = list(node.input[:tensor_count])
    outputs = [name if index == 0 or name in consumed_names else "" for index, name in enumerate(node.output)]
    return Step(node.op_type, OPERATORS[node.op_type], inputs, outputs, static_arguments, options)


def remove_dead_steps(steps: list[Step], outputs: Collection[str]) -> list[Step]:
    """Return the steps that the tensors `outputs` depend on."""
    required = set(outputs)
    live_steps = []
    for step in reversed(steps):
        if required.intersection(step.outputs):
            required.update(step.inputs)
            live_steps.append(step)
    return live_steps[::-1]


def convert_tensor(tensor: onnx.TensorProto) -> Tensor:
    """Return `tensor` as float32 or int64. Booleans and narrow integers keep their dtype: it defines their range."""
    array = numpy_helper.to_array(tensor)
    if array.dtype in (np.bool_, np.int8, np.uint8, np.int16):
        return torch.from_numpy(array.copy())
    return torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else np.float32))


def _convert_attribute(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return convert_tensor(value)
    return value.decode() if isinstance(value, bytes) else value
