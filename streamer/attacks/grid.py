"""Grids: the positions of a perturbation's cells in a frame, and their motion between frames."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.geometry import Box, Crop, Size
from streamer.pose import Part

INVERSE_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
UNIT_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
MIN_FLOW_SIDE = 32  # cells; DIS optical flow needs at least this
OFFSCREEN_CROP = Crop(-1e4, -1e4, 16, 16)  # replaces the crop of an absent hand, so that tensor shapes stay fixed


def compute_crop_matrices(crops: Sequence[Crop | None], size: Size) -> Array:
    """Return affine matrices (N, 3, 3) from the indices of a `size` grid over each crop to the frame's pixels."""
    return np.array([[*(crop or OFFSCREEN_CROP).compute_affine_matrix(size), (0, 0, 1)] for crop in crops])


def compute_bounds(crops: Sequence[Crop | None], frame_size: Size) -> Box:
    """Return the whole pixels of a frame that bound `crops`. The box is empty if no crop lies in the frame."""
    if not any(crops):
        return Box(0, 0, 0, 0)
    corners = np.concatenate([crop.to_frame(UNIT_CORNERS, (1, 1)) for crop in crops if crop])
    return Box(*corners.min(0) - 1, *corners.max(0) + 1).clip_to_frame(frame_size)


def create_crop_over_box(box: Box, size: Size) -> Crop:
    """Return the crop whose grid of `size` cells exactly covers `box`."""
    x = (box.left + box.right + box.width / size[1] - 1) / 2
    y = (box.top + box.bottom + box.height / size[0] - 1) / 2
    return Crop(x, y, box.width, box.height)


class LumaPyramid:
    """A frame's luma, which can be sampled at any scale without aliasing."""

    def __init__(self, rgb: Rgb) -> None:
        self._rgb = rgb

    @cached_property
    def _levels(self) -> list[Array]:
        return [cv2.cvtColor(self._rgb, cv2.COLOR_RGB2GRAY)]

    def sample_crop(self, crop: Crop | None, size: Size) -> Array:
        """Return the luma under `crop` as uint8 of shape `size`. It is zero if `crop` is None."""
        if crop is None:
            return np.zeros(size, np.uint8)
        level = max(int(math.log2(crop.height / size[0])), 0)
        while len(self._levels) <= level:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        matrix = crop.compute_affine_matrix(size) / 2**level
        return cv2.warpAffine(self._levels[level], matrix, size[::-1], None, INVERSE_BILINEAR, cv2.BORDER_REPLICATE)


class Grid(NamedTuple):
    """The position in a frame of perturbation values (N, 3, h, w)."""

    crops: tuple[Crop | None, ...]  # None: an absent hand
    luma: Array  # (N, h, w): the frame under the cells, from which optical flow finds them in another frame
    parts: tuple[Part, ...] = ()  # identifies the grid across frames; empty for one that covers all parts

    @classmethod
    def from_crops(
        cls, crops: Sequence[Crop | None], size: Size, luma: LumaPyramid, parts: tuple[Part, ...] = ()
    ) -> Self:
        """Return a grid of `size` cells over each of `crops`."""
        return cls(tuple(crops), np.stack([luma.sample_crop(crop, size) for crop in crops]), parts)

    @property
    def size(self) -> Size:
        return self.luma.shape[1], self.luma.shape[2]

    def compute_source_positions(self, source: Grid | None) -> Array:
        """Return, for each cell, the (x, y) of the same surface point in the grid `source` of another frame.

        Returns:
            (N, h, w, 2), in the cells of `source`. Without a source or an optical flow, it is the identity.
        """
        height, width = self.size
        positions = np.empty((len(self.crops), height, width, 2), np.float32)
        positions[..., 0] = np.arange(width)
        positions[..., 1] = np.arange(height)[:, None]
        if source is None:
            return positions
        for index, (luma, source_luma) in enumerate(zip(self.luma, source.luma, strict=True)):
            if self.crops[index] and source.crops[index] and min(self.size) >= MIN_FLOW_SIDE:
                optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
                optical_flow.setFinestScale(1)
                positions[index] += optical_flow.calc(luma, cv2.resize(source_luma, (width, height)), np.empty(0))
        if source.size != self.size:
            positions *= np.divide(source.size, self.size)[::-1]
        return positions
