"""Assembles an ONNX graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.estimators.graphs.memory_limit import MemoryLimit
from streamer.estimators.graphs.tensor_sizes import check_total_size

Shape = list[int]


class UnsupportedGraph(UserError):
    """A model that cannot be converted, although its own runtime may run it."""


class GraphBuilder:
    """Collects nodes, constants and tensor shapes. `build_model` refuses a graph above `memory_limit`."""

    def __init__(self, memory_limit: MemoryLimit | None = None) -> None:
        self.memory_limit = memory_limit
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.source_arrays: dict[str, Array] = {}  # each constant as passed, possibly a view of a file's bytes
        self.shapes: dict[str, Shape] = {}  # by tensor name, where recorded; without the batch axis

    def add(self, op_type: str, *inputs: str | Array, name: str | None = None, **attributes: Any) -> str:
        """Append a node and return its output's name. Arrays become constants."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def add_with_two_outputs(self, op_type: str, *inputs: str | Array) -> list[str]:
        """Append a node, as `add` does, and return the names of its two outputs."""
        name = self.add(op_type, *inputs)
        self.nodes[-1].output.append(f"{name}:1")
        return list(self.nodes[-1].output)

    def build_model(self, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
        """Return the model from the named `inputs` to the named `outputs`, without unused nodes.

        The batch size is 1: ONNX Runtime keeps its blocked layout through a product only if the shapes are static.
        """
        nodes = select_required_nodes(self.nodes, outputs)
        required_names = {name for node in nodes for name in node.input}
        constants = [
            numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in required_names
        ]
        value_infos = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, *self.shapes[name]]) for name in names]
            for names in (inputs, outputs)
        ]
        graph = helper.make_graph(nodes, "network", value_infos[0], value_infos[1], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        check_total_size(model, self.memory_limit or MemoryLimit.from_file_size("The model", 0))
        return model

    def _add_constant(self, array: Array) -> str:
        name = f"c{len(self.constants)}"
        self.source_arrays[name] = array
        self.constants[name] = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64), order="C")
        return name


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the attributes of `node` by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def select_required_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the nodes that the tensors named in `outputs` depend on, in their original order."""
    required_names = set(outputs)
    required_nodes = []
    for node in reversed(nodes):
        if required_names.intersection(node.output):
            required_names.update(filter(None, node.input))
            required_nodes.append(node)
    return required_nodes[::-1]
