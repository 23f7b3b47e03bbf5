"""The control stream's PSNR after the link, from luma samples of the source that are sent with each frame.

A sample is the mean of a small block, so that a codec that only removes sensor noise is not penalized.
"""

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.geometry import Box
from streamer.metrics.visibility import LUMA_WEIGHTS, compute_psnr_db

LUMA_SAMPLE_COUNT = 256
MIN_SAMPLES_IN_BOX = 16
BLOCKS_PER_SIDE = 200  # along the frame's longer side: about the input resolution of a pose network
ROUNDING_VARIANCE = 1 / 12


def sample_luma(rgb: Rgb, frame_index: int) -> bytes:
    """Return the mean luma of `LUMA_SAMPLE_COUNT` blocks of `rgb`, one byte each. `frame_index` selects the blocks."""
    offsets = np.arange(max(round(max(rgb.shape) / BLOCKS_PER_SIDE), 2))
    rows, columns = (
        np.minimum(starts[:, None] + offsets, size - 1)
        for starts, size in zip(_get_sample_positions(rgb, frame_index), rgb.shape[:2], strict=True)
    )
    samples: Array = np.rint((rgb[rows[:, :, None], columns[:, None]] @ LUMA_WEIGHTS).mean((1, 2))).astype(np.uint8)
    return samples.tobytes()


def compute_link_psnr_db(source_luma: bytes, received: Rgb, frame_index: int, box: Box | None) -> float:
    """Return the PSNR of a received frame's luma samples against the source's.

    Args:
        source_luma: `sample_luma` of the source frame.
        received: (H, W, 3) uint8.
        frame_index: The index that `source_luma` was sampled with.
        box: The person box in pixels. Only its samples count, if there are at least `MIN_SAMPLES_IN_BOX`.
    """
    source_samples = np.frombuffer(source_luma, np.uint8)
    received_samples = np.frombuffer(sample_luma(received, frame_index), np.uint8)
    squared_errors = np.square(source_samples.astype(float) - received_samples)
    if box:
        rows, columns = _get_sample_positions(received, frame_index)
        inside = (box.left <= columns) & (columns < box.right) & (box.top <= rows) & (rows < box.bottom)
        squared_errors = squared_errors[inside] if inside.sum() >= MIN_SAMPLES_IN_BOX else squared_errors
    return compute_psnr_db(3 * max(float(squared_errors.mean()), ROUNDING_VARIANCE), 1)


def _get_sample_positions(rgb: Rgb, frame_index: int) -> tuple[Array, Array]:
    """Return rows and columns from the R2 low-discrepancy sequence, which needs no RNG shared between the hosts."""
    indices = np.arange(frame_index * LUMA_SAMPLE_COUNT, (frame_index + 1) * LUMA_SAMPLE_COUNT)[:, None]
    rows, columns = (indices * (0.5698402909980532, 0.7548776662466927) % 1 * rgb.shape[:2]).astype(int).T
    return rows, columns
