"""The preview images that the monitor shows."""

import cv2

from streamer.arrays import Rgb

MAX_PREVIEW_SIDE = 480
DIFFERENCE_GAIN = 10


def encode_previews(control: Rgb, perturbed: Rgb) -> dict[str, bytes]:
    """Return downscaled JPEGs of two (height, width, 3) frames and of their amplified difference."""
    scale = min(MAX_PREVIEW_SIDE / max(control.shape), 1)
    images = {
        name: cv2.cvtColor(cv2.resize(rgb, None, fx=scale, fy=scale), cv2.COLOR_RGB2BGR)
        for name, rgb in (("control", control), ("perturbed", perturbed))
    }
    images["difference"] = cv2.addWeighted(
        images["perturbed"], DIFFERENCE_GAIN, images["control"], -DIFFERENCE_GAIN, 128
    )
    return {
        name: cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes() for name, bgr in images.items()
    }
