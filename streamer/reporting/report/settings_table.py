"""Formats a run's settings and provenance for the report."""

from collections.abc import Mapping
from typing import Any

from streamer.metrics.setting_changes import format_setting

type SettingsTree = dict[str, str | SettingsTree]
# Where a run is displayed or stored does not affect its result.
HIDDEN_SETTINGS = ("provenance", "headless", "host", "port", "out", "trace", "record", "vmc", "avatar", "vae_cache")


def format_settings(settings: Mapping[str, Any]) -> SettingsTree:
    """Return the settings as text, without those that are empty or in `HIDDEN_SETTINGS`."""
    values = {key: _format_value(key, value) for key, value in settings.items() if key not in HIDDEN_SETTINGS}
    return {key: value for key, value in values.items() if value}


def _format_value(key: str, value: Any) -> str | SettingsTree:
    if isinstance(value, dict):
        return format_settings(value)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else format_setting(key, value)


def flatten_setting(value: str | SettingsTree) -> str:
    """Return a value of `format_settings` as one line."""
    if isinstance(value, str):
        return value
    return ", ".join(f"{key}={flatten_setting(item)}" for key, item in value.items())
