"""Faster CPU implementations of the layers that dominate the training time of a mobile network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MIN_BFLOAT16_MAP_SIZE = 64  # smaller maps are cheap, and near the outputs, which need float32 precision


class FastCpuKernels(TorchFunctionMode):
    """A context that speeds up channels-last layers with frozen depthwise filters or PReLU slopes."""

    def __init__(self, *, bfloat16: bool) -> None:
        super().__init__()
        self._bfloat16 = bfloat16

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        replacements: dict[Any, Callable[..., Tensor]] = {functional.conv2d: self._conv2d, functional.prelu: _prelu}
        implementation: Callable[..., Any] = replacements.get(func) or func
        return implementation(*args, **kwargs or {})

    def _conv2d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        dtype = torch.bfloat16 if self._bfloat16 and x[0, 0].numel() >= MIN_BFLOAT16_MAP_SIZE else torch.float32
        x = x.to(dtype)
        weight = weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        is_frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
        if is_frozen and groups == len(weight) == x.shape[1] and _to_pair(dilation) == (1, 1):
            filtered: Tensor = _DepthwiseConv.apply(x, weight, bias, _to_pair(stride), _to_pair(padding))
            return filtered
        if weight.shape[2:] == (1, 1):
            dilation = 2  # no effect on a 1x1 filter, but selects oneDNN's kernel, which is twice as fast
        return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)


class _DepthwiseConv(torch.autograd.Function):
    """Computes its backward pass as a forward convolution. oneDNN's strided backward pass is five times slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
        ctx.layer = x.shape, weight, stride, padding
        return functional.conv2d(x, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shape, weight, stride, padding = ctx.layer
        kernel = weight.shape[2:]
        if stride != (1, 1):
            size = [
                side + 2 * pad - kernel_size + 1
                for side, pad, kernel_size in zip(shape[2:], padding, kernel, strict=True)
            ]
            dilated = gradient.new_zeros(shape[0], *size, shape[1]).permute(0, 3, 1, 2)
            dilated[:, :, :: stride[0], :: stride[1]] = gradient
            gradient = dilated
        full_padding = [kernel_size - 1 - pad for kernel_size, pad in zip(kernel, padding, strict=True)]
        return functional.conv2d(gradient, weight.flip(2, 3), None, 1, full_padding, groups=len(weight)), *[None] * 4


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    """Apply PReLU as a product along whole rows of the map, which is vectorised, unlike torch's own."""
    if weight.requires_grad or x.ndim != 4:
        return functional.prelu(x, weight.to(x.dtype))
    rows = x.permute(0, 2, 3, 1).flatten(2)
    slopes = weight.to(x.dtype).expand(x.shape[1]).repeat(x.shape[3])
    gates = torch.gt(rows.detach(), 0, out=torch.empty_like(rows))
    torch.addcmul(slopes, gates, 1 - slopes, out=gates)
    return torch.unflatten(rows * gates, 2, (x.shape[3], -1)).permute(0, 3, 1, 2)


def _to_pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else tuple(value)
