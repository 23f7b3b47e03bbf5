"""Test images that encode their frame number, and a polling helper."""

import time

import cv2
import numpy as np

BARCODE_BITS = 16


def make_texture(size=(120, 160), seed=0):
    """Return a smooth random RGB image of `size` (height, width)."""
    coarse = np.random.default_rng(seed).integers(30, 226, (4, 5, 3), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_LINEAR)


def make_numbered_image(number, size=(120, 160)):
    """Return an image with `number` as a barcode above a texture that moves with it."""
    rgb = np.roll(make_texture(size), 2 * number, axis=1)
    bars = (number >> np.arange(BARCODE_BITS) & 1) * 200 + 25
    rgb[: size[0] // 4] = bars[np.arange(size[1]) * BARCODE_BITS // size[1], None]
    return rgb


def read_image_number(rgb):
    """Decode the barcode of `make_numbered_image`."""
    height, width = rgb.shape[:2]
    bars = rgb[height // 8, ((np.arange(BARCODE_BITS) + 0.5) * width / BARCODE_BITS).astype(int), 1]
    return int((bars > 125) @ (1 << np.arange(BARCODE_BITS)))


def compute_mean_error(first, second):
    """Return the mean absolute difference of two images, in 8-bit levels."""
    return np.abs(first.astype(float) - second).mean()


def wait_until(condition, timeout=30):
    """Poll `condition` for up to `timeout` seconds, at an interval that grows from 10 to 100 ms."""
    start_s = time.monotonic()
    while not condition():
        elapsed_s = time.monotonic() - start_s
        assert elapsed_s < timeout, "timed out"
        time.sleep(min(0.01 + elapsed_s / 50, 0.1))
