"""Arithmetic, activations and normalisation."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

FLOAT_TYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE


def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    """Cast `x`. All float types map to float32, and all integer types to int64."""
    return x.float() if to in FLOAT_TYPES else x.bool() if to == TensorProto.BOOL else x.long()


def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() or b.is_floating_point() else "trunc")


def clip(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    if min is None or max is None:
        return x if min is max else x.clamp(min, max)
    return functional.hardtanh(x, min, max)  # has a faster backward pass than clamp


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    is_per_channel = x.ndim > 1 and slope.ndim >= x.ndim - 1 and slope.shape[1 - x.ndim] == slope.numel()
    return functional.prelu(x, slope.flatten()) if is_per_channel else torch.where(x > 0, x, x * slope)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = a.T if transA else a
    b = b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


def create_reduce_operator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the ONNX Reduce operator for a torch `function` that takes `dim` and `keepdim`."""

    def reduce(x: Tensor, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:
            return x
        return function(x, dim=axes or list(range(x.ndim)), keepdim=bool(keepdims))

    return reduce


def reduce_product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in dim:
        x = x.prod(axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5, **training: Any
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int = 0, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Apply GroupNormalization, or without `num_groups` InstanceNormalization, which has one group per channel."""
    return functional.group_norm(x, num_groups or x.shape[1], scale, bias, epsilon)
