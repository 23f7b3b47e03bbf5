"""Writes small .tflite files."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


class TfliteWriter:
    def __init__(self, shape, dtype="float32", quantisation=None):
        self.model = schema.ModelT()
        self.graph = schema.SubGraphT()
        self.model.version = 3
        self.model.subgraphs = [self.graph]
        self.model.buffers = [schema.BufferT()]
        self.model.operatorCodes = []
        self.graph.tensors = []
        self.graph.operators = []
        self.graph.inputs = self.graph.outputs = [self.add_tensor(shape, dtype, quantisation)]

    def add_tensor(self, shape, dtype="float32", quantisation=None, value=None):
        """Append a tensor and return its index. `quantisation` is a scale and a zero point."""
        tensor = schema.TensorT()
        tensor.shape = list(shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        tensor.name = "tensor"
        if quantisation:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = [quantisation[0]]
            tensor.quantization.zeroPoint = [quantisation[1]]
        if value is not None:
            tensor.buffer = len(self.model.buffers)
            buffer = schema.BufferT()
            buffer.data = np.frombuffer(value.astype(dtype).tobytes(), np.uint8)
            self.model.buffers.append(buffer)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add(self, kind, inputs, shapes, options=None, dtype="float32", quantisation=None, **option_values):
        """An input is a tensor's index, None for the last output, or a constant. Returns the first output's index."""
        code = schema.OperatorCodeT()
        operator = schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = list(map(self._resolve_input, inputs))
        operator.outputs = self.graph.outputs = [self.add_tensor(shape, dtype, quantisation) for shape in shapes]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            vars(operator.builtinOptions).update(option_values)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0]

    def serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _resolve_input(self, operand):
        if operand is None or isinstance(operand, int):
            return self.graph.outputs[0] if operand is None else operand
        value = np.asarray(operand)
        return self.add_tensor(value.shape, "float32" if value.dtype.kind == "f" else "int32", value=value)
