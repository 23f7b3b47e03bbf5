"""Triton convolutions on channels-last float32 maps, with the elementwise work that follows them as an epilogue.

Sizes are run-time arguments, so a few compiled variants serve every layer of every network, and Triton caches them on
disk. Importing this module requires Triton.
"""

# mypy: ignore-errors
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# Triton would otherwise compile a variant for each of these that equals 1 or is a multiple of 16.
RUNTIME_ARGUMENTS = (
    *("pixel_count", "input_height", "input_width", "output_height", "output_width", "output_channels"),
    *("stride", "pad_top", "pad_left", "has_residual", "has_activation"),
)
OPTIONS = {"enable_fp_fusion": True}  # fused multiply-add, whose default depends on the version of Triton
MAX_SMALL_MAP_PIXELS = 256  # up to here a layer needs small tiles to occupy the GPU's multiprocessors


class Convolution(NamedTuple):
    """A convolution with a square kernel, and the constants of its epilogue.

    Attributes:
        weight: (output channels, k, k, input channels), or (k, k, channels) if it is depthwise.
        bias: (output channels,).
        stride: The same along both axes.
        pads: Top, left, bottom and right.
        input_shift: 1 to insert a zero after each input row and column first, as a transposed depthwise layer does.
        limits: The output is clamped to this range.
        activation_max: The output is zeroed where the `activation` operand is not strictly between 0 and this.
        precision: `ieee` or `tf32`, for the matrix product of a dense layer.
    """

    weight: Tensor
    bias: Tensor
    stride: int
    pads: tuple[int, ...]
    input_shift: int
    limits: tuple[float, float]
    activation_max: float
    precision: str


def convolve(
    layer: Convolution, image: Tensor, residual: Tensor | None = None, activation: Tensor | None = None
) -> Tensor:
    """Return `clamp(convolution(image) + bias + residual)`, masked by `activation`, from one kernel launch.

    All maps have the shape (N, C, H, W), and the result has channels-last strides.
    """
    batch_size, input_channels, height, width = image.shape
    kernel_size = layer.weight.shape[1]
    top, left, bottom, right = layer.pads
    output_channels = len(layer.bias)
    output_height = ((height << layer.input_shift) + top + bottom - kernel_size) // layer.stride + 1
    output_width = ((width << layer.input_shift) + left + right - kernel_size) // layer.stride + 1
    output = image.new_empty(batch_size, output_height, output_width, output_channels).permute(0, 3, 1, 2)
    if output.is_meta:
        return output
    pixel_count = batch_size * output_height * output_width
    operands = [output if tensor is None else _to_nhwc(tensor.expand_as(output)) for tensor in (residual, activation)]
    arguments = (
        *(_to_nhwc(image), layer.weight, layer.bias, *operands, output),
        *(pixel_count, height, width, output_height, output_width, output_channels, layer.stride, top, left),
        *(int(residual is not None), int(activation is not None), *layer.limits, layer.activation_max),
    )
    if layer.weight.ndim == 3:
        pixel_block, channel_block = 8, 32
        grid = triton.cdiv(pixel_count, pixel_block), triton.cdiv(output_channels, channel_block)
        _depthwise_kernel[grid](*arguments, kernel_size, layer.input_shift, pixel_block, channel_block, **OPTIONS)
        return output
    is_pointwise = kernel_size == layer.stride == 1 and not any(layer.pads)
    pixel_block, channel_block, depth_block = (16, 16, 128) if pixel_count <= MAX_SMALL_MAP_PIXELS else (32, 32, 32)
    grid = triton.cdiv(pixel_count, pixel_block), triton.cdiv(output_channels, channel_block)
    blocks = pixel_block, channel_block, depth_block
    _dense_kernel[grid](*arguments, input_channels, kernel_size, is_pointwise, layer.precision, *blocks, **OPTIONS)
    return output


def _to_nhwc(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


@triton.jit
def _store_with_epilogue(
    values, bias, residual, activation, output, pixels, channels, pixel_count, output_channels,
    has_residual, has_activation, output_min, output_max, activation_max,
):  # fmt: skip
    offsets = pixels[:, None] * output_channels + channels[None, :]
    in_bounds = (pixels < pixel_count)[:, None] & (channels < output_channels)[None, :]
    values += tl.load(bias + channels, channels < output_channels, 0.0)[None, :]
    values += tl.load(residual + offsets, in_bounds & (channels < output_channels * has_residual)[None, :], 0.0)
    activations = tl.load(activation + offsets, in_bounds & (channels < output_channels * has_activation)[None, :], 1.0)
    # Comparisons, unlike minimum and maximum, let a NaN through, so that a damaged network is noticed.
    values = tl.where(values < output_min, output_min, tl.where(values > output_max, output_max, values))
    values = tl.where((activations > 0) & (activations < activation_max), values, 0.0)
    tl.store(output + offsets, values, in_bounds)


@triton.jit(do_not_specialize=RUNTIME_ARGUMENTS)
def _depthwise_kernel(
    image, weight, bias, residual, activation, output,
    pixel_count, input_height, input_width, output_height, output_width, output_channels, stride, pad_top, pad_left,
    has_residual, has_activation, output_min, output_max, activation_max,
    KERNEL_SIZE: tl.constexpr, INPUT_SHIFT: tl.constexpr, PIXEL_BLOCK: tl.constexpr, CHANNEL_BLOCK: tl.constexpr,
):  # fmt: skip
    pixels = tl.program_id(0) * PIXEL_BLOCK + tl.arange(0, PIXEL_BLOCK)
    channels = tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)
    first_row = (pixels // (output_width * output_height) * input_height)[:, None]
    top = (pixels // output_width % output_height * stride - pad_top)[:, None]
    left = (pixels % output_width * stride - pad_left)[:, None]
    in_bounds = (pixels < pixel_count)[:, None] & (channels < output_channels)[None, :]
    values = tl.zeros((PIXEL_BLOCK, CHANNEL_BLOCK), tl.float32)
    for tap in tl.static_range(KERNEL_SIZE * KERNEL_SIZE):
        y = top + tap // KERNEL_SIZE
        x = left + tap % KERNEL_SIZE
        is_sample = (y >= 0) & (x >= 0) & (((y | x) & INPUT_SHIFT) == 0)
        y = y >> INPUT_SHIFT
        x = x >> INPUT_SHIFT
        is_sample = is_sample & (y < input_height) & (x < input_width)
        offsets = ((first_row + y) * input_width + x) * output_channels + channels[None, :]
        taps = tl.load(weight + tap * output_channels + channels, channels < output_channels, 0.0)
        values += tl.load(image + offsets, in_bounds & is_sample, 0.0) * taps[None, :]
    _store_with_epilogue(
        values, bias, residual, activation, output, pixels, channels, pixel_count, output_channels,
        has_residual, has_activation, output_min, output_max, activation_max,
    )  # fmt: skip


@triton.jit(do_not_specialize=(*RUNTIME_ARGUMENTS, "kernel_size"))
def _dense_kernel(
    image, weight, bias, residual, activation, output,
    pixel_count, input_height, input_width, output_height, output_width, output_channels, stride, pad_top, pad_left,
    has_residual, has_activation, output_min, output_max, activation_max,
    input_channels, kernel_size, IS_POINTWISE: tl.constexpr, PRECISION: tl.constexpr,
    PIXEL_BLOCK: tl.constexpr, CHANNEL_BLOCK: tl.constexpr, DEPTH_BLOCK: tl.constexpr,
):  # fmt: skip
    """An implicit matrix product, whose inner dimension (the depth) runs over taps and input channels."""
    pixels = tl.program_id(0) * PIXEL_BLOCK + tl.arange(0, PIXEL_BLOCK)
    channels = tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)
    first_row = (pixels // (output_width * output_height) * input_height)[:, None]
    top = (pixels // output_width % output_height * stride - pad_top)[:, None]
    left = (pixels % output_width * stride - pad_left)[:, None]
    depth = kernel_size * kernel_size * input_channels
    values = tl.zeros((PIXEL_BLOCK, CHANNEL_BLOCK), tl.float32)
    for start in range(0, depth, DEPTH_BLOCK):
        indices = start + tl.arange(0, DEPTH_BLOCK)
        is_sample = (pixels < pixel_count)[:, None] & (indices < depth)[None, :]
        if IS_POINTWISE:
            offsets = pixels[:, None] * input_channels + indices[None, :]
        else:
            y = top + (indices // input_channels // kernel_size)[None, :]
            x = left + (indices // input_channels % kernel_size)[None, :]
            is_sample = is_sample & (y >= 0) & (y < input_height) & (x >= 0) & (x < input_width)
            offsets = ((first_row + y) * input_width + x) * input_channels + (indices % input_channels)[None, :]
        is_weight = (indices < depth)[:, None] & (channels < output_channels)[None, :]
        weights = tl.load(weight + channels[None, :] * depth + indices[:, None], is_weight, 0.0)
        values = tl.dot(tl.load(image + offsets, is_sample, 0.0), weights, values, input_precision=PRECISION)
    _store_with_epilogue(
        values, bias, residual, activation, output, pixels, channels, pixel_count, output_channels,
        has_residual, has_activation, output_min, output_max, activation_max,
    )  # fmt: skip
