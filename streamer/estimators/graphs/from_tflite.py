"""Converts a TFLite model to an ONNX graph whose convolutions are channels first.

A quantised model is dequantised: its weights become floats, and its tensors are clipped to their range but not rounded.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from onnx import TensorProto

from streamer.arrays import Array
from streamer.estimators.graphs.builder import GraphBuilder, Shape, UnsupportedGraph
from streamer.estimators.graphs.tflite_file import StoredOperator, TfliteFile

Value = str | Array  # a tensor's ONNX name, or its constant value
NHWC_TO_NCHW = [0, 3, 1, 2]
NCHW_TO_NHWC = [0, 2, 3, 1]
FUSED_ACTIVATIONS = {code: name for name, code in vars(tflite.ActivationFunctionType).items() if name.isupper()}
CLIP_RANGES = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}
ONNX_OP_TYPES = {"LOGISTIC": "Sigmoid", "MAXIMUM": "Max", "MINIMUM": "Min", "SELECT": "Where", "SELECT_V2": "Where"}
ONNX_OP_TYPES |= {"GREATER_EQUAL": "GreaterOrEqual", "LESS_EQUAL": "LessOrEqual", "HARD_SWISH": "HardSwish"}
ONNX_OP_TYPES |= {
    kind: kind.title() for kind in ("ADD", "SUB", "MUL", "DIV", "POW", "NEG", "ABS", "EXP", "LOG", "SQRT")
}
ONNX_OP_TYPES |= {
    kind: kind.title() for kind in ("RELU", "ELU", "TANH", "SIN", "COS", "FLOOR", "GREATER", "LESS", "EQUAL")
}
POINTWISE_OPS = {
    *ONNX_OP_TYPES,
    *CLIP_RANGES,
    "LEAKY_RELU",
    "GELU",
    "RSQRT",
    "SQUARE",
    "SQUARED_DIFFERENCE",
    "FLOOR_DIV",
    "FLOOR_MOD",
}
POINTWISE_OPS |= {"PRELU", "CAST", "QUANTIZE", "DEQUANTIZE", "DENSIFY"}
SPATIAL_OPS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
SPATIAL_OPS |= {"RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
AXIS_OPS = {*REDUCTIONS, "CONCATENATION", "PAD", "PADV2", "MIRROR_PAD", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V"}
FILE_LAYOUT_OPS = {
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "SOFTMAX",
    "PACK",
}
FILE_LAYOUT_OPS |= {"UNPACK", "GATHER", "GATHER_ND", "ARG_MAX", "TOPK_V2", "TILE", "BROADCAST_TO", "SHAPE"}
SUPPORTED_OPS = POINTWISE_OPS | SPATIAL_OPS | AXIS_OPS | FILE_LAYOUT_OPS


def read_tflite(
    source: Path | bytes | bytearray, *, native_prelu: bool = False, file_layout: bool = False
) -> GraphBuilder:
    """Convert a TFLite model that has one input.

    Args:
        source: The file's path or content.
        native_prelu: Keep PRELU, which suits torch. Otherwise it becomes convolutions, which ONNX Runtime runs three
            times faster.
        file_layout: Keep a 4D input and 4D outputs channels last, instead of making them channels first.

    Returns:
        A graph with the input `image` and the outputs `output0`, `output1` and so on, each with a batch axis.

    Raises:
        UnsupportedGraph: If the file is corrupt or has an unsupported operator.
    """
    content, name = (source.read_bytes(), str(source)) if isinstance(source, Path) else (source, "The model")
    file = TfliteFile(content, name)
    if unsupported := sorted({operator.kind for operator in file.operators} - SUPPORTED_OPS):
        raise UnsupportedGraph(f"{name} has operators that posedrift cannot convert: {', '.join(unsupported)}.")
    if len(file.inputs) != 1:
        raise UnsupportedGraph(f"{name} takes {len(file.inputs)} inputs, and must take one.")
    try:
        return _Converter(file, native_prelu, file_layout).graph
    except (NotImplementedError, LookupError, ValueError, AttributeError) as error:
        raise UnsupportedGraph(f"posedrift cannot convert {name}: {error}.") from error


class _Converter:
    """Keeps each tensor in the layout of its producer, and transposes it only for a consumer that needs the other."""

    def __init__(self, file: TfliteFile, native_prelu: bool, file_layout: bool) -> None:
        self.tensors = file.tensors
        self.native_prelu = native_prelu
        self.graph = GraphBuilder(file.memory_limit)
        self.add = self.graph.add
        self.values: dict[int, Value] = {
            index: tensor.value for index, tensor in enumerate(self.tensors) if tensor.value is not None
        }
        self.nchw_tensors: set[int] = set()
        self.foldable_pads: dict[str, tuple[str, Shape]] = {}  # spatial PADs, folded into the convolution that follows
        self._convert_input(file.inputs[0], file_layout)
        for operator in file.operators:
            self._convert_operator(operator)
        for output_index, index in enumerate(file.outputs):
            is_nchw = not file_layout and len(self.tensors[index].shape) == 4
            value = self._get_value(index, is_nchw)
            shape = self._get_shape(index, is_nchw)
            if len(shape) < 2 or shape[0] != 1:
                value = self.add("Unsqueeze", value, np.array([0]))
                shape = [1, *shape]
            self.graph.shapes[self.add("Identity", value, name=f"output{output_index}")] = shape[1:]

    def _convert_input(self, index: int, file_layout: bool) -> None:
        is_nchw = not file_layout and len(self.tensors[index].shape) == 4
        self.graph.shapes[name := "image"] = self._get_shape(index, is_nchw)[1:]
        if quantisation := self.tensors[index].quantisation:
            scale, zero_point = np.array(quantisation, float)
            name = self.add("Mul", self.add("Sub", name, np.array(zero_point)), np.array(scale))
        self._store_value(index, name, is_nchw)

    def _get_shape(self, index: int, is_nchw: bool) -> Shape:
        shape = self.tensors[index].shape
        return [shape[axis] for axis in NHWC_TO_NCHW] if is_nchw else shape

    def _get_value(self, index: int, is_nchw: bool = False) -> Value:
        """Return tensor `index` as 4D channels first if `is_nchw`, and otherwise in the file's layout."""
        value = self.values[index]
        shape = self.tensors[index].shape
        if is_nchw == (index in self.nchw_tensors) or not shape:
            return value
        padded = [1] * (4 - len(shape)) + shape
        if not isinstance(value, str):
            return value.reshape(padded).transpose(NHWC_TO_NCHW)
        value = value if padded == shape else self.add("Reshape", value, np.array(padded))
        return self.add("Transpose", value, perm=NHWC_TO_NCHW if is_nchw else NCHW_TO_NHWC)

    def _get_constant(self, index: int) -> Array:
        value = self.values[index]
        if isinstance(value, str):
            raise NotImplementedError("a size, an axis or a filter is computed at run time")
        return value

    def _store_value(self, index: int, value: Value, is_nchw: bool) -> None:
        self.values[index] = value
        if is_nchw:
            self.nchw_tensors.add(index)
        if isinstance(value, str):
            self.graph.shapes[value] = self._get_shape(index, is_nchw)[1:]

    def _convert_operator(self, operator: StoredOperator) -> None:
        kind = operator.kind
        is_4d = all(len(self.tensors[index].shape) == 4 for index in operator.outputs)
        is_nchw = kind in SPATIAL_OPS or (is_4d and not self.nchw_tensors.isdisjoint(operator.inputs))
        is_nchw &= kind not in FILE_LAYOUT_OPS
        for output_index, index in enumerate(operator.outputs):
            if kind in POINTWISE_OPS:
                value = self._convert_pointwise(
                    kind, [self._get_value(input_index, is_nchw) for input_index in operator.inputs], operator, is_nchw
                )
            elif kind in SPATIAL_OPS:
                value = self._convert_spatial(operator)
            elif kind in AXIS_OPS:
                value = self._convert_axis_operator(operator, output_index, is_nchw)
            else:
                value = self._convert_in_file_layout(operator, output_index)
            self._store_value(index, value, is_nchw)
            if (fused := FUSED_ACTIVATIONS[getattr(operator.options, "FusedActivationFunction", int)()]) != "NONE":
                self._store_value(index, self._convert_pointwise(fused, [value], operator, is_nchw), is_nchw)
            if (limits := self._get_quantised_range(index)) and (
                kind in POINTWISE_OPS | SPATIAL_OPS or kind == "FULLY_CONNECTED"
            ):
                self._store_value(index, self._add_clip(self.values[index], limits), is_nchw)

    def _get_quantised_range(self, index: int) -> tuple[float, float] | None:
        """Return the real range of a quantised tensor, or None. Converters omit an activation that it implies."""
        tensor = self.tensors[index]
        if tensor.quantisation is None:
            return None
        (scale, zero_point) = tensor.quantisation
        integer_info = np.iinfo(tensor.dtype)
        return (integer_info.min - zero_point) * scale, (integer_info.max - zero_point) * scale

    def _add_clip(self, x: Value, limits: tuple[float, float]) -> str:
        """Clip `x`, replacing a directly preceding Clip or Relu to save a pass over the tensor."""
        low, high = limits
        last_node = self.graph.nodes[-1] if self.graph.nodes else None
        if isinstance(x, str) and last_node and last_node.output[0] == x and last_node.op_type in ("Clip", "Relu"):
            inner_limits = [float(self.graph.constants[name]) for name in last_node.input[1:]] or [0, np.inf]
            x = last_node.input[0]
            low, high = np.clip(inner_limits, low, high)
        return self.add("Clip", x, np.array(float(low)), np.array(float(high)))

    def _convert_pointwise(self, kind: str, inputs: list[Value], operator: StoredOperator, is_nchw: bool) -> Value:
        add = self.add
        x = inputs[0]
        result = self.tensors[operator.outputs[0]]
        match kind:
            case "QUANTIZE" | "DEQUANTIZE" | "DENSIFY":
                return x
            case "CAST":
                to = {"f": TensorProto.FLOAT, "b": TensorProto.BOOL}.get(result.dtype.kind, TensorProto.INT64)
                return add("Cast", x, to=to)
            case "PRELU" if is_nchw and not self.native_prelu and np.shape(inputs[1]) == (1, result.shape[3], 1, 1):
                slope = np.ravel(inputs[1]).astype(np.float32)
                shape = self._get_shape(operator.outputs[0], is_nchw)[1:]
                self.graph.shapes[rectified := add("Relu", x)] = shape
                return add(
                    "Add",
                    self._add_channel_scale(x, slope, shape),
                    self._add_channel_scale(rectified, 1 - slope, shape),
                )
            case "PRELU":
                return add("PRelu", *inputs)
            case "LEAKY_RELU":
                return add("LeakyRelu", x, alpha=operator.options.Alpha())
            case "GELU":
                if operator.options and operator.options.Approximate():
                    cubic = add("Add", x, add("Mul", add("Pow", x, np.array(3.0)), np.array(0.044715)))
                    gate = add("Tanh", add("Mul", cubic, np.array((2 / np.pi) ** 0.5)))
                else:
                    gate = add("Erf", add("Mul", x, np.array(0.5**0.5)))
                return add("Mul", add("Mul", x, np.array(0.5)), add("Add", gate, np.array(1.0)))
            case "RSQRT":
                return add("Reciprocal", add("Sqrt", x))
            case "SQUARE" | "SQUARED_DIFFERENCE":
                x = add("Sub", *inputs) if inputs[1:] else x
                return add("Mul", x, x)
            case "FLOOR_DIV" | "FLOOR_MOD":
                if result.dtype.kind == "f":
                    quotient = add("Floor", add("Div", *inputs))
                else:
                    quotient = add("Div", add("Sub", x, add("Mod", *inputs)), inputs[1])
                return quotient if kind == "FLOOR_DIV" else add("Sub", x, add("Mul", quotient, inputs[1]))
        return self._add_clip(x, CLIP_RANGES[kind]) if kind in CLIP_RANGES else add(ONNX_OP_TYPES[kind], *inputs)

    def _add_channel_scale(self, x: Value, factors: Array, shape: Shape) -> str:
        window: dict[str, Any] = {"kernel_shape": [1, 1], "strides": [1, 1], "pads": [0] * 4}
        name = self.add("Conv", x, factors.reshape(-1, 1, 1, 1), 0 * factors, group=len(factors), **window)
        self.graph.shapes[name] = shape
        return name

    def _convert_spatial(self, operator: StoredOperator) -> str:
        kind, inputs, outputs, options = operator
        source = inputs[2] if kind == "TRANSPOSE_CONV" else inputs[0]
        x = self._get_value(source, True)
        input_shape = self._get_shape(source, True)[1:]
        output_shape = self._get_shape(outputs[0], True)[1:]
        match kind:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                weight = self._get_constant(inputs[1]).transpose(NHWC_TO_NCHW if kind == "CONV_2D" else [3, 0, 1, 2])
                dilations = [options.DilationHFactor(), options.DilationWFactor()]
                window = _compute_window_attributes(weight.shape[2:], options, input_shape, output_shape, dilations)
                x, folded = self.foldable_pads.get(str(x), (x, [0] * 4))
                window["pads"] = np.add(window["pads"], folded).tolist()
                bias = self._get_bias(inputs[2:], output_shape[0])
                return self.add("Conv", x, weight, bias, group=input_shape[0] // weight.shape[1], **window)
            case "TRANSPOSE_CONV":
                weight = self._get_constant(inputs[1]).transpose(3, 0, 1, 2)
                window = _compute_window_attributes(weight.shape[2:], options, output_shape, input_shape)
                covered_size = (np.array(input_shape[1:]) - 1) * window["strides"] + weight.shape[2:]
                window["output_padding"] = np.maximum(output_shape[1:] - covered_size, 0).tolist()
                return self.add("ConvTranspose", x, weight, self._get_bias(inputs[3:], output_shape[0]), **window)
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                window = _compute_window_attributes(
                    (options.FilterHeight(), options.FilterWidth()), options, input_shape, output_shape
                )
                return self.add("MaxPool" if kind == "MAX_POOL_2D" else "AveragePool", x, **window)
            case "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH":
                return self.add(kind.title().replace("_", ""), x, blocksize=options.BlockSize())
        align_corners = options.AlignCorners()
        half_pixel = options.HalfPixelCenters()
        grid = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
        rounding = "round_prefer_ceil" if align_corners or half_pixel else "floor"
        mode = {"mode": "linear"} if kind == "RESIZE_BILINEAR" else {"mode": "nearest", "nearest_mode": rounding}
        scales = np.array([1, 1, *np.divide(output_shape, input_shape)[1:]])
        size = [scales] if (scales % 1 == 0).all() else ["", np.array([1, *output_shape])]
        return self.add("Resize", x, "", *size, coordinate_transformation_mode=grid, **mode)

    def _get_bias(self, optional_inputs: list[int], channels: int) -> Value:
        return (
            self._get_value(optional_inputs[0]) if optional_inputs and optional_inputs[0] >= 0 else np.zeros(channels)
        )

    def _convert_axis_operator(self, operator: StoredOperator, output_index: int, is_nchw: bool) -> str:
        kind, inputs, outputs, options = operator
        source = inputs[1] if kind == "SPLIT" else inputs[0]
        input_shape = self.tensors[source].shape
        output_shape = self.tensors[outputs[output_index]].shape
        order = (
            NHWC_TO_NCHW if is_nchw else list(range(len(input_shape)))
        )  # for each axis of the converted tensor, the file's axis
        if kind == "CONCATENATION":
            axis = order.index(options.Axis() % len(input_shape))
            return self.add("Concat", *(self._get_value(index, is_nchw) for index in inputs), axis=axis)
        argument = self._get_constant(inputs[{"SPLIT": 0, "SPLIT_V": 2}.get(kind, 1)])
        if kind in REDUCTIONS:
            axes = sorted({int(axis) % len(input_shape) for axis in argument.ravel()})
            if kind == "MEAN" and axes == [1, 2] and source in self.nchw_tensors:
                pooled = self.add("GlobalAveragePool", self._get_value(source, True))
                return pooled if is_nchw else self._add_reshape(pooled, input_shape, output_shape)
            x = self._get_value(source, is_nchw)
            axes = [order.index(axis) for axis in axes]
            keep_dims = len(output_shape) == len(input_shape)
            if kind == "SUM":
                return self.add("ReduceSum", x, np.array(axes), keepdims=int(keep_dims))
            return self.add(REDUCTIONS[kind], x, axes=axes, keepdims=int(keep_dims))
        x = self._get_value(source, is_nchw)
        if "PAD" in kind:
            return self._convert_pad(operator, x, argument[order].T, is_nchw)
        if kind == "STRIDED_SLICE":
            ranges = _compute_strided_ranges(
                input_shape, [self._get_constant(index).tolist() for index in inputs[1:]], options
            )
        elif kind == "SLICE":
            ranges = [
                range(start, start + length) for start, length in zip(argument.tolist(), output_shape, strict=True)
            ]
        else:
            axis = argument.item()
            ranges = [range(length) for length in input_shape]
            start = sum(self.tensors[index].shape[axis] for index in outputs[:output_index])
            ranges[axis] = range(start, start + output_shape[axis])
        changed = [
            (axis, ranges[file_axis])
            for axis, file_axis in enumerate(order)
            if ranges[file_axis] != range(input_shape[file_axis])
        ]
        rows = np.array(
            [(kept.start, kept.stop if kept.stop >= 0 else -(2**31), axis, kept.step) for axis, kept in changed]
        )
        name = self.add("Slice", x, *rows.T) if changed else self.add("Identity", x)
        return (
            name
            if len(output_shape) == len(input_shape)
            else self._add_reshape(name, [len(kept) for kept in ranges], output_shape)
        )

    def _convert_pad(self, operator: StoredOperator, x: Value, pads: Array, is_nchw: bool) -> str:
        if operator.kind == "MIRROR_PAD":
            if operator.options.Mode() != tflite.MirrorPadMode.REFLECT and pads.max() > 1:
                raise NotImplementedError("MIRROR_PAD is symmetric and wider than one")
            mode = "reflect" if operator.options.Mode() == tflite.MirrorPadMode.REFLECT else "edge"
            return self.add("Pad", x, pads.ravel(), mode=mode)
        name = self.add(
            "Pad", x, pads.ravel(), *(self._get_constant(index).reshape(()) for index in operator.inputs[2:])
        )
        if operator.kind == "PAD" and is_nchw and isinstance(x, str) and not pads[:, :2].any():
            self.foldable_pads[name] = x, pads[:, 2:].ravel().tolist()
        return name

    def _convert_in_file_layout(self, operator: StoredOperator, output_index: int) -> Value:
        kind, inputs, outputs, options = operator
        add = self.add
        input_shape = self.tensors[inputs[0]].shape
        output_shape = self.tensors[outputs[output_index]].shape
        is_reshape = kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
        x = self.values[inputs[0]] if is_reshape and input_shape[1:3] == [1, 1] else self._get_value(inputs[0])
        match kind:
            case "SHAPE":
                return np.array(input_shape)
            case "TRANSPOSE":
                return add("Transpose", x, perm=(self._get_constant(inputs[1]) % len(input_shape)).tolist())
            case "FULLY_CONNECTED":
                width, depth = self.tensors[inputs[1]].shape
                rows = x if input_shape[1:] == [depth] else add("Reshape", x, np.array([-1, depth]))
                product = add("Gemm", rows, self._get_value(inputs[1]), self._get_bias(inputs[2:], width), transB=1)
                return product if len(output_shape) == 2 else self._add_reshape(product, input_shape, output_shape)
            case "BATCH_MATMUL":
                factors = [x, self._get_value(inputs[1])]
                for side in np.flatnonzero([options.AdjX(), options.AdjY()]):
                    *leading, row, column = range(len(self.tensors[inputs[side]].shape))
                    factors[side] = add("Transpose", factors[side], perm=[*leading, column, row])
                return add("MatMul", *factors)
            case "SOFTMAX":
                return add("Softmax", x if options.Beta() == 1 else add("Mul", x, np.array(options.Beta())), axis=-1)
            case "PACK":
                parts = [add("Unsqueeze", self._get_value(index), np.array([options.Axis()])) for index in inputs]
                return add("Concat", *parts, axis=options.Axis())
            case "UNPACK":
                return add("Gather", x, np.array(output_index), axis=options.Axis())
            case "GATHER":
                if math.prod(self.tensors[inputs[1]].shape[: options.BatchDims()]) > 1:
                    raise NotImplementedError("GATHER has a batch dimension above 1")
                gathered = add("Gather", x, self._get_value(inputs[1]), axis=options.Axis())
                return self._add_reshape(gathered, input_shape, output_shape) if options.BatchDims() else gathered
            case "GATHER_ND":
                return add("GatherND", x, self._get_value(inputs[1]))
            case "ARG_MAX":
                return add("ArgMax", x, axis=self._get_constant(inputs[1]).item(), keepdims=0)
            case "TOPK_V2":
                return self.graph.add_with_two_outputs("TopK", x, np.array(output_shape[-1:]))[output_index]
            case "TILE":
                return add("Tile", x, np.array(output_shape) // input_shape)
            case "BROADCAST_TO":
                return add("Expand", x, np.array(output_shape))
        return self._add_reshape(x, input_shape, output_shape)

    def _add_reshape(self, x: Value, input_shape: Shape, output_shape: Shape) -> str:
        """Reshape `x`. A leading 1 stays dynamic, so that a convolutional network accepts a batch."""
        return self.add(
            "Reshape",
            x,
            np.array([-1, *output_shape[1:]] if input_shape[:1] == output_shape[:1] == [1] else output_shape, int),
        )


def _compute_window_attributes(
    kernel: tuple[int, ...], options: Any, input_shape: Shape, output_shape: Shape, dilations: Shape | None = None
) -> dict[str, Any]:
    """Return the ONNX attributes of a sliding window that maps `input_shape` to `output_shape`, both (C, H, W)."""
    strides = [options.StrideH(), options.StrideW()]
    span = (np.array(kernel) - 1) * (dilations or 1) + 1
    # SAME puts the odd pixel of padding last; VALID needs no padding.
    padding = np.maximum((np.array(output_shape[1:]) - 1) * strides + span - input_shape[1:], 0)
    pads = np.concatenate([padding // 2, padding - padding // 2]).tolist()
    window = {"kernel_shape": list(kernel), "strides": strides, "pads": pads}
    return window if dilations in (None, [1, 1]) else window | {"dilations": dilations}


def _compute_strided_ranges(shape: Shape, bounds: list[list[int]], options: Any) -> list[range]:
    """Return the indices that STRIDED_SLICE keeps along each axis."""
    slices: list[slice] = []
    for index, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        bit = 1 << index
        if options.EllipsisMask() & bit:
            slices += [slice(None)] * (len(shape) - len(bounds[0]) + 1 + options.NewAxisMask().bit_count())
        elif options.ShrinkAxisMask() & bit:
            slices.append(slice(begin, begin + 1 or None))
        elif not options.NewAxisMask() & bit:
            start = None if options.BeginMask() & bit else begin
            stop = None if options.EndMask() & bit else end
            slices.append(slice(start, stop, stride))
    slices += [slice(None)] * (len(shape) - len(slices))
    return [range(length)[kept] for length, kept in zip(shape, slices, strict=True)]
