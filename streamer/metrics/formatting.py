"""Formats lengths and frame counts."""

import math

MAX_DECIMAL_COUNT = 6


def format_length(length: float, unit: str = "") -> str:
    """Return a non-negative length with one decimal. Below 0.1 it has two significant digits, so it never reads 0.0."""
    decimal_count = min(1 - math.floor(math.log10(length)), MAX_DECIMAL_COUNT) if 0 < length < 0.1 else 1
    return f"{length:z.{decimal_count}f} {unit}".rstrip()


def format_frame_count(count: int, noun: str = "frame") -> str:
    """Return `count` with `noun` in the matching number, such as "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
