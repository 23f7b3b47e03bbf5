"""The option parser that the command line, config files, the Python API and `eval` share.

The fields of a pydantic model define the options. Values arrive as text or in their own type.
"""

import difflib
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from streamer.config.yaml_files import normalize_key
from streamer.errors import UserError

NULL_LITERALS = ("", "~", "null", "none")
BITRATE_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)\s*([km]?)(?:b(?:it)?(?:ps|/s)?)?")
BITRATE_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
SOURCE_NAME_PATTERN = re.compile(r"demo(:webcam)?|browser|whip|webcam(:\d+)?", re.IGNORECASE)
COMPONENT_OPTIONS = ("goal", "attack", "defense", "estimator")  # each takes a built-in name or a plugin spec

type OptionValues = Mapping[str, object]


def format_flag(name: str) -> str:
    """Return the command-line flag of a field: `--max-side` for `max_side`."""
    return "--" + name.replace("_", "-")


def normalize_option_names(
    values: OptionValues, valid_names: Collection[str], location: str = "", command: str = "run"
) -> dict[str, object]:
    """Return `values` keyed by field name, and reject unknown keys.

    Args:
        values: Option values, keyed in any spelling that `normalize_key` accepts.
        valid_names: The field names that may occur.
        location: For the error message, such as " in config.yaml".
        command: The command whose `--help` lists the options.
    """
    normalized = {normalize_key(str(key)): value for key, value in values.items()}
    for key in normalized:
        if key not in valid_names:
            name = re.split(r"\W", key)[0][:40]  # the rest of a mistyped line may contain a password
            matches = difflib.get_close_matches(name, valid_names, n=1)
            remedy = f"Did you mean {matches[0]!r}?" if matches else f"`posedrift {command} --help` lists them."
            raise UserError(f"There is no {'setting' if command == 'run' else 'option'} {name!r}{location}. {remedy}")
    return normalized


def parse_options[Model: BaseModel](
    model: type[Model], overrides: OptionValues, file_values: OptionValues | None = None, config: Path | None = None
) -> Model:
    """Convert and validate option values.

    Args:
        model: Defines the options' types, defaults and descriptions.
        overrides: Values from the command line or Python, by field name. They take precedence over `file_values`.
        file_values: Values from a config file, by field name.
        config: The path of that file, for messages.

    Returns:
        An instance of `model`.

    Raises:
        UserError: If a value is invalid. The message names the option and where it was given.
    """
    fields = model.model_fields
    for name, value in overrides.items():
        _reject_missing_value(name, value, fields[name])
    values = {**(file_values or {}), **overrides}
    for name, value in values.items():
        # An unfilled template would otherwise run the demo or remove a limit silently.
        if isinstance(value, str) and not value:
            logging.getLogger(__name__).warning("%s is empty in %s, so it has its default.", name, config)
    converted = {name: _convert_value(name, value, fields[name]) for name, value in values.items()}
    try:
        return model.model_validate({name: value for name, value in converted.items() if value is not None})
    except ValidationError as error:
        origins = {name: format_flag(name) if name in overrides else f"{name} in {config}" for name in fields}
        raise UserError(_describe_validation_error(error, values, origins, fields)) from None


def _reject_missing_value(name: str, value: object, field: FieldInfo) -> None:
    if not isinstance(value, str):
        return
    if not value.strip():  # for example an unset shell variable, which must not remove a limit
        raise UserError(f"The value for {name.replace('_', '-')} is empty. Give one, or leave the option out.")
    if not _is_optional(field) and _convert_value(name, value, field) is None:
        raise UserError(f"{format_flag(name)} needs a value, not {value.strip()!r}. {field.description or ''}")


def _describe_validation_error(
    error: ValidationError, values: OptionValues, origins: Mapping[str, str], fields: Mapping[str, FieldInfo]
) -> str:
    # A union reports one error per member. That of the mapping, whose location is longer, is the most specific.
    specific_details = (item for item in error.errors() if len(item["loc"]) > 2 or item["type"] == "value_error")
    detail = next(specific_details, error.errors()[0])
    if not detail["loc"]:
        return f"These settings are incompatible. {detail['msg']}."
    name = str(detail["loc"][0])
    value = detail["input"] if isinstance(detail["loc"][-1], int) else values.get(name)  # an int indexes a list
    quoted_value = "this" if name == "source" else f"{value!r:.60}"  # a URL may contain a password
    cause = detail["msg"].removeprefix("Value error, ")
    if detail["type"].endswith("_parsing") and re.fullmatch(r"\s*\d+,\d+\s*[\w/]*\s*", str(value)):
        cause = "Write decimals with a point, and no comma between thousands"
    elif detail["type"] == "int_parsing" and name == "bitrate":
        cause = "It is not a rate"
    description = fields[name].description or ""
    return f"Cannot use {quoted_value} for {origins[name]}. {cause[0].upper()}{cause[1:]}. {description}".strip()


def _is_optional(field: FieldInfo) -> bool:
    return field.default in (None, ())


def _convert_value(name: str, value: object, field: FieldInfo) -> object:
    """Return `value` in the form that pydantic expects, or None to select the default."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name == "vmc" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if name == "max_drift" and isinstance(value, dict):
        return {normalize_key(str(key)): limit for key, limit in value.items()} or "{}"
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in NULL_LITERALS and (_is_optional(field) or text.lower() != "none"):
        return None
    if name in _TEXT_PARSERS:
        return _TEXT_PARSERS[name](text)
    if Path in (field.annotation, *get_args(field.annotation)):
        return os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    is_builtin_name = name in COMPONENT_OPTIONS and not re.search(r"[.:/\\]", text)  # a path or module keeps its case
    return text.lower() if is_builtin_name or get_origin(field.annotation) is Literal else text


def _parse_bitrate(text: str) -> int | str:
    match = BITRATE_PATTERN.fullmatch(text.lower())
    return round(float(match[1][:20]) * BITRATE_MULTIPLIERS[match[2]]) if match else text


def _parse_drift_limits(text: str) -> dict[str, str] | str:
    text = re.sub(r"(?<=\d) ?(mm|px)\b", "", text.lower())
    entries = [re.split(r"\s*[=:]\s*", entry.strip(), maxsplit=1) for entry in text.strip(",").split(",")]
    limits = {normalize_key(entry[0]) if len(entry) == 2 else "all": entry[-1] for entry in entries}
    is_valid = len(limits) == len(entries) and any(len(entry) == 2 for entry in entries)
    return limits if is_valid else text  # a bare number, or a duplicate name, which then fails validation


def _normalize_source(text: str) -> str:
    return text.lower() if SOURCE_NAME_PATTERN.fullmatch(text) and not Path(text).exists() else text


_TEXT_PARSERS: dict[str, Callable[[str], object]] = {
    "bitrate": _parse_bitrate,
    "max_drift": _parse_drift_limits,
    "source": _normalize_source,
    "vae_size": lambda text: re.sub(r" ?[X×x] ?", "x", text),  # noqa: RUF001
    "vmc": lambda text: tuple(re.findall(r"[^\s,]+", text)),
}
