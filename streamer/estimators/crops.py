"""Converts between person boxes and the crops of estimators other than MediaPipe."""

import numpy as np

from streamer.arrays import Rgb
from streamer.geometry import Box, Crop, Size


def compute_padded_crop(box: Box, frame: Size, size: Size, ratio: float) -> Crop | None:
    """Compute SMPLer-X's crop: fit `box` into the frame, widen it to the aspect ratio of `size`, and scale it.

    As in SMPLer-X, a box that starts left of or above the frame is shifted into it, not trimmed.

    Args:
        box: The person's bounding box, in frame pixels.
        frame: The frame's (height, width).
        size: The network input's (height, width).
        ratio: The factor applied to both sides of the crop.

    Returns:
        The crop, or None if the fitted box is empty.
    """
    left = max(box.left, 0)
    top = max(box.top, 0)
    width = min(frame[1] - 1 - left, box.width - 1)
    height = min(frame[0] - 1 - top, box.height - 1)
    if not (width > 0 and height > 0):
        return None
    scale = ratio * max(height / size[0], width / size[1])
    return Crop(left + width / 2, top + height / 2, scale * size[1], scale * size[0])


def compute_letterbox_crop(rgb: Rgb, size: Size, *, rounded: bool = False) -> Crop:
    """Return the crop of the whole frame `rgb`, padded to the aspect ratio of `size` (height, width).

    With `rounded`, the frame covers whole input pixels and an odd pixel of padding is last, as in Ultralytics.
    """
    frame_size = np.array(rgb.shape[:2])
    inner_size = frame_size * np.min(size / frame_size)
    inner_size = inner_size.round().clip(1) if rounded else inner_size
    padding = (size - inner_size) // 2 if rounded else (size - inner_size) / 2
    scale = frame_size / inner_size
    y, x = ((np.divide(size, 2) - padding) * scale).tolist()
    height, width = (size * scale).tolist()
    return Crop(x, y, width, height)


def shift_to_pixel_centres(crop: Crop, size: Size, sign: int = 1) -> Crop:
    """Translate `crop` so that `Crop.cut` samples it as `cv2.resize` would for `size`. A `sign` of -1 reverts that."""
    offset = sign * (np.divide((abs(crop.width), crop.height), size[::-1]) - 1) / 2
    x, y = (crop.rotation[:2, :2] @ offset).tolist()
    return crop._replace(x=crop.x + x, y=crop.y + y)


def compute_full_frame_crop(rgb: Rgb) -> Crop:
    """Return the crop that covers exactly the frame `rgb`."""
    height, width = rgb.shape[:2]
    return Crop(width / 2, height / 2, width, height)


def compute_crop_bounds(crop: Crop, frame: Size) -> Box:
    """Return the bounding box of `crop`, clipped to `frame` (height, width): the fallback for a person box."""
    corners = crop.to_frame(np.array([(0, 0), (0, 1), (1, 0), (1, 1)]), (1, 1))
    return Box(*corners.min(0), *corners.max(0)).clip_to_frame(frame)
