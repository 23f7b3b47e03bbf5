"""Infers the size of each tensor of an ONNX graph, without allocating any but the smallest."""

import math
from contextlib import suppress

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from streamer.estimators.graphs.memory_limit import MemoryLimit

MAX_FOLDED_ELEMENTS = 64  # enough for a shape, pads or scales
# The operators with which exporters compute sizes.
SIZE_OPERATORS = {"Abs", "Add", "Cast", "CastLike", "Ceil", "Concat", "ConstantOfShape", "Div", "Equal", "Expand"}
SIZE_OPERATORS |= {"Floor", "Gather", "Identity", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "Range", "ReduceProd"}
SIZE_OPERATORS |= {"Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"}
# For an operator of ONNX Runtime's, the standard operator whose output has the same shape.
STANDARD_OPERATORS = {"FusedConv": "Conv", "FusedGemm": "Gemm", "BiasGelu": "Add"}
STANDARD_OPERATORS |= dict.fromkeys(("FastGelu", "Gelu", "QuickGelu", "SkipLayerNormalization"), "Identity")


def check_tensor_sizes(model: onnx.ModelProto, limit: MemoryLimit) -> int:
    """Check each input and computed tensor of the main graph against `limit`.

    A dynamic input axis counts as 1. The shapes that the file declares for other tensors are ignored. A tensor whose
    shape cannot be inferred, as when it depends on pixel values, is skipped: the runtime's allocator limits it.

    Returns:
        The total bytes of the inferred tensors.

    Raises:
        UserError: If one tensor is above the limit.
    """
    inference = _ShapeInference(model)
    total_bytes = 0
    for value in model.graph.input:
        if value.name not in inference.types:
            tensor_type = value.type.tensor_type
            shape = [max(axis.dim_value, 1) for axis in tensor_type.shape.dim]
            inference.types[value.name] = helper.make_tensor_type_proto(tensor_type.elem_type, shape)
            total_bytes += _check_type(inference.types[value.name], limit, "an input")
    for node in model.graph.node:
        for output_type in inference.infer_node(node):
            total_bytes += _check_type(output_type, limit, f"the {node.op_type} output")
    return total_bytes


def check_total_size(model: onnx.ModelProto, limit: MemoryLimit) -> None:
    """Check the sum of all tensors against `limit`, since a `TorchGraph` holds them all during a call."""
    limit.check_bytes(check_tensor_sizes(model, limit), "all its tensors together")


class _ShapeInference:
    """ONNX's shape inference, interleaved with constant folding so that it follows computed sizes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.types: dict[str, onnx.TypeProto] = {}  # only static shapes
        self._values: dict[str, TensorProto] = {}
        self._opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
        for tensor in model.graph.initializer:
            self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            if math.prod(tensor.dims) <= MAX_FOLDED_ELEMENTS and not tensor.external_data:
                self._values[tensor.name] = tensor

    def infer_node(self, node: onnx.NodeProto) -> list[onnx.TypeProto]:
        """Record and return the types of the outputs whose shapes are static."""
        static_types = {}
        with suppress(Exception):  # ONNX's errors share no base class; the runtime reports an invalid node
            static_types = {name: type_ for name, type_ in self._infer_types(node).items() if _is_static(type_)}
            self.types |= static_types
            if all(math.prod(_get_shape(static_types[name])) <= MAX_FOLDED_ELEMENTS for name in node.output):
                self._fold_node(node)
        return list(static_types.values())

    def _infer_types(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        schema = onnx.defs.get_schema(STANDARD_OPERATORS[node.op_type] if node.domain else node.op_type, self._opset)
        if node.domain:
            attributes = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
            node = helper.make_node(schema.name, node.input[: schema.max_input], node.output[:1])
            node.attribute.extend(attributes)
        input_types = {name: self.types[name] for name in node.input if name}
        return onnx.shape_inference.infer_node_outputs(
            schema, node, input_types, self._values, opset_imports=[helper.make_opsetid("", self._opset)]
        )

    def _fold_node(self, node: onnx.NodeProto) -> None:
        if node.op_type in ("Shape", "Size"):
            inputs = {node.input[0]: np.broadcast_to(np.False_, _get_shape(self.types[node.input[0]]))}
        elif node.op_type in SIZE_OPERATORS or node.op_type == "Constant":
            inputs = {name: numpy_helper.to_array(self._values[name]) for name in node.input if name}
        else:
            return
        from onnx.reference import ReferenceEvaluator  # imported on first use: it takes half a second

        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "node", [onnx.ValueInfoProto(name=name) for name in inputs], outputs)
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, inputs)
        for name, result in zip(node.output, results, strict=True):
            self._values[name] = numpy_helper.from_array(np.asarray(result), name)


def _get_shape(type_: onnx.TypeProto) -> list[int]:
    return [axis.dim_value if axis.HasField("dim_value") else -1 for axis in type_.tensor_type.shape.dim]


def _is_static(type_: onnx.TypeProto) -> bool:
    return type_.tensor_type.HasField("shape") and min(_get_shape(type_), default=0) >= 0


def _check_type(type_: onnx.TypeProto, limit: MemoryLimit, role: str) -> int:
    """Return the tensor's bytes, at no less than 4 per element: torch computes narrower types as float32."""
    is_wide = type_.tensor_type.elem_type in (TensorProto.INT64, TensorProto.UINT64, TensorProto.DOUBLE)
    return limit.check_tensor(_get_shape(type_), 8 if is_wide else 4, role)
