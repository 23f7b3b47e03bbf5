"""Transfers arrays, and nested containers of arrays, to a torch device."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.arrays import Array

ALIGNMENT_BYTES = 64  # compiled kernels assume aligned operands


def upload(array: Array, device: str) -> Tensor:
    """Return `array` as a tensor on `device`, without blocking the host.

    A copy from pinned memory is queued like a kernel, and torch keeps the pinned buffer alive until it completes.
    """
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    return tensor.pin_memory().to(device, non_blocking=True) if device == "cuda" else tensor.to(device)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return a copy of `tree` (nested tuples, named tuples, lists and dicts) with `function` applied to each leaf."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([map_leaves(function, value) for value in tree])
    return function(tree)


def list_leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree` in the order in which `map_leaves` visits them."""
    if isinstance(tree, dict):
        tree = tuple(tree.values())
    if not isinstance(tree, tuple | list):
        return [tree]
    return [leaf for subtree in tree for leaf in list_leaves(subtree)]


def move_to_device(tree: Any, device: str) -> Any:
    """Return `tree` with its arrays as tensors on `device`. uint8 is kept, and every other dtype becomes float32."""

    def move_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return upload(np.asarray(leaf, np.uint8 if leaf.dtype == np.uint8 else np.float32, order="C"), device)

    return map_leaves(move_leaf, tree)


class StaticInputs:
    """Device buffers at fixed addresses for a function's arguments, as a CUDA graph requires.

    The buffers of all arrays are views of one tensor, which a single transfer from pinned memory fills.

    Attributes:
        arguments: The arguments, with each array and tensor replaced by its buffer.
    """

    def __init__(self, arguments: Any, device: str) -> None:
        arrays = [leaf for leaf in list_leaves(arguments) if isinstance(leaf, np.ndarray)]
        sizes = [-(-array.size * _get_dtype(array).itemsize // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for array in arrays]
        self._host_bytes = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device == "cuda")
        self._device_bytes = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        self._transfer_done = torch.cuda.Event() if device == "cuda" else None

        def split_into_views(buffer: Tensor) -> list[Tensor]:
            # `data` gives each view its own version counter, as if it were a separate tensor.
            return [
                part.view(_get_dtype(array))[: array.size].view(array.shape).data
                for part, array in zip(buffer.split(sizes) if sizes else (), arrays, strict=True)
            ]

        self._host_arrays = [view.numpy() for view in split_into_views(self._host_bytes)]
        device_views = iter(split_into_views(self._device_bytes))
        self._tensor_buffers: list[Tensor] = []

        def allocate_buffer(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                self._tensor_buffers.append(leaf.detach().clone())
                return self._tensor_buffers[-1]
            return next(device_views) if isinstance(leaf, np.ndarray) else leaf

        self.arguments = map_leaves(allocate_buffer, arguments)

    @staticmethod
    def compute_signature(arguments: Any) -> Hashable:
        """Return a key that is equal for argument sets that fit the same buffers."""
        return tuple(
            (leaf.dtype, *leaf.shape) if isinstance(leaf, np.ndarray | Tensor) else leaf
            for leaf in list_leaves(arguments)
        )

    def copy_from(self, arguments: Any) -> None:
        """Copy the values of `arguments`, which must have the constructor's signature, into the buffers."""
        leaves = list_leaves(arguments)
        if self._transfer_done:
            self._transfer_done.synchronize()  # the previous transfer may still be reading the host buffer
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        for host_array, array in zip(self._host_arrays, arrays, strict=True):
            host_array[...] = array
        self._device_bytes.copy_(self._host_bytes, non_blocking=True)
        if self._transfer_done:
            self._transfer_done.record()
        if self._tensor_buffers:
            with torch.no_grad():
                torch._foreach_copy_(self._tensor_buffers, [leaf for leaf in leaves if isinstance(leaf, Tensor)])


def _get_dtype(array: Array) -> torch.dtype:
    return torch.uint8 if array.dtype == np.uint8 else torch.float32
