"""Formats settings, and the differences between two stretches' settings."""

from collections.abc import Mapping
from typing import Any


def describe_change(previous: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Return the settings of `current` that differ from `previous`, such as "defense: jpeg, psnr: 40"."""
    changes = (f"{key}: {format_setting(key, value)}" for key, value in current.items() if previous.get(key) != value)
    return ", ".join(changes) or "restarted"


def format_setting(key: str, value: object) -> str:
    """Return the value of the setting `key` as it would be typed on the command line."""
    if value is None or isinstance(value, bool):
        return {None: "default", True: "yes", False: "no"}[value]
    if isinstance(value, int | float):
        return f"{value / 1e6:g}M" if key == "bitrate" else f"{value:.15g}"
    return str(value)
