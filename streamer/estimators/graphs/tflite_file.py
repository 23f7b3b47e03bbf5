"""The tensors and operators of a .tflite file's main graph."""

import struct
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tflite

from streamer.arrays import Array
from streamer.estimators.graphs.builder import Shape, UnsupportedGraph
from streamer.estimators.graphs.memory_limit import MemoryLimit

TYPE_NAMES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}
OPTIONS_CLASSES = {
    code: getattr(tflite, name, None) for name, code in vars(tflite.BuiltinOptions).items() if name[0] != "_"
}
OPERATOR_NAMES = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
PARSE_ERRORS = struct.error, ValueError, TypeError, LookupError, AttributeError


class StoredTensor(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    value: Array | None  # of a constant: a view of the file's bytes, unless it is stored sparse or quantised
    quantisation: tuple[float, float] | None  # scale and zero point of a computed tensor


class StoredOperator(NamedTuple):
    kind: str
    inputs: list[int]  # tensor indices; -1 for an omitted optional input
    outputs: list[int]
    options: Any


class TfliteFile:
    """Parses the main subgraph of `content`. `name` identifies the file in error messages."""

    def __init__(self, content: bytes | bytearray, name: str) -> None:
        self._content = content
        self.memory_limit = MemoryLimit.from_file_size(name, len(content))
        if content[4:8] != b"TFL3":
            raise UnsupportedGraph(f"{name} is not a TFLite model.")
        try:
            self._model = tflite.Model.GetRootAs(content)
            graph = self._model.Subgraphs(0)
            check_declared_sizes(content, self.memory_limit)
            self.tensors = [self._parse_tensor(graph.Tensors(index)) for index in range(graph.TensorsLength())]
            self.operators = [self._parse_operator(graph.Operators(index)) for index in range(graph.OperatorsLength())]
            self.inputs = _to_int_list(graph.InputsAsNumpy())
            self.outputs = _to_int_list(graph.OutputsAsNumpy())
        except PARSE_ERRORS as error:
            raise UnsupportedGraph(f"{name} is damaged, or stores weights in an unknown form ({error}).") from error

    def _parse_tensor(self, tensor: Any) -> StoredTensor:
        shape = _to_int_list(tensor.ShapeAsNumpy())
        dtype = np.dtype(TYPE_NAMES[tensor.Type()])
        buffer = self._model.Buffers(tensor.Buffer())
        parameters = tensor.Quantization()
        is_quantised = dtype.kind in "iu" and parameters is not None and parameters.ScaleLength() > 0
        if buffer.Offset() > 1:  # stored after the flatbuffer
            value = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset()).view(dtype)
        elif buffer.DataLength():
            value = buffer.DataAsNumpy().view(dtype)
        else:
            return StoredTensor(
                shape, dtype, None, (parameters.Scale(0), parameters.ZeroPoint(0)) if is_quantised else None
            )
        value = _densify(value, tensor) if tensor.Sparsity() else value.reshape(shape)
        if is_quantised:
            axis = min(parameters.QuantizedDimension(), len(shape) - 1)  # a bias may carry the axis of its weight
            broadcast_shape = [-1 if index == axis else 1 for index in range(len(shape))]
            value = np.asarray(
                (value - parameters.ZeroPointAsNumpy().reshape(broadcast_shape))
                * parameters.ScaleAsNumpy().reshape(broadcast_shape)
            )
        return StoredTensor(shape, dtype, value, None)

    def _parse_operator(self, operator: Any) -> StoredOperator:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        kind = (code.CustomCode() or b"").decode() or OPERATOR_NAMES.get(code.BuiltinCode(), f"#{code.BuiltinCode()}")
        options = None
        if (table := operator.BuiltinOptions()) and (
            options_class := OPTIONS_CLASSES.get(operator.BuiltinOptionsType())
        ):
            options = options_class()
            options.Init(table.Bytes, table.Pos)
        return StoredOperator(
            kind, _to_int_list(operator.InputsAsNumpy()), _to_int_list(operator.OutputsAsNumpy()), options
        )


def check_declared_sizes(content: bytes | bytearray, limit: MemoryLimit) -> None:
    """Raise UserError if a tensor that the main graph declares, as float32, is above `limit`.

    The sparse weights are also checked together, since all are expanded. Parse errors are left to the caller.
    """
    sparse_bytes = 0
    with suppress(*PARSE_ERRORS):
        graph = tflite.Model.GetRootAs(content).Subgraphs(0)
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            byte_count = limit.check_tensor(_to_int_list(tensor.ShapeAsNumpy()), 4, "a tensor")
            sparse_bytes += byte_count if tensor.Sparsity() else 0
    limit.check_bytes(sparse_bytes, "its sparse tensors")


def _to_int_list(vector: Array | int) -> list[int]:
    """Convert a flatbuffer vector to a list. The generated reader returns 0 for an absent vector."""
    return [] if isinstance(vector, int) else list(vector.tolist())


def _densify(values: Array, tensor: Any) -> Array:
    """Expand a weight whose last axis is stored as compressed rows."""
    shape = tensor.ShapeAsNumpy()
    if tensor.Sparsity().BlockMapLength():
        raise ValueError("block-sparse weights are not supported")
    last_axis = tensor.Sparsity().DimMetadata(len(shape) - 1)
    row_starts = _read_index_vector(last_axis.ArraySegments(), last_axis.ArraySegmentsType())
    dense = np.zeros((len(row_starts) - 1, shape[-1]), values.dtype)
    rows = np.repeat(np.arange(len(dense)), np.diff(row_starts))
    dense[rows, _read_index_vector(last_axis.ArrayIndices(), last_axis.ArrayIndicesType())] = values
    return dense.reshape(shape)


def _read_index_vector(table: Any, kind: int) -> Array:
    vector = (tflite.Int32Vector, tflite.Uint16Vector, tflite.Uint8Vector)[kind - 1]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy(), np.int64)
