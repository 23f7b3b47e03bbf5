"""Stateless defenses that filter each frame before the estimator receives it."""

import cv2
import numpy as np

from streamer.arrays import Rgb
from streamer.defenses.base import BackwardApproximation, Defense


class Jpeg(Defense):
    """JPEG compression and decompression."""

    QUALITY = 50

    def filter(self, rgb: Rgb) -> Rgb:
        _, data = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, self.QUALITY])
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))


class Median(Defense):
    """A 5x5 median filter."""

    def filter(self, rgb: Rgb) -> Rgb:
        return cv2.medianBlur(rgb, 5)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation:
        return BackwardApproximation(1.4)  # the standard deviation of a 5x5 box kernel


class Blur(Defense):
    """A Gaussian blur."""

    SIGMA = 3.0  # pixels

    def filter(self, rgb: Rgb) -> Rgb:
        return cv2.GaussianBlur(rgb, (0, 0), self.SIGMA)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation:
        return BackwardApproximation(self.SIGMA)


class BitDepth(Defense):
    """Quantization to four bits per channel."""

    def filter(self, rgb: Rgb) -> Rgb:
        return (rgb & 0xF0) | 0x08


class Coring(Defense):
    """Moves each value by up to `levels` towards a Gaussian blur of `sigma` pixels.

    This removes all detail that is faint enough to be an invisible perturbation, and keeps strong edges.
    """

    DOWNSCALE_FACTOR = 4  # the blur runs at this reduced resolution, for speed

    def __init__(self, levels: int = 16, sigma: float = 9.0) -> None:
        self.levels = levels
        self.sigma = sigma

    def filter(self, rgb: Rgb) -> Rgb:
        # OpenCV adds a scalar several times faster to one channel than to three. `dst` avoids allocations.
        values = rgb.reshape(len(rgb), -1)
        filtered = self._blur(rgb).reshape(values.shape)
        levels = np.full(1, float(self.levels))
        bound = cv2.subtract(values, levels)
        cv2.max(filtered, bound, dst=filtered)
        cv2.min(filtered, cv2.add(values, levels, dst=bound), dst=filtered)
        return filtered.reshape(rgb.shape)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation:
        return BackwardApproximation(self.sigma, (cv2.absdiff(rgb, self._blur(rgb)) > self.levels).astype(np.float32))

    def _blur(self, rgb: Rgb) -> Rgb:
        height, width = rgb.shape[:2]
        small = cv2.resize(
            rgb,
            (max(width // self.DOWNSCALE_FACTOR, 1), max(height // self.DOWNSCALE_FACTOR, 1)),
            interpolation=cv2.INTER_AREA,
        )
        return cv2.resize(cv2.GaussianBlur(small, (0, 0), self.sigma / self.DOWNSCALE_FACTOR), (width, height))
