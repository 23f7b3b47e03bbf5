"""`guard`'s frame filter: coring and random grain, with separate parameters in each part's region."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.defenses.base import BackwardApproximation
from streamer.defenses.filters import Coring
from streamer.geometry import Box, Size
from streamer.metrics.visibility import LUMA_WEIGHTS


class GrainParameters(NamedTuple):
    """The filter of one region. Amplitudes are in 8-bit levels."""

    coring_levels: int
    luma_std: float
    chroma_std: float
    cell_count: int  # grain cells along the region's shorter side, so that the grain scales with the part


class Region(NamedTuple):
    """A rectangle of the frame, and its filter."""

    box: Box  # may extend beyond the frame
    parameters: GrainParameters


CORING_SIGMA = 3.0  # pixels
FRAME_PARAMETERS = GrainParameters(4, 4, 12, 540)
# By the `Pose` field that locates the part. Where regions overlap, the later one applies.
PART_PARAMETERS = {"hands_px": GrainParameters(0, 3, 8, 128), "face_px": GrainParameters(0, 6, 14, 110)}
STRIP_ROW_COUNT = 32  # grain is sampled in strips, whose temporary arrays stay in the CPU cache
REGION_SCALE = 1.7  # a region's side, as a multiple of the longer side of the landmarks' bounding box
MIN_REGION_SIDE = 16  # pixels; smaller values are probably normalized coordinates


def list_part_regions(fields: Mapping[str, Any]) -> Iterator[Region]:
    """Yield a square around each hand and face in `fields`, which holds values by `Pose` field name."""
    for name, parameters in PART_PARAMETERS.items():
        if fields.get(name) is None:
            continue
        instances = np.asarray(fields[name], float)
        for index in np.ndindex(instances.shape[:-2]):
            points = instances[index][:, :2]
            points = points[np.isfinite(points).all(1)]
            if points.shape[1] == 2 and len(points):
                side = REGION_SCALE * np.ptp(points, axis=0).max()
                center = (points.min(0) + points.max(0)) / 2
                if MIN_REGION_SIDE <= side < math.inf:
                    yield Region(Box(*(center - side / 2), *(center + side / 2)), parameters)


def filter_regions(rgb: Rgb, regions: Sequence[Region], rng: np.random.Generator) -> Rgb:
    """Return one random sample of the filtered frame (H, W, 3). Pixels outside `regions` get `FRAME_PARAMETERS`."""
    (_, filtered), *patches = (
        (box, _filter_patch(rgb[box.slices], cell_size, parameters, rng))
        for box, cell_size, parameters in _clip_regions(rgb, regions)
    )
    for box, patch in patches:
        filtered[box.slices] = patch
    return filtered


def linearize_regions(rgb: Rgb, regions: Sequence[Region]) -> BackwardApproximation:
    """Return the derivative of `filter_regions` at `rgb`. The grain is additive, so only the coring has one."""
    mask = np.empty(rgb.shape, np.float32)
    for box, _, parameters in _clip_regions(rgb, regions):
        coring = Coring(parameters.coring_levels, CORING_SIGMA)
        mask[box.slices] = coring.approximate_backward(rgb[box.slices]).passthrough_mask if coring.levels else 1
    return BackwardApproximation(CORING_SIGMA, mask)


def _clip_regions(rgb: Rgb, regions: Sequence[Region]) -> Iterator[tuple[Box, int, GrainParameters]]:
    """Yield the box, grain cell size and parameters of the whole frame, and then of each region that overlaps it."""
    height, width = rgb.shape[:2]
    for box, parameters in (Region(Box(0, 0, width, height), FRAME_PARAMETERS), *regions):
        clipped = box.clip_to_frame((height, width))
        if clipped.area:
            yield clipped, max(round(min(box.width, box.height) / parameters.cell_count), 1), parameters


def _filter_patch(patch: Rgb, cell_size: int, parameters: GrainParameters, rng: np.random.Generator) -> Rgb:
    if parameters.coring_levels:
        patch = Coring(parameters.coring_levels, CORING_SIGMA).filter(patch)
    grain = _sample_grain((patch.shape[0], patch.shape[1]), cell_size, parameters, rng)
    return cv2.addWeighted(patch, 1, grain, 1, -128, dst=grain)


def _sample_grain(size: Size, cell_size: int, parameters: GrainParameters, rng: np.random.Generator) -> Rgb:
    """Return grain (*size, 3), centered on 128, in square cells of `cell_size` pixels."""
    shape = [math.ceil(side / cell_size) for side in size]
    noise_table = _build_noise_table(parameters.chroma_std, parameters.luma_std)
    cells = np.empty((*shape, 3), np.uint8)
    for row in range(0, len(cells), STRIP_ROW_COUNT):
        strip = cells[row : row + STRIP_ROW_COUNT]
        cell_count = strip.size // 3
        table_indices = rng.integers(1 << 32, size=(cell_count + 1) // 2, dtype=np.uint32).view(np.uint16)[:cell_count]
        colors = noise_table.take(table_indices, mode="clip").view(np.uint8).reshape(len(strip), -1, 4)
        cv2.cvtColor(colors, cv2.COLOR_RGBA2RGB, dst=strip)
    if cell_size == 1:
        return cells
    return cv2.resize(cells, size[::-1], interpolation=cv2.INTER_NEAREST)


@lru_cache
def _build_noise_table(chroma_std: float, luma_std: float) -> Array:
    """Return 65,536 noise colours centered on 128, packed as uint32. A lookup is much faster than Gaussian sampling."""
    samples = np.random.default_rng(0).standard_normal((1 << 16, 4))
    levels = 128.5 + chroma_std * (samples - samples[:, :3] @ LUMA_WEIGHTS[:, None]) + luma_std * samples[:, 3:]
    return np.asarray(levels.clip(0, 255).astype(np.uint8).view(np.uint32).ravel())
