"""MediaPipe's temporal filter."""

import math
from typing import Literal

import numpy as np

from streamer.arrays import Array

# What is filtered: the next crop, as in Holistic; the landmarks, as in Tasks on video; or nothing.
Smoothing = Literal["crop", "outputs", "nothing"]
SPEED_CUTOFF_HZ = 1.0


class OneEuroFilter:
    """The One Euro filter: a low-pass filter whose cutoff rises by `beta` hertz per unit of speed."""

    def __init__(self, min_cutoff_hz: float, beta: float, min_interval_s: float = 1e-6) -> None:
        self.min_cutoff_hz = min_cutoff_hz
        self.beta = beta
        self.min_interval_s = min_interval_s
        self._time_s: float | None = None

    def __call__(self, values: Array, time_s: float, scale: float = 1.0) -> Array:
        """Filter one sample.

        Args:
            values: An array of the same shape in every call.
            time_s: The sample's time.
            scale: The object's size in the unit of `values`. Speed is measured in multiples of it per second.

        Returns:
            The filtered values, of the same shape.
        """
        if self._time_s is None:
            self._filtered = values
            self._speed = np.zeros_like(values)
        else:
            elapsed_s = max(time_s - self._time_s, self.min_interval_s)

            def apply_low_pass(old: Array, new: Array, cutoff_hz: Array | float) -> Array:
                blended: Array = old + (new - old) / (1 + 1 / (math.tau * cutoff_hz * elapsed_s))
                return blended

            self._speed = apply_low_pass(
                self._speed, (values - self._raw) / max(scale, 1e-6) / elapsed_s, SPEED_CUTOFF_HZ
            )
            self._filtered = apply_low_pass(
                self._filtered, values, self.min_cutoff_hz + self.beta * np.abs(self._speed)
            )
        self._raw: Array = values
        self._time_s = time_s
        return self._filtered


def create_pixel_filter() -> OneEuroFilter:
    """Create Tasks' filter for body or face landmarks in pixels."""
    return OneEuroFilter(0.05, 80.0)
