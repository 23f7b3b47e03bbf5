"""The fused operators that ONNX Runtime's optimiser writes into a file (domain com.microsoft), and Attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from streamer.estimators.graphs.operators import layers, spatial

# Each takes its ONNX attributes by position, in the order of a fused node's `activation_params`.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Clip": layers.clip,
    "Elu": functional.elu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: torch.clamp(x * alpha + beta, 0, 1),
    "HardSwish": lambda x, *unused: functional.hardswish(x),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Tanh": torch.tanh,
}


def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    """Apply a convolution, add `residual`, then apply `activation`."""
    y = spatial.conv(x, weight, bias, **window)
    return _apply_activation(y if residual is None else y + residual, activation, activation_params)


def fused_gemm(
    *operands: Tensor,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **options: Any,
) -> Tensor:
    parameters = [value for value in (activation_alpha, activation_beta) if value is not None]
    return _apply_activation(layers.gemm(*operands, **options), activation, parameters)


def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return alpha * (_transpose_operand(a, transBatchA, transA) @ _transpose_operand(b, transBatchB, transB))


def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * torch.sigmoid(alpha * x)


def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, None, None, Tensor]:
    """Return the normalised sum, None for the two statistics that only training uses, and the sum."""
    total = x + skip if bias is None else x + skip + bias
    return layers.layer_norm(total, gamma, beta, epsilon=epsilon), None, None, total


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *cache: Tensor | None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply opset 23's Attention to (batch, heads, length, size) or (batch, length, heads * size) operands.

    Returns:
        The result in the layout of `query`, and the keys and values with a head axis.
    """
    if any(tensor is not None for tensor in cache):
        raise NotImplementedError("past_key, past_value and nonpad_kv_seqlen are not supported")
    has_packed_heads = query.ndim == 3
    if has_packed_heads:
        query = query.unflatten(2, (q_num_heads, -1)).transpose(1, 2)
        key, value = (operand.unflatten(2, (kv_num_heads, -1)).transpose(1, 2) for operand in (key, value))
    group_size = query.shape[1] // key.shape[1]
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = (query * scale) @ key.repeat_interleave(group_size, 1).mT
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if is_causal:
        scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    is_fully_masked = scores.isneginf().all(-1, keepdim=True)  # the softmax of such a row would be NaN
    weights = scores.masked_fill(is_fully_masked, 0).softmax(-1).masked_fill(is_fully_masked, 0)
    y = weights @ value.repeat_interleave(group_size, 1)
    return y.transpose(1, 2).flatten(2) if has_packed_heads else y, key, value


def _apply_activation(x: Tensor, activation: str, parameters: Sequence[float]) -> Tensor:
    if activation and activation not in ACTIVATIONS:
        raise NotImplementedError(f"the fused activation {activation} is not supported")
    return ACTIVATIONS[activation](x, *parameters) if activation else x


def _transpose_operand(x: Tensor, transpose_batch: int, transpose_matrix: int) -> Tensor:
    x = x.movedim(0, -2) if transpose_batch else x
    return x.mT if transpose_matrix and x.ndim > 1 else x
