"""Moves a keyframe's finished perturbation onto other frames. It runs on every live frame, so it uses OpenCV alone."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.attacks.budget import Budget
from streamer.attacks.grid import INVERSE_BILINEAR, Grid, LumaPyramid, compute_bounds, compute_crop_matrices
from streamer.attacks.keyframes import Perturbation
from streamer.geometry import Box, Crop, Size
from streamer.metrics.visibility import WINDOW_SIZE

MIN_REDUCED_FRACTION = 0.25  # of the pixels of a window that exceeds its limit; it doubles with each pass
WINDOW_KERNEL = np.ones((WINDOW_SIZE + 1, WINDOW_SIZE + 1), np.uint8)
CHANNEL_SUM = np.ones((1, 3), np.float32)


class GridPerturbation(NamedTuple):
    """A `Perturbation` that follows the image, by interpolated crops and by optical flow within them."""

    levels: Array  # (H, W, 3) int8: the perturbed keyframe minus the clean one
    grids: list[Grid]  # where two overlap, the later one decides the motion

    def render(self, rgb: Rgb, box: Box, psnr_db: float, neighbour: Perturbation | None, fraction: float) -> Rgb:
        frame_size = rgb.shape[0], rgb.shape[1]
        luma = LumaPyramid(rgb)
        end_crops = (
            {grid.parts: grid.crops for grid in neighbour.grids} if isinstance(neighbour, GridPerturbation) else {}
        )
        grids = []
        for grid in self.grids:
            crop_pairs = zip(grid.crops, end_crops.get(grid.parts, grid.crops), strict=True)
            grids.append(Grid.from_crops([interpolate_crop(*pair, fraction) for pair in crop_pairs], grid.size, luma))
        region = compute_bounds([crop for grid in grids for crop in grid.crops], frame_size)
        if not region.area:
            return rgb
        positions = np.full((int(region.height), int(region.width), 2), -1, np.float32)
        for grid, keyframe_grid in zip(grids, self.grids, strict=True):
            _write_keyframe_positions(positions, region, grid, keyframe_grid, frame_size)
        # Nearest-neighbour sampling keeps the integer levels, and with them nearly the energy of the keyframe.
        levels = cv2.remap(self.levels.view(np.uint8), positions, None, cv2.INTER_NEAREST).view(np.int8)
        attenuate_to_budget(levels, Budget.from_psnr(psnr_db, box))
        perturbed = rgb.copy()
        target = perturbed[region.slices]
        cv2.add(target, levels, target, dtype=cv2.CV_8U)
        return perturbed


def interpolate_crop(start: Crop | None, end: Crop | None, fraction: float) -> Crop | None:
    """Return the crop at `fraction` of the way from `start` to `end`, or `start` if either is None."""
    if start is None or end is None:
        return start
    end = end._replace(angle=start.angle + math.remainder(end.angle - start.angle, math.tau))
    return Crop(*(first + fraction * (second - first) for first, second in zip(start, end, strict=True)))


def attenuate_to_budget(levels: Array, budget: Budget) -> None:
    """Reduce `levels` (h, w, 3) int8, in place, until they meet `budget`. Unlike a projection, it never amplifies.

    Each pass moves a scattered subset of the offending pixels one level towards zero.
    """
    energy = _compute_energy(levels)
    height, width = energy.shape
    dither = _get_dither_pattern(1 << height.bit_length(), 1 << width.bit_length())[:height, :width]
    fraction = MIN_REDUCED_FRACTION
    while True:
        window_sums = cv2.boxFilter(energy, -1, (WINDOW_SIZE, WINDOW_SIZE), normalize=False)
        is_over = (window_sums > float(budget.window)).view(np.uint8)
        left, top, width, height = cv2.boundingRect(is_over)
        if not width:
            break
        bounds = Box(left - WINDOW_SIZE, top - WINDOW_SIZE, left + width + WINDOW_SIZE, top + height + WINDOW_SIZE)
        rows, columns = bounds.clip_to_frame((energy.shape[0], energy.shape[1])).slices
        is_in_window = cv2.dilate(is_over[rows, columns], WINDOW_KERNEL) > 0
        _reduce_levels(levels[rows, columns], is_in_window & (dither[rows, columns] < fraction))
        energy[rows, columns] = _compute_energy(levels[rows, columns])
        fraction *= 2
    min_fraction = 0.002
    while (excess := cv2.norm(levels, cv2.NORM_L2SQR) - float(budget.total)) > 0:
        # One level less on every pixel would remove 2 |level| - 1 from each nonzero value.
        removable = 2 * cv2.norm(levels, cv2.NORM_L1) - np.count_nonzero(levels)
        _reduce_levels(levels, dither < 1.05 * excess / removable + min_fraction)
        min_fraction *= 4  # the pixels chosen so far may all be zero by now


def _reduce_levels(levels: Array, mask: Array) -> None:
    cv2.subtract(levels, np.sign(levels), levels, mask.view(np.uint8))


def _compute_energy(levels: Array) -> Array:
    return cv2.transform(cv2.multiply(levels, levels, dtype=cv2.CV_32F), CHANNEL_SUM)


@lru_cache(maxsize=2)
def _get_dither_pattern(height: int, width: int) -> Array:
    """Return fixed uniform values from 0 to 1. They stay the same from frame to frame, which avoids flicker."""
    return np.random.default_rng(0).random((height, width), np.float32)


def _write_keyframe_positions(positions: Array, region: Box, grid: Grid, keyframe_grid: Grid, frame_size: Size) -> None:
    """For the pixels of `region` under `grid`, write into `positions` (h, w, 2) their (x, y) in the keyframe."""
    cell_positions = grid.compute_source_positions(keyframe_grid)
    to_keyframe = compute_crop_matrices(keyframe_grid.crops, grid.size)
    from_frame = np.linalg.inv(compute_crop_matrices(grid.crops, grid.size))
    for index, crop in enumerate(grid.crops):
        bounds = compute_bounds([crop], frame_size)
        if bounds.area:
            target = positions[Box(*np.subtract(bounds, region[:2] * 2)).slices]
            matrix = from_frame[index] @ [[1, 0, bounds.left], [0, 1, bounds.top], [0, 0, 1]]
            source = cv2.transform(cell_positions[index], to_keyframe[index, :2])
            cv2.warpAffine(source, matrix[:2], target.shape[1::-1], target, INVERSE_BILINEAR, cv2.BORDER_TRANSPARENT)
