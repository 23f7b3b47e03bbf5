"""Bounding boxes and crops. Coordinates are in pixels, x right and y down; pixel i spans i to i + 1."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array

PERSON_PADDING_FRACTION = 0.12  # of the longer side of the keypoints' bounding box
Size = tuple[int, int]  # height, width


class Box(NamedTuple):
    """An axis-aligned bounding box, in frame pixels."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return max(self.right - self.left, 0)

    @property
    def height(self) -> float:
        return max(self.bottom - self.top, 0)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices of a box that is already clipped to the frame."""
        return slice(int(self.top), int(self.bottom)), slice(int(self.left), int(self.right))

    def clip_to_frame(self, size: Size) -> Box:
        """Return this box clamped to a frame of `size` (height, width), with edges truncated to integers."""
        height, width = size
        return Box(*(int(min(max(edge, 0), limit)) for edge, limit in zip(self, (width, height) * 2, strict=True)))

    def compute_distance(self, x: float, y: float) -> float:
        """Return the distance in pixels from (x, y) to the nearest point of the box; 0 inside it."""
        return math.hypot(max(self.left - x, 0, x - self.right), max(self.top - y, 0, y - self.bottom))

    def intersect(self, other: Box) -> Box:
        """Return the intersection with `other`, whose area is 0 if the boxes are disjoint."""
        return Box(*map(max, self[:2], other[:2], strict=True), *map(min, self[2:], other[2:], strict=True))

    def compute_iou(self, other: Box) -> float:
        """Return the intersection over union with `other`, from 0 to 1."""
        intersection_area = self.intersect(other).area
        return intersection_area / (self.area + other.area - intersection_area) if intersection_area else 0.0


def compute_person_box(points: Array, size: Size) -> Box | None:
    """Return the padded bounding box of a person's keypoints.

    Args:
        points: (N, 2) visible keypoints, in frame pixels.
        size: The frame's height and width.

    Returns:
        The box clipped to the frame, or None if it is empty or N is below 2.
    """
    if len(points) < 2:
        return None
    low = points.min(0)
    high = points.max(0)
    padding = PERSON_PADDING_FRACTION * (high - low).max()
    box = Box(*(low - padding), *(high + padding)).clip_to_frame(size)
    return box if box.area else None


class Crop(NamedTuple):
    """A network's input region: a rectangle centred on (x, y), rotated clockwise by `angle` radians."""

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0

    @property
    def rotation(self) -> Array:
        """The (3, 3) rotation matrix from crop axes to camera axes."""
        cos = math.cos(self.angle)
        sin = math.sin(self.angle)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])

    def compute_affine_matrix(self, size: Size) -> Array:
        """Return the (2, 3) transform from the pixel indices of a network input of `size` to those of the frame.

        There is no half-pixel shift, because neither MediaPipe nor SMPLer-X has one.
        """
        (height, width) = size
        cos = math.cos(self.angle)
        sin = math.sin(self.angle)
        rows = (cos * self.width, -sin * self.height, self.x), (sin * self.width, cos * self.height, self.y)
        return np.array([(dx / width, dy / height, centre - (dx + dy) / 2) for dx, dy, centre in rows])

    def jitter(self, offsets: Array) -> Crop:
        """Return a translated, scaled and rotated copy of this crop.

        Args:
            offsets: (4,): x and y as fractions of the width and height, the log of the scale, and an angle in radians.
        """
        x, y, log_scale, angle_offset = offsets.tolist()
        width = math.exp(log_scale) * self.width
        height = math.exp(log_scale) * self.height
        return Crop(self.x + x * self.width, self.y + y * self.height, width, height, self.angle + angle_offset)

    def to_frame(self, points: Array, size: Size) -> Array:
        """Transform `points` (..., 2) from the pixels of a network input of `size` to frame pixels."""
        matrix = self.compute_affine_matrix(size)
        frame_points: Array = points @ matrix[:, :2].T + matrix[:, 2]
        return frame_points

    def cut(self, image: Array, size: Size, *, repeat_edge: bool, padding_level: int = 0) -> Array:
        """Sample this region of `image` bilinearly.

        Args:
            image: (H, W, C), the whole frame.
            size: The height and width of the network input.
            repeat_edge: Whether to replicate the edge pixels outside the frame, instead of padding.
            padding_level: The value of each channel outside the frame, unless `repeat_edge` is set.

        Returns:
            (*size, C), with the dtype of `image`.
        """
        border = cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        matrix = self.compute_affine_matrix(size)
        return cv2.warpAffine(image, matrix, size[::-1], None, flags, border, (padding_level,) * 4)
