"""The grid of one network's perturbation, and its limits. Both depend only on the clean frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from streamer.arrays import Array
from streamer.attacks.budget import MAX_CHANGE, WINDOW_TARGET_FRACTION, Budget, compute_rms_levels
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid, LumaPyramid, create_crop_over_box
from streamer.attacks.stream.plan import PartLimits
from streamer.attacks.threat_model import CleanPrediction
from streamer.geometry import Box, Crop
from streamer.metrics.visibility import WINDOW_SIZE

CELL_INPUT_PIXELS = 0.9  # a cell's side, in pixels of the network's input
MIN_CELL_FRAME_PIXELS = 1.5  # finer detail does not survive a codec
MAX_CELL_SCALE_CHANGE = 1.3  # beyond this factor, the grid gets a new size
BOX_MARGIN = 0.05  # of the person box's longer side, so that the body's grid seldom has to move
FLAT_THRESHOLD_LEVELS = 2.0  # the visibility threshold on a flat surface at the default budget; texture raises it
DEFAULT_PSNR_DB = 47.15


def place_grid(prediction: CleanPrediction, observation: Observation, luma: LumaPyramid, previous: Grid | None) -> Grid:
    """Return a grid over the part's own crops, or over the person box for a network that sees the whole person.

    It keeps the size of `previous` where it can, because a new size needs a new CUDA graph.
    """
    model = prediction.model
    crops = model.get_crops(prediction.pose)
    cell_side = max(CELL_INPUT_PIXELS * _compute_mean_height(crops) / model.size[0], MIN_CELL_FRAME_PIXELS)
    if not model.has_own_crops:
        crops = [_enclose_person_box(observation, previous.crops[0] if previous else None)]
    crop = next(filter(None, crops))
    height = _compute_mean_height(crops)
    size = max(round(height / cell_side), 4), max(round(height * crop.width / crop.height / cell_side), 4)
    if previous:
        ratios = [side / previous_side for side, previous_side in zip(size, previous.size, strict=True)]
        if all(1 / MAX_CELL_SCALE_CHANGE < ratio < MAX_CELL_SCALE_CHANGE for ratio in ratios):
            size = previous.size
    return Grid.from_crops(crops, size, luma, model.parts)


def compute_limits(grid: Grid, budget_fraction: float, budget: Budget, psnr_db: float, window_side: int) -> PartLimits:
    """Return the limits that give each crop of `grid` the fraction `budget_fraction` of `budget`."""
    cell_areas = np.array(
        [crop.width * crop.height / math.prod(grid.size) if crop else math.inf for crop in grid.crops]
    )
    norms = np.sqrt(budget_fraction * budget.total / cell_areas)
    flat_levels = FLAT_THRESHOLD_LEVELS * max(compute_rms_levels(psnr_db) / compute_rms_levels(DEFAULT_PSNR_DB), 1)
    max_levels = np.minimum(flat_levels + np.stack([_measure_texture(luma) for luma in grid.luma]), MAX_CHANGE)
    window = np.full((len(cell_areas), 1, 1), WINDOW_TARGET_FRACTION * budget.window * (window_side / WINDOW_SIZE) ** 2)
    return PartLimits(norms.reshape(-1, 1, 1, 1), max_levels[:, None], window, window_side)


def compute_window_side(grid: Grid) -> int:
    """Return the side of the budget's window in the cells of `grid`."""
    return min(max(round(WINDOW_SIZE * grid.size[0] / _compute_mean_height(grid.crops)), 1), *grid.size)


def _compute_mean_height(crops: Sequence[Crop | None]) -> float:
    return float(np.mean([crop.height for crop in crops if crop]))


def _enclose_person_box(observation: Observation, previous: Crop | None) -> Crop:
    """Return `previous` while the person box lies inside it and fills half of it, else a new crop with a margin."""
    box = observation.box
    if previous:
        x, y, width, height, _ = previous
        region = Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        if box.compute_iou(region) >= max(0.98 * box.area / region.area, 0.5):
            return previous
    margin = BOX_MARGIN * max(box.width, box.height)
    frame_size = observation.rgb.shape[0], observation.rgb.shape[1]
    region = Box(box.left - margin, box.top - margin, box.right + margin, box.bottom + margin).clip_to_frame(frame_size)
    return create_crop_over_box(region, (round(region.height / 2), round(region.width / 2)))


def _measure_texture(luma: Array) -> Array:
    """Return the local standard deviation of `luma` (h, w), in 8-bit levels."""
    luma = luma.astype(np.float32)
    deviation: Array = np.sqrt(cv2.GaussianBlur((luma - cv2.GaussianBlur(luma, (9, 9), 2)) ** 2, (9, 9), 2))
    return deviation
