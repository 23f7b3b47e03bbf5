"""A defense: posedrift run --defense examples/my_defense.py:Bilateral"""

import cv2

import posedrift


class Bilateral(posedrift.Defense):
    """Smooths faint detail and keeps edges."""

    def filter(self, rgb):
        """Map a (height, width, 3) uint8 frame to another, without modifying `rgb` or keeping state."""
        return cv2.bilateralFilter(rgb, 7, 12, 3)
