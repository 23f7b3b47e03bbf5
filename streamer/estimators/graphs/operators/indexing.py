"""Operators that rearrange or select values."""

import math

import torch
from torch import Tensor

Ints = list[int]


def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return x.squeeze(axes) if axes else x.squeeze()


def unsqueeze(x: Tensor, axes: Ints | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(torch.broadcast_shapes(x.shape, shape))


def slice_tensor(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(ends), strict=True):
        indices = range(x.shape[axis])[start:end:step]
        if step < 0:
            x = x.flip(axis)
            indices = range(x.shape[axis] - 1 - indices.start, x.shape[axis] - 1 - indices.stop, -step)
        x = x[(*[slice(None)] * (axis % x.ndim), slice(indices.start, indices.stop, indices.step))]
    return x


def split(x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return tuple(x.split(split or math.ceil(x.shape[axis] / num_outputs), axis))


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    selected = x.index_select(axis, indices.long().flatten() % x.shape[axis])
    return selected.reshape([*x.shape[: axis % x.ndim], *indices.shape, *x.shape[axis % x.ndim + 1 :]])


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, indices.long() % x.shape[axis])


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.long().unbind(-1))]


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return x.index_put(indices.long().unbind(-1), updates, accumulate={"none": False, "add": True}[reduction])


def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - x.flip(axis).argmax(axis, bool(keepdims))
    return x.argmax(axis, bool(keepdims))


def top_k(x: Tensor, k: Ints, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(x.topk(k[0], axis, bool(largest)))
