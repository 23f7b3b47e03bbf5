import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def measure_change(rgb, perturbed, box):
    """Return the PSNR in the box and in the worst window, and the largest change, without the product's arithmetic."""
    change = perturbed.astype(float) - rgb
    squared = np.square(change).mean(2)
    worst = sliding_window_view(sliding_window_view(squared, 16, 0).mean(-1), 16, 1).mean(-1).max()
    with np.errstate(divide="ignore"):
        return *(10 * np.log10(255**2 / np.array([squared.sum() / box.area, worst]))), np.abs(change).max()
