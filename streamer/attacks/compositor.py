"""Adds the values of grids to a frame, within the budget."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from streamer.attacks import image_ops
from streamer.attacks.budget import Budget
from streamer.attacks.grid import Grid, compute_bounds, compute_crop_matrices
from streamer.attacks.projection import add_unbounded, project_to_budget
from streamer.geometry import Box, Size


class Compositor(NamedTuple):
    """The geometry and budget of one frame. It holds arrays on the host, and tensors after `move_to_device`."""

    region: Box  # the part of the frame that can change
    region_to_grids: list[Any]  # one (N, 2, 3) per grid, from the region's pixels to the grid's cells
    budget: Budget | None  # None only for a baseline that runs as it was published

    @classmethod
    def from_grids(cls, grids: Sequence[Grid], frame_size: Size, budget: Budget | None, device: str) -> Self:
        """On a CPU the region bounds the grids. Elsewhere it is the whole frame, because a graph needs fixed shapes."""
        region = Box(0, 0, frame_size[1], frame_size[0])
        if device == "cpu":
            bounds = compute_bounds([crop for grid in grids for crop in grid.crops], frame_size)
            region = bounds if bounds.area else region
        offset = np.array([[1, 0, region.left], [0, 1, region.top], [0, 0, 1]])
        matrices = [(np.linalg.inv(compute_crop_matrices(grid.crops, grid.size)) @ offset)[:, :2] for grid in grids]
        return cls(region, matrices, budget)

    def composite(self, frame: Tensor, values: Sequence[Tensor]) -> Tensor:
        """Return `frame` (H, W, 3) uint8 plus `values`, one (N, 3, h, w) per grid, projected onto the budget."""
        source = frame[self.region.slices]
        change = values[0].new_zeros(3, *source.shape[:2])
        for grid_values, matrices in zip(values, self.region_to_grids, strict=True):
            image_ops.add_warped(change, grid_values.detach(), matrices)
        perturbed = frame.clone()
        perturbed[self.region.slices] = (
            add_unbounded(source, change) if self.budget is None else project_to_budget(source, change, self.budget)
        )
        return perturbed
