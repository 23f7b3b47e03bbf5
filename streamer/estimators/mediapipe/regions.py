"""Computes the square crops that MediaPipe searches, and those that it derives from landmarks."""

import math

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.geometry import Box, Crop

UP = math.pi / 2
RIGHT = 0.0
DOWN = -math.pi / 2
TILE_SIDE_FRACTIONS = 1.0, 0.6  # of the frame's shorter side
MAX_TILES_PER_AXIS = 5


def compute_frame_square(rgb: Rgb) -> Crop:
    """Return the smallest centred square that contains the frame `rgb`."""
    height, width = rgb.shape[:2]
    return Crop(width / 2, height / 2, max(height, width), max(height, width))


def compute_box_square(box: Box) -> Crop:
    """Return the square centred on `box` with 1.25 times its longer side."""
    return Crop(*box.centre, *[1.25 * max(box.width, box.height)] * 2)


def list_search_tiles(rgb: Rgb) -> list[Crop]:
    """Return the full-frame square, then smaller squares that overlap, since detectors miss small objects."""
    height, width = rgb.shape[:2]
    crops = [compute_frame_square(rgb)]
    for fraction in TILE_SIDE_FRACTIONS:
        side = fraction * min(height, width)
        crops += [
            Crop(x, y, side, side) for y in _list_tile_centres(height, side) for x in _list_tile_centres(width, side)
        ]
    return list(dict.fromkeys(crops))


def _list_tile_centres(length: int, side: float) -> list[float]:
    count = min(math.ceil(round(1.5 * (length - side) / side, 6)) + 1, MAX_TILES_PER_AXIS)
    return list(np.linspace(side / 2, length - side / 2, count).tolist())


def compute_rotation(start: Array, end: Array, direction: float) -> float:
    """Return the crop angle at which the vector from `start` to `end` points in `direction`. Both are radians."""
    return math.remainder(direction + math.atan2(end[1] - start[1], end[0] - start[0]), math.tau)


def compute_square_crop(centre: Array, extent: Array, angle: float, scale: float, shift_up: float = 0.0) -> Crop:
    """Return a rotated square crop.

    Args:
        centre: (2,), in frame pixels.
        extent: The width and height to cover, (2,) in pixels.
        angle: The clockwise rotation, in radians.
        scale: The crop's side as a multiple of the longer extent.
        shift_up: The offset along the crop's own vertical axis, as a fraction of the extent's height.
    """
    shift = shift_up * extent[1]
    side = max(scale * float(max(extent)), 1.0)
    return Crop(
        float(centre[0] + shift * math.sin(angle)), float(centre[1] - shift * math.cos(angle)), side, side, angle
    )


def compute_circle_crop(centre: Array, rim: Array, direction: float, scale: float, shift_up: float = 0.0) -> Crop:
    """Return the square crop around a circle, rotated so that `centre` to `rim` points in `direction` (radians).

    `centre` and `rim` are (2,), in frame pixels. See `compute_square_crop` for `scale` and `shift_up`.
    """
    return compute_square_crop(
        centre, np.full(2, 2 * math.dist(centre, rim)), compute_rotation(centre, rim, direction), scale, shift_up
    )


def compute_points_crop(
    points: Array, angle: float, scale: float, shift_up: float = 0.0, *, use_crop_axes: bool = False
) -> Crop:
    """Return the square crop around the bounding box of `points`, (N, 2) in frame pixels.

    The box is aligned with the frame's axes, or with the crop's if `use_crop_axes`. See `compute_square_crop` for
    the other arguments.
    """
    axes = Crop(0, 0, 0, 0, angle if use_crop_axes else 0).rotation[:2, :2]
    low = (points @ axes).min(0)
    high = (points @ axes).max(0)
    return compute_square_crop(axes @ (low + high) / 2, high - low, angle, scale, shift_up)
