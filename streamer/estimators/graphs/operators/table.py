"""The torch implementation of each supported operator, keyed by its ONNX name."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.nn import functional

from streamer.estimators.graphs.operators import fused, indexing, layers, quantised, spatial

OPS_WITH_TORCH_NAME = "Abs Add Atan Ceil Cos Erf Exp Floor Log MatMul Mul Neg Pow Reciprocal Round Sign Sin Sqrt"
OPS_WITH_TORCH_NAME += " Sub Greater Less Where IsNaN"
REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "ReduceL2": torch.linalg.vector_norm,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceProd": layers.reduce_product,
    "ReduceSum": torch.sum,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{op_type: getattr(torch, op_type.lower()) for op_type in OPS_WITH_TORCH_NAME.split()},
    **{op_type: layers.create_reduce_operator(function) for op_type, function in REDUCTIONS.items()},
    # arithmetic
    "And": torch.logical_and,
    "Cast": layers.cast,
    "CastLike": lambda x, like: x.to(like.dtype),
    "CumSum": lambda x, axis: x.cumsum(axis[0] if isinstance(axis, list) else axis),
    "Div": layers.divide,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Equal": torch.eq,
    "Gemm": layers.gemm,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "Max": lambda *operands: reduce(torch.maximum, operands),
    "Min": lambda *operands: reduce(torch.minimum, operands),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Sum": lambda *operands: reduce(torch.add, operands),
    "Xor": torch.logical_xor,
    # activations and normalisation
    **fused.ACTIVATIONS,
    "Attention": fused.attention,
    "BatchNormalization": layers.batch_norm,
    "Gelu": functional.gelu,
    "GroupNormalization": layers.group_norm,
    "InstanceNormalization": layers.group_norm,
    "LayerNormalization": layers.layer_norm,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Mish": functional.mish,
    "PRelu": layers.prelu,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    # fused by ONNX Runtime
    "BiasGelu": lambda x, bias: functional.gelu(x + bias),
    "FastGelu": lambda x, bias=None: functional.gelu(x if bias is None else x + bias, approximate="tanh"),
    "FusedConv": fused.fused_conv,
    "FusedGemm": fused.fused_gemm,
    "FusedMatMul": fused.fused_matmul,
    "QuickGelu": fused.quick_gelu,
    "SkipLayerNormalization": fused.skip_layer_norm,
    # spatial
    "AveragePool": spatial.average_pool,
    "Conv": spatial.conv,
    "ConvTranspose": spatial.conv_transpose,
    "DepthToSpace": spatial.depth_to_space,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "GridSample": spatial.grid_sample,
    "MaxPool": spatial.max_pool,
    "Pad": spatial.pad,
    "Resize": spatial.resize,
    "SpaceToDepth": spatial.space_to_depth,
    # shapes and indices
    "ArgMax": indexing.arg_max,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda **value: torch.as_tensor(*value.values()),
    "ConstantOfShape": lambda shape, value=0.0: torch.as_tensor(value).reshape(()).expand(shape),
    "Dropout": lambda x, *unused, **unused_attributes: x,
    "Expand": indexing.expand,
    "Flatten": indexing.flatten,
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "Identity": lambda x: x,
    "Range": torch.arange,
    "Reshape": indexing.reshape,
    "ScatterND": indexing.scatter_nd,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice": indexing.slice_tensor,
    "Split": indexing.split,
    "Squeeze": indexing.squeeze,
    "Tile": torch.tile,
    "TopK": indexing.top_k,
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Unsqueeze": indexing.unsqueeze,
    # quantised
    "ConvInteger": quantised.integer_conv,
    "DequantizeLinear": quantised.dequantise,
    "DynamicQuantizeLinear": quantised.quantise_dynamically,
    "MatMulInteger": quantised.integer_matmul,
    "QGemm": quantised.qlinear_gemm,
    "QLinearConcat": quantised.qlinear_concat,
    "QLinearConv": quantised.qlinear_conv,
    "QuantizeLinear": quantised.quantise,
}
for _op_type in ("Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul", "Sigmoid", "Softmax"):
    OPERATORS[f"QLinear{_op_type}"] = quantised.create_qlinear_operator(OPERATORS[_op_type])

# From this input index on, an operator takes sizes, axes or limits. They are Python numbers, to avoid a device sync.
FIRST_PLAIN_INPUT = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(REDUCTIONS, 1)
FIRST_PLAIN_INPUT |= dict.fromkeys(("Clip", "CumSum", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split"), 1)
FIRST_PLAIN_INPUT |= dict.fromkeys(("Squeeze", "Tile", "TopK", "Unsqueeze"), 1)
