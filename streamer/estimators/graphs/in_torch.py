"""Runs an ONNX graph as a differentiable torch module."""

from collections.abc import Collection
from typing import Any

import onnx
import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.estimators.graphs.builder import UnsupportedGraph
from streamer.estimators.graphs.operators.table import OPERATORS
from streamer.estimators.graphs.peaks import add_soft_argmax_gradients
from streamer.estimators.graphs.steps import Step, convert_node, convert_tensor

SHAPE_OPERATORS = {"Shape", "Size"}


class TorchGraph(torch.nn.Module):
    """An ONNX graph with its constant subgraphs folded, so that a call reads no tensor value on the host.

    Args:
        model: The graph.
        trainable: The initializers that become parameters. The other constants become buffers.

    Attributes:
        inputs: The names of the input tensors.
        input_shapes: Their shapes, with 1 for a dynamic axis.
        outputs: The names of the tensors that a call returns.
        steps: The operations of a call, in order.

    Raises:
        UnsupportedGraph: If a node has no torch equivalent.
    """

    def __init__(self, model: onnx.ModelProto, trainable: Collection[str] = ()) -> None:
        super().__init__()
        graph = model.graph
        if missing := sorted({node.op_type for node in graph.node} - set(OPERATORS)):
            raise UnsupportedGraph(f"posedrift has no gradient for these operators: {', '.join(missing)}.")
        tensors: dict[str, Any] = {"": None} | {tensor.name: convert_tensor(tensor) for tensor in graph.initializer}
        input_shapes = {value.name: _get_shape(value) for value in graph.input if value.name not in tensors}
        self.inputs = list(input_shapes)
        self.input_shapes = list(input_shapes.values())
        self.outputs = [value.name for value in graph.output]
        self.steps: list[Step] = []
        variable_names = {*self.inputs, *trainable}
        consumed_names = {*self.outputs, *(name for node in graph.node for name in node.input)}
        # Shape operators are folded too, which requires running the whole graph once on zeros.
        needs_trace = any(node.op_type in SHAPE_OPERATORS for node in graph.node)
        if needs_trace:
            tensors |= {name: torch.zeros(shape) for name, shape in input_shapes.items()}
        for node in graph.node:
            is_constant = node.op_type in SHAPE_OPERATORS or variable_names.isdisjoint(node.input)
            try:
                step = convert_node(node, tensors, variable_names, consumed_names)
                if is_constant or needs_trace:
                    step.run(tensors)
            except (NotImplementedError, TypeError, RuntimeError, LookupError, ValueError) as error:
                raise UnsupportedGraph(f"posedrift cannot convert {node.op_type} {node.name!r}: {error}.") from error
            if not is_constant:
                self.steps.append(step)
                variable_names.update(filter(None, step.outputs))
        used_names = dict.fromkeys([*(name for step in self.steps for name in step.inputs), *self.outputs, *trainable])
        scalar_names = {
            name for name in used_names if name and name not in variable_names and tensors[name].numel() == 1
        }
        self.steps = add_soft_argmax_gradients(self.steps, scalar_names, self.outputs)
        self._attribute_names = {
            name: f"constant{index}"
            for index, name in enumerate(used_names)
            if name in trainable or name not in variable_names
        }
        for name, attribute_name in self._attribute_names.items():
            if name in trainable:
                self.register_parameter(attribute_name, torch.nn.Parameter(tensors[name]))
            else:
                self.register_buffer(attribute_name, tensors[name])

    def get_constant(self, name: str) -> Tensor:
        """Return the parameter or buffer that holds the initializer `name`."""
        tensor: Tensor = getattr(self, self._attribute_names[name])
        return tensor

    def get_constants(self) -> dict[str, Tensor]:
        """Return all parameters and buffers, by their names in the graph."""
        return {name: self.get_constant(name) for name in self._attribute_names}

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        tensors = self.get_constants() | dict(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            step.run(tensors)
        return [tensors[name] for name in self.outputs]

    def run_batch(self, *batches: Tensor) -> list[Tensor]:
        """Run a graph with a fixed batch size of 1 on N samples. Each output's leading axis of 1 becomes N."""
        if len(batches[0]) == 1:
            outputs = [output[None] for output in self(*batches)]
        else:
            outputs = torch.vmap(self)(*(batch[:, None] for batch in batches))
        return [output.squeeze(1) if output.ndim > 1 else output for output in outputs]

    @torch.inference_mode()
    def run_on_arrays(self, *inputs: Array) -> list[Array]:
        """Run without gradients on the module's device, with inputs and outputs on the host."""
        device = next(self.buffers()).device
        return [output.cpu().numpy() for output in self(*(torch.from_numpy(array).to(device) for array in inputs))]


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim]
