"""The budget: the limits on a perturbation of an 8-bit frame. `projection` enforces them."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamer.geometry import Box
from streamer.metrics.visibility import MAX_PIXEL_VALUE, WINDOW_SIZE

MAX_CHANGE = 16  # 8-bit levels, for any one value
WINDOW_MARGIN_DB = 10.15  # how far a window's PSNR may lie below the person box's limit
WINDOW_TARGET_FRACTION = 0.96  # of the window limit; the remainder absorbs rounding


def compute_rms_levels(psnr_db: float) -> float:
    """Return the RMS change, in 8-bit levels, that corresponds to `psnr_db`."""
    return float(MAX_PIXEL_VALUE / 10 ** (psnr_db / 20))


class Budget(NamedTuple):
    """Limits on the squared change in 8-bit levels, summed over pixels and channels. Each is a 0-d array or tensor."""

    total: Any  # over the frame
    window: Any  # over any 16x16 window; None for no limit

    @classmethod
    def from_psnr(cls, psnr_db: float, box: Box, *, limit_windows: bool = True) -> Self:
        """Return the budget that keeps the PSNR over the person box `box` at or above `psnr_db`."""
        total = 3 * box.area * compute_rms_levels(psnr_db) ** 2
        window = 3 * WINDOW_SIZE**2 * compute_rms_levels(psnr_db - WINDOW_MARGIN_DB) ** 2
        return cls(np.array(total), np.array(window) if limit_windows else None)
