"""Universal perturbations in the crop space of the hand and face networks, learnt as a live run goes."""

import cv2
import numpy as np

from streamer.arrays import Array
from streamer.attacks.grid import Grid
from streamer.attacks.threat_model import Parts
from streamer.geometry import Size

DECAY = 0.8  # of the moving average, per keyframe


class UniversalPerturbations:
    """Averages each crop's perturbation over frames, which keeps the component that does not depend on the image.

    A hand or face that enters the view starts from that average, since a live run on a CPU has few steps to spare.
    """

    def __init__(self) -> None:
        self._averages: dict[tuple[Parts, int], Array] = {}  # (3, h, w), by network and crop index

    def update_averages(self, grid: Grid, values: Array) -> None:
        """Add the `values` (N, 3, h, w) of the crops of `grid` that are in view."""
        for index, crop in enumerate(grid.crops):
            if crop:
                average = self._averages.get((grid.parts, index), values[index])
                self._averages[grid.parts, index] = DECAY * _resize(average, grid.size) + (1 - DECAY) * values[index]

    def replace_new_crops(self, grid: Grid, is_new: Array, initialization: Array) -> None:
        """Overwrite `initialization` (N, 3, h, w) with the average of each crop that `is_new` and has one."""
        for index in np.flatnonzero(is_new).tolist():
            if (average := self._averages.get((grid.parts, index))) is not None:
                initialization[index] = _resize(average, grid.size)


def _resize(values: Array, size: Size) -> Array:
    return np.stack([cv2.resize(plane, size[::-1], interpolation=cv2.INTER_CUBIC) for plane in values])
