"""Quantised operators without rounding: quantised values are floats, so gradients pass through them."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto, helper
from torch import Tensor

from streamer.estimators.graphs.operators.layers import clip, gemm
from streamer.estimators.graphs.operators.spatial import conv


def quantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: int = TensorProto.UINT8,
    saturate: int = 1,
) -> Tensor:
    """Apply QuantizeLinear without rounding. The dtype of `zero_point` determines the clipping range."""
    dtype = (
        getattr(torch, helper.tensor_dtype_to_np_dtype(output_dtype).name) if zero_point is None else zero_point.dtype
    )
    quantised = x / _broadcast_along_axis(scale, axis, x) + (
        0 if zero_point is None else _broadcast_along_axis(zero_point, axis, x)
    )
    return clip(quantised, torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def dequantise(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return _subtract_zero_point(x, zero_point, axis) * _broadcast_along_axis(scale, axis, x)


def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` with scale 1 and zero point 0: the range is that of `x`, so nothing is clipped at any scale."""
    return x, x.new_ones(()), x.new_zeros(())


def integer_conv(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    return conv(_subtract_zero_point(x, x_zero, 1), _subtract_zero_point(w, w_zero, 0), **window)


def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _subtract_zero_point(a, a_zero, -2) @ _subtract_zero_point(b, b_zero, -1)


def qlinear_conv(*inputs: Tensor, **window: Any) -> Tensor:
    bias = inputs[8] * inputs[1] * inputs[4] if inputs[8:] else None
    return quantise(conv(dequantise(*inputs[:3]), dequantise(*inputs[3:6], axis=0), bias, **window), *inputs[6:8])


def qlinear_gemm(*inputs: Any, transB: int = 0, **options: Any) -> Tensor:
    a = dequantise(*inputs[:3])
    b = dequantise(*inputs[3:6], axis=1 - transB)
    bias = inputs[6] * inputs[1] * inputs[4] if inputs[6:] and inputs[6] is not None else None
    y = gemm(a, b, bias, transB=transB, **options)
    return quantise(y, *inputs[7:]) if inputs[7:] else y


def qlinear_concat(scale: Tensor, zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    return quantise(
        torch.cat([dequantise(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)], axis),
        scale,
        zero_point,
    )


def create_qlinear_operator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the QLinear form of `function`, whose operands and result each have a scale and a zero point."""

    def operator(*inputs: Tensor, channels_last: int = 0, opset: int = 0, **options: Any) -> Tensor:
        operands = [dequantise(*inputs[start : start + 3], axis=-1) for start in range(0, len(inputs) - 2, 3)]
        return quantise(function(*operands, **options), *inputs[-2:])

    return operator


def _subtract_zero_point(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    return x.float() if zero_point is None else x.float() - _broadcast_along_axis(zero_point, axis, x)


def _broadcast_along_axis(values: Tensor, axis: int, x: Tensor) -> Tensor:
    """Reshape a scalar, or one value per index of `axis`, to broadcast over `x`."""
    return values.reshape(()) if values.numel() == 1 else values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
