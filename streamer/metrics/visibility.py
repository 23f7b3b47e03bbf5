"""Metrics of how visible a perturbation is. Images are (H, W, 3) uint8 RGB."""

import math

import cv2
import numpy as np

from streamer.arrays import Array, Rgb

MAX_PIXEL_VALUE = 255
WINDOW_SIZE = 16  # pixels per side
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def compute_psnr_db(squared_error: float, area: float) -> float:
    """Return the PSNR, which is infinite if `squared_error` is zero.

    Args:
        squared_error: Summed over pixels and the three channels, in 8-bit levels.
        area: The number of pixels to average over.
    """
    return 10 * math.log10(MAX_PIXEL_VALUE**2 * 3 * area / squared_error) if squared_error else math.inf


def compute_squared_error(image: Rgb, other_image: Rgb) -> int:
    """Return the squared difference summed over pixels and channels, in 8-bit levels."""
    return round(cv2.norm(image, other_image, cv2.NORM_L2SQR))


def compute_window_psnr_db(image: Rgb, other_image: Rgb) -> float:
    """Return the PSNR of the 16x16 window that differs most. The images are reflected at their borders."""
    difference = cv2.absdiff(image, other_image)
    left, top, width, height = cv2.boundingRect(difference.reshape(len(difference), -1))
    rows = slice(max(top - WINDOW_SIZE, 0), top + height + WINDOW_SIZE)
    columns = slice(max(left // 3 - WINDOW_SIZE, 0), (left + width) // 3 + WINDOW_SIZE + 1)
    planes = cv2.split(difference[rows, columns])
    squared_errors = np.zeros(planes[0].shape, np.float32)
    for plane in planes:
        cv2.accumulateSquare(plane, squared_errors)
    window_sums = cv2.boxFilter(squared_errors, -1, (WINDOW_SIZE, WINDOW_SIZE), normalize=False)
    return compute_psnr_db(float(window_sums.max()), WINDOW_SIZE**2)


def compute_max_change(image: Rgb, other_image: Rgb) -> int:
    """Return the L-infinity distance, in 8-bit levels."""
    return int(cv2.norm(image, other_image, cv2.NORM_INF))


def compute_ssim(image: Rgb, other_image: Rgb) -> float:
    """Return the mean structural similarity of the luma, with the standard 11x11 Gaussian window."""

    def compute_local_mean(values: Array) -> Array:
        return cv2.GaussianBlur(values, (11, 11), 1.5)

    x, y = (cv2.transform(rgb.astype(np.float32), LUMA_WEIGHTS[None]) for rgb in (image, other_image))
    mean_x = compute_local_mean(x)
    mean_y = compute_local_mean(y)
    squared_means = mean_x**2 + mean_y**2
    variances = compute_local_mean(x * x + y * y) - mean_x**2 - mean_y**2
    # Both terms are written as 1 - difference, which keeps their precision in float32.
    squared_shift = (mean_x - mean_y) ** 2
    luminance = 1 - squared_shift / (squared_means + (0.01 * MAX_PIXEL_VALUE) ** 2)
    structure = 1 - (compute_local_mean((x - y) ** 2) - squared_shift) / (variances + (0.03 * MAX_PIXEL_VALUE) ** 2)
    return float(np.mean(luminance * structure))


def compute_flicker(previous: tuple[Rgb, Rgb], current: tuple[Rgb, Rgb], area: float) -> float:
    """Return the RMS change of the perturbation between two frames, in 8-bit levels.

    Args:
        previous: The source and the sent image of the earlier frame.
        current: The same of the later frame.
        area: The number of pixels to average over.
    """
    old, new = (cv2.subtract(sent, source, dtype=cv2.CV_16S) for source, sent in (previous, current))
    return float(cv2.norm(old, new, cv2.NORM_L2) / math.sqrt(3 * area))
