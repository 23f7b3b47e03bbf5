"""Convolution, pooling, padding and resizing of channels-first feature maps."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Ints = list[int]


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **window: Any) -> Tensor:
    strides, dilations, pads_begin, pads_end = _resolve_window(
        x, window.pop("kernel_shape", weight.shape[2:]), **window
    )
    if pads_begin != pads_end:
        x = _pad_last_axes(x, pads_begin, pads_end)
        pads_begin = [0] * len(pads_begin)
    convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[x.ndim - 3]
    return convolve(x, weight, bias, strides, pads_begin, dilations, group)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Ints | None = None,
    **window: Any,
) -> Tensor:
    if window.get("auto_pad", "").startswith("SAME"):
        raise NotImplementedError("auto_pad SAME is not supported")
    strides, dilations, pads_begin, pads_end = _resolve_window(
        x, window.pop("kernel_shape", weight.shape[2:]), **window
    )
    symmetric_pads = list(map(min, pads_begin, pads_end, strict=True))
    y = functional.conv_transpose2d(x, weight, bias, strides, symmetric_pads, output_padding or 0, group, dilations)
    if pads_begin == pads_end:
        return y
    trim_begin, trim_end = (
        [symmetric - requested for symmetric, requested in zip(symmetric_pads, side, strict=True)]
        for side in (pads_begin, pads_end)
    )
    return _pad_last_axes(y, trim_begin, trim_end)


def max_pool(x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Tensor:
    strides, dilations, pads_begin, pads_end = _resolve_window(x, kernel_shape, **window)
    if not _can_torch_pad(kernel_shape, pads_begin, pads_end):
        x = _pad_last_axes(x, pads_begin, pads_end, -math.inf)
        pads_begin = [0, 0]
    return functional.max_pool2d(x, kernel_shape, strides, pads_begin, dilations, bool(ceil_mode))


def average_pool(
    x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Tensor:
    strides, dilations, pads_begin, pads_end = _resolve_window(x, kernel_shape, **window)
    if max(dilations) > 1:
        raise NotImplementedError(f"dilations {dilations} are not supported")
    if _can_torch_pad(kernel_shape, pads_begin, pads_end):
        return functional.avg_pool2d(x, kernel_shape, strides, pads_begin, bool(ceil_mode), bool(count_include_pad))

    def pad_and_pool(values: Tensor) -> Tensor:
        return functional.avg_pool2d(
            _pad_last_axes(values, pads_begin, pads_end), kernel_shape, strides, 0, bool(ceil_mode)
        )

    return pad_and_pool(x) if count_include_pad else pad_and_pool(x) / pad_and_pool(torch.ones_like(x[:1, :1]))


def _can_torch_pad(kernel: Ints, pads_begin: Ints, pads_end: Ints) -> bool:
    """Return whether torch's pooling supports this padding directly."""
    if len(kernel) != 2:
        raise NotImplementedError(f"pooling over {len(kernel)} axes is not supported")
    return pads_begin == pads_end and all(2 * pad <= side for pad, side in zip(pads_begin, kernel, strict=True))


def _resolve_window(
    x: Tensor,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> tuple[Ints, Ints, Ints, Ints]:
    """Return the strides, the dilations, and the padding at the beginning and end of each spatial axis."""
    axis_count = len(kernel_shape)
    strides = strides or [1] * axis_count
    dilations = dilations or [1] * axis_count
    pads = pads or [0] * 2 * axis_count
    if not auto_pad.startswith("SAME"):
        return strides, dilations, pads[:axis_count], pads[axis_count:]
    total_pads = [
        max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
        for size, kernel, stride, dilation in zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
    ]
    smaller_half = [total // 2 for total in total_pads]
    larger_half = [total - total // 2 for total in total_pads]
    return (
        (strides, dilations, smaller_half, larger_half)
        if auto_pad == "SAME_UPPER"
        else (strides, dilations, larger_half, smaller_half)
    )


def _pad_last_axes(x: Tensor, pads_begin: Ints, pads_end: Ints, value: float = 0, mode: str = "constant") -> Tensor:
    """Pad the last `len(pads_begin)` axes of `x`."""
    return functional.pad(
        x, [n for pair in zip(pads_begin[::-1], pads_end[::-1], strict=True) for n in pair], mode, value
    )


def pad(
    x: Tensor, pads: Ints, value: float | list[float] | None = 0, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    pads_begin = [0] * x.ndim
    pads_end = [0] * x.ndim
    for index, axis in enumerate(axes or range(x.ndim)):
        pads_begin[axis] = pads[index]
        pads_end[axis] = pads[index + len(pads) // 2]
    if mode == "constant":
        return _pad_last_axes(x, pads_begin, pads_end, (value[0] if isinstance(value, list) else value) or 0)
    if any(pads_begin[:1] + pads_end[:1]):
        raise NotImplementedError(f"padding the batch axis in mode {mode} is not supported")
    first_padded_axis = 2 if x.ndim > 2 and not pads_begin[1] + pads_end[1] else 1
    return _pad_last_axes(
        x,
        pads_begin[first_padded_axis:],
        pads_end[first_padded_axis:],
        mode={"edge": "replicate", "wrap": "circular"}.get(mode, mode),
    )


def resize(
    x: Tensor,
    roi: Any = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    **unused: Any,
) -> Tensor:
    grid = coordinate_transformation_mode.removeprefix("pytorch_")
    if x.ndim != 4 or antialias or "axes" in unused or grid not in ("half_pixel", "align_corners", "asymmetric"):
        raise NotImplementedError(
            f"only a 4D resize without `antialias` or `axes`, on a standard grid, is supported ({mode}, {grid})"
        )
    if sizes:
        scales = [new_size / old_size for new_size, old_size in zip(sizes, x.shape, strict=True)]
    assert scales
    size = (
        sizes[2:] if sizes else [int(old_size * scale) for old_size, scale in zip(x.shape[2:], scales[2:], strict=True)]
    )
    if mode == "nearest" and (grid, nearest_mode) == ("asymmetric", "floor"):
        return functional.interpolate(x, size)
    has_exact_size = all(
        abs(old_size * scale - new_size) < 1e-3
        for old_size, scale, new_size in zip(x.shape[2:], scales[2:], size, strict=True)
    )
    if has_exact_size and grid != "asymmetric" and (mode == "linear" or (mode, cubic_coeff_a) == ("cubic", -0.75)):
        torch_mode = {"linear": "bilinear", "cubic": "bicubic"}[mode]
        return functional.interpolate(x, size, mode=torch_mode, align_corners=grid == "align_corners")
    if mode == "cubic":
        raise NotImplementedError(f"cubic mode on grid {grid} with scales {scales} has no torch equivalent")
    for axis, new_size in enumerate(size, 2):
        max_index = x.shape[axis] - 1
        positions = torch.arange(new_size, device=x.device, dtype=torch.float64)
        if grid == "align_corners":
            positions = positions * max_index / max(new_size - 1, 1)
        else:
            positions = (positions + 0.5) / scales[axis] - 0.5 if grid == "half_pixel" else positions / scales[axis]
        x = _sample_axis(x, axis, positions.clamp(0, max_index), nearest_mode if mode == "nearest" else mode)
    return x


def _sample_axis(x: Tensor, axis: int, positions: Tensor, mode: str) -> Tensor:
    if mode == "linear":
        fraction = positions.frac().to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
        return torch.lerp(_sample_axis(x, axis, positions, "floor"), _sample_axis(x, axis, positions, "ceil"), fraction)
    positions = positions + {"floor": 0, "ceil": 0, "round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}[mode]
    return x.index_select(
        axis, (positions.ceil() if mode in ("ceil", "round_prefer_floor") else positions.floor()).long()
    )


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
    return functional.pixel_shuffle(x, blocksize)


def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    blocks: Tensor = functional.pixel_unshuffle(x, blocksize).unflatten(1, (-1, blocksize**2))
    return blocks.transpose(1, 2).flatten(1, 2)


def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
