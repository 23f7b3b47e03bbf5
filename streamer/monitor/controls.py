"""The settings that a client may change during a run."""

import re
import threading
from collections.abc import Callable, Mapping

from streamer.config.loading import parse_setting
from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.estimators.person import PersonChoice
from streamer.metrics.setting_changes import format_setting

UNITS = {"psnr": "dB"}
FLAG_PATTERN = re.compile(r"--([\w-]+)")


class Controls:
    """The page's controls. Each is named after its option, as in error messages and in the labels of stretches.

    Args:
        settings: The initial settings.
        choices: Maps each control's name to its allowed values, or to an empty list for a number.
        on_change: Called with the name and the parsed value of each change. May block, or raise `UserError`.
    """

    def __init__(
        self, settings: Settings, choices: dict[str, list[str]], on_change: Callable[[str, object], None]
    ) -> None:
        self._on_change = on_change
        self._initial_values = {name: getattr(settings, name) for name in choices}
        self._values = dict(self._initial_values)
        self._choices = {
            name: options and [*options, format_setting(name, self._initial_values[name])]
            for name, options in choices.items()
        }
        self._lock = threading.Lock()

    def apply_change(self, name: str, text: str) -> None:
        """Parse `text` as the option `name`, and call `on_change` if the value differs. Raises `UserError`."""
        try:
            self._parse_and_apply_change(name, text)
        except UserError as error:  # the page has a control `psnr`, and no flag `--psnr`
            message = FLAG_PATTERN.sub(lambda flag: flag[1] if flag[1] in self._choices else flag[0], str(error))
            raise UserError(message) from error

    def _parse_and_apply_change(self, name: str, text: str) -> None:
        # A goal, attack or defense can name a file to import, so a client is restricted to the listed choices.
        if name not in self._choices or (name != "person" and text not in (self._choices[name] or [text])):
            raise UserError(f"This run cannot change {name} to {text}.")
        initial_value = self._initial_values[name]
        value = initial_value if text == format_setting(name, initial_value) else parse_setting(name, text)
        if name == "person" and PersonChoice(value).point and self._lock.locked():  # the person would have moved
            raise UserError("Another change is still being applied. Click again once it is no longer pending.")
        with self._lock:
            if value != self._values[name]:
                self._on_change(name, value)
                self._values[name] = value

    def serialize_controls(self, frame_settings: Mapping[str, object]) -> list[dict[str, object]]:
        """Return each control's state. A value is pending until `frame_settings`, the newest frame's, contains it."""
        return [
            {
                "name": name,
                "unit": UNITS.get(name),
                "hint": Settings.model_fields[name].description,
                "value": format_setting(name, value),
                "choices": self._choices[name]
                and list(dict.fromkeys([*self._choices[name], format_setting(name, value)])),
                "is_pending": value != frame_settings.get(name, self._initial_values[name]),
            }
            for name, value in self._values.items()
        ]
