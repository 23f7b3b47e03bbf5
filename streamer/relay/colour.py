"""Converts between RGB and the link's pixel format (limited-range BT.601, 4:2:0)."""

import threading
from functools import cache
from typing import TYPE_CHECKING

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from streamer.arrays import Array, Rgb

if TYPE_CHECKING:
    from torch import Tensor

LUMA_WEIGHTS = np.array([269484, 528482, 102760, 16 << 20]) / 2**20  # OpenCV's 20-bit fixed-point values
CHROMA_WEIGHTS = np.array([[-37.797, -74.203, 112, 128 * 255], [112, -93.786, -18.214, 128 * 255], [0, 0, 0, 0]]) / 255
RGB_LEVELS_PER_LUMA_STEP = 255 / 219

_thread_state = threading.local()


def convert_to_yuv_frame(rgb: Rgb) -> av.VideoFrame:
    """Convert `rgb`, (height, width, 3) uint8 with even sides, to a yuv420p frame for the encoder."""
    return wrap_yuv_planes(convert_to_yuv_planes(rgb))


def convert_to_yuv_planes(rgb: Rgb) -> Array:
    """Convert `rgb`, (height, width, 3) uint8 with even sides, to I420 planes, (height * 3 / 2, width) uint8."""
    planes = _convert_without_luma_offset(rgb)
    luma = planes[: len(rgb)]
    cv2.add(luma, np.array([_measure_luma_offset()], float), dst=luma)
    return planes


def wrap_yuv_planes(planes: Array) -> av.VideoFrame:
    """Wrap I420 `planes`, (height * 3 / 2, width) uint8, in a frame without copying them."""
    return av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")


def convert_tensor_to_yuv_planes(frame: Tensor) -> Tensor:
    """Compute `convert_to_yuv_planes` on the device of `frame`.

    It rounds as OpenCV does, so that a stream is identical on every device.
    """

    def compute_weighted_sum(colours: Tensor, weights: Array, bits: int) -> Tensor:
        *factors, offset = (round(weight * 2**bits) for weight in weights.tolist())
        total = sum((factor * channel for factor, channel in zip(factors, colours.unbind(-1), strict=True)), offset)
        return (total + (1 << bits - 1)) >> bits  # type: ignore[no-any-return]

    height, width = frame.shape[:2]
    colours = frame.int()
    planes = frame.new_empty(height * 3 // 2, width)
    block_means = (colours.view(height // 2, 2, width // 2, 2, 3).sum((1, 3)) + 2) >> 2
    planes[:height] = compute_weighted_sum(colours, LUMA_WEIGHTS, 20) + _measure_luma_offset()
    for plane, weights in zip(planes[height:].view(2, height // 2, width // 2), CHROMA_WEIGHTS, strict=False):
        plane[:] = compute_weighted_sum(block_means, weights, 10)
    return planes


def to_rgb(frame: av.VideoFrame) -> Rgb:
    """Convert `frame` to RGB, (height, width, 3) uint8.

    The result equals `frame.to_ndarray(format="rgb24")`, which is slower: it creates a converter and its threads for
    every frame.
    """
    if not hasattr(_thread_state, "reformatter"):
        _thread_state.reformatter = VideoReformatter()
    return np.ascontiguousarray(_thread_state.reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _convert_without_luma_offset(rgb: Rgb) -> Array:
    """Convert to I420, with chroma from the mean of each 2x2 block. OpenCV alone samples one pixel of it."""
    height, width = rgb.shape[:2]
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    chroma = cv2.transform(cv2.resize(rgb, (width // 2, height // 2), interpolation=cv2.INTER_AREA), CHROMA_WEIGHTS)
    cv2.split(chroma, [*planes[height:].reshape(2, height // 2, width // 2), np.empty(chroma.shape[:2], np.uint8)])
    return planes


@cache
def _measure_luma_offset() -> int:
    """Return the luma offset that cancels FFmpeg's YUV-to-RGB rounding bias, about -1.2 levels on x86."""
    colours = np.random.default_rng(0).integers(64, 192, (32, 64, 3), np.uint8)
    round_trip = to_rgb(wrap_yuv_planes(_convert_without_luma_offset(colours)))
    return round(float(colours.mean() - round_trip.mean()) / RGB_LEVELS_PER_LUMA_STEP)
