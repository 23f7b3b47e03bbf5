"""Limits on the frame size, frame rate and timestamps of every source."""

from typing import SupportsFloat

from streamer.errors import UserError

MAX_SIDE = 8192  # pixels
DECODER_LIMIT_OPTIONS = {"max_pixels": str(MAX_SIDE**2)}
MAX_FRAME_GAP_S = 10.0  # FFmpeg also treats a longer gap as a timestamp discontinuity
DEFAULT_FPS = 30.0  # for a source that declares no frame rate
MIN_DECLARED_FPS = 0.1
MAX_DECLARED_FPS = 240


def select_plausible_fps(*candidates: SupportsFloat | None) -> float | None:
    """Return the first candidate from MIN_DECLARED_FPS to MAX_DECLARED_FPS, or None.

    Browser recordings and some cameras declare their clock rate as their frame rate.
    """
    rates = (float(candidate) for candidate in candidates if candidate)
    return next((fps for fps in rates if MIN_DECLARED_FPS <= fps <= MAX_DECLARED_FPS), None)


def check_frame_size(source_name: str, width: int, height: int) -> None:
    """Raise `UserError` if `width` or `height` exceeds MAX_SIDE."""
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"{source_name} is {width}x{height}, above the limit of {MAX_SIDE} pixels per side. Scale it down."
        )
