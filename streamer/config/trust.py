"""Refuses the options with which somebody else's stored result could run code, use the network or record video."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from streamer.config.parsing import format_flag
from streamer.config.yaml_files import normalize_key, read_yaml_mapping
from streamer.errors import UserError
from streamer.relay.urls import redact_urls, reduce_to_origin
from streamer.runtime.files import escape_control_characters

TRUST_CONFIG_HELP = "Let a stored result given to --config run code, use the network or a camera, and record."
STORED_CONFIG_NAME = "config.yaml"
RUN_FILE_NAMES = ("frames.jsonl", "stretches.jsonl", "poses.jsonl")
GENERIC_RESULT_FILE_NAMES = ("summary.json", "results.json", "report.html")  # other programs use these names too
SOURCE_OPTIONS = ("source", "dataset")
RETYPING_HINTS = {"source": "the source", "dataset": "the dataset", "record": "--record or --no-record"}
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
CAMERA_PATTERN = re.compile(r"(webcam|browser|whip)(:.*)?|/dev/(?!shm/).*", re.IGNORECASE | re.DOTALL)
NETWORK_SOURCE_PATTERN = re.compile(r"(rtsps?|rtmps?|srt):|.*://", re.IGNORECASE | re.DOTALL)
RUNS_CODE = "runs code"
USES_NETWORK = "uses a network address"
OPENS_CAMERA = "opens a camera"
EFFECTS_OF_ANY_VALUE = {
    "judge": "runs a command",
    "vmc": "sends poses to a network address",
    "ray": USES_NETWORK,
    "diffusion_model": "downloads and loads a model",
    "record": "stores video",
    "vae_cache": "stores traces of the video",
    "tls_ca": "changes the check of a camera's certificate",
}


class RestrictedOption(NamedTuple):
    """An option value that a stored result may not supply by itself."""

    name: str
    value: object
    effect: str

    def __str__(self) -> str:
        redact = reduce_to_origin if self.name in SOURCE_OPTIONS else redact_urls
        value = "true" if self.value is True else escape_control_characters(redact(str(self.value)))
        return f"{self.name}: {value:.200} ({self.effect})"


def is_stored_result(config: Path) -> bool:
    """Return whether the value of `--config` is a command's output, as opposed to a YAML file that a user wrote.

    The author of a result controls its content, so a missing `provenance` key proves nothing. Any directory and any
    JSON file is a result, and so is a YAML file that has `provenance` or is beside the files of a result.
    """
    config = Path(os.path.expanduser(config))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if os.path.isdir(config) or config.suffix.lower() == ".json":  # noqa: PTH112 (Path.is_dir raises on a long name)
        return True
    for path in (config, Path(os.path.realpath(config))):
        names = RUN_FILE_NAMES + (GENERIC_RESULT_FILE_NAMES if path.name.lower() == STORED_CONFIG_NAME else ())
        if any(os.path.lexists(path.parent / name) for name in names):
            return True
    # A pipe, as in `--config <(...)`, can be read only once.
    return os.path.isfile(config) and "provenance" in map(normalize_key, read_yaml_mapping(config))  # noqa: PTH113


def check_config_trust(config: Path | None, values: Mapping[str, object], *, trust_config: bool) -> None:
    """Refuse the restricted options that come from a stored result. Call it before anything is loaded or opened.

    Args:
        config: The value of `--config`.
        values: The parsed values that come from `config` and that the user did not override, by field name. Each is
            one value, a list of values, or a list of such mappings, as `rows` is.
        trust_config: The value of `--trust-config`. It must never be read from a file.

    Raises:
        UserError: If `config` is a stored result and is not trusted. The message names every restricted option.
    """
    if config is None or trust_config is True:
        return
    is_stored = is_stored_result(config)
    if not is_stored and config.name.lower() != STORED_CONFIG_NAME:
        return
    if not (options := list(find_restricted_options(values))):
        return
    listing = "".join(f"\n  {line}" for line in dict.fromkeys(map(str, options)))
    if not is_stored:  # the user's own file, or all that remains of a run directory
        logging.getLogger(__name__).warning("%s sets:%s", config, listing)
        return
    flags = dict.fromkeys(RETYPING_HINTS.get(option.name, format_flag(option.name)) for option in options)
    raise UserError(
        f"{config} is a stored result, so these options are refused:{listing}\n"
        f"Give {', '.join(flags)} yourself, or give --trust-config (in Python, trust_config=True) if you trust it."
    )


def find_restricted_options(values: Mapping[str, object]) -> Iterator[RestrictedOption]:
    """Yield each restricted value in `values`, which has the form that `check_config_trust` takes."""
    for name, value in values.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Mapping):
                yield from find_restricted_options(item)
            elif item and (effect := _describe_effect(name, str(item).strip())):
                yield RestrictedOption(name, item, effect)


def _describe_effect(name: str, text: str) -> str | None:
    match name:
        case "goal" | "attack" | "defense":
            return RUNS_CODE if ":" in text else None
        case "estimator":
            return None if _is_data_only_estimator(text) else RUNS_CODE
        case "surrogates":
            return None if all(_is_data_only_estimator(spec.strip()) for spec in text.split(",")) else RUNS_CODE
        case "source" | "dataset":
            if NETWORK_SOURCE_PATTERN.match(text):
                return USES_NETWORK
            resolved_path = os.path.realpath(os.path.expanduser(text)) if "\0" not in text else ""  # noqa: PTH111
            return OPENS_CAMERA if any(map(CAMERA_PATTERN.fullmatch, (text, resolved_path))) else None
        case "host":
            return None if text in LOOPBACK_HOSTS else "listens on a network address"
    return EFFECTS_OF_ANY_VALUE.get(name)


def _is_data_only_estimator(spec: str) -> bool:
    """Return whether `spec` is a name or a file of weights. A form that is not listed here counts as code."""
    name, separator, suffix = spec.partition(":")
    if not separator and re.fullmatch(r"[\w-]*|.*\.(onnx|tflite|task)", spec, re.IGNORECASE):
        return True
    from streamer.estimators.mediapipe.loading import SMOOTHING_BY_SUFFIX, is_mediapipe_spec
    from streamer.estimators.wholebody.variants import VARIANTS

    return name.lower() in VARIANTS or (is_mediapipe_spec(spec) and (not separator or suffix in SMOOTHING_BY_SUFFIX))
