"""Loads `Settings` from a config file, a stored run and command-line overrides."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from streamer.config.parsing import COMPONENT_OPTIONS, OptionValues, normalize_option_names, parse_options
from streamer.config.settings import Settings
from streamer.config.trust import check_config_trust, find_restricted_options, is_stored_result
from streamer.config.yaml_files import read_yaml_mapping
from streamer.errors import UserError
from streamer.relay.urls import reduce_to_origin


def load_settings(
    config: Path | None, overrides: OptionValues, *, trust_config: bool = False, unused_names: Collection[str] = ()
) -> Settings:
    """Parse the settings of a run.

    Args:
        config: A YAML file, or the directory of a run to replay.
        overrides: Values that take precedence over `config`, as text or in their own type. None means not given.
        trust_config: Accept the options of a stored result that `check_config_trust` would refuse.
        unused_names: The fields for which the command has no option. A stored result's restricted values for them are
            reset to their defaults instead of refused.

    Returns:
        The validated settings.
    """
    config_argument = config
    config = config and _resolve_config_file(config)
    file_keys = (*Settings.model_fields, "provenance")
    file_values = normalize_option_names(read_yaml_mapping(config), file_keys, f" in {config}") if config else {}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    overrides = normalize_option_names(overrides, Settings.model_fields)
    has_provenance = "provenance" in file_values
    if has_provenance:
        file_values = _select_replay_values(file_values, overrides)
    is_stored = config_argument is not None and is_stored_result(config_argument)
    if is_stored:
        file_values.pop("out", None)
    settings = parse_options(Settings, overrides, file_values, config)
    inherited = {name: getattr(settings, name) for name in file_values if name not in overrides}
    unused = {name: inherited.pop(name) for name in unused_names if name in inherited}
    check_config_trust(config_argument, inherited, trust_config=trust_config)
    source = inherited.get("source", "")
    if has_provenance and "://" in source and source == reduce_to_origin(source):
        raise UserError(f"A run directory stores only the host of its camera, {source}. Give the full URL again.")
    reset_names = [option.name for option in find_restricted_options(unused)] if is_stored else []
    return settings.model_copy(update={name: Settings.model_fields[name].default for name in reset_names})


def parse_setting(name: str, value: object) -> Any:
    """Return the validated value of the `Settings` field `name`, from text as typed on the command line."""
    return getattr(load_settings(None, {name: value}), name)


def read_stored_provenance(config: Path | None) -> dict[str, Any]:
    """Return the provenance in a stored run's config, with every value as text. Empty for any other file."""
    if config is None or not os.path.isfile(path := _resolve_config_file(config)):  # noqa: PTH113 (as below)
        return {}  # a pipe, as in `--config <(...)`, has been consumed by `load_settings`
    provenance = read_yaml_mapping(path).get("provenance")
    return provenance if isinstance(provenance, dict) else {}


def _resolve_config_file(config: Path) -> Path:
    config = Path(os.path.expanduser(config))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    is_run_directory = os.path.isfile(config / "config.yaml")  # noqa: PTH113 (Path.is_file raises on an overlong name)
    return config / "config.yaml" if is_run_directory else config


def _select_replay_values(stored: OptionValues, overrides: OptionValues) -> dict[str, object]:
    """Return the values with which a stored run's config.yaml is replayed into a new directory."""
    provenance = stored["provenance"] if isinstance(stored["provenance"], dict) else {}
    values = {name: value for name, value in stored.items() if name != "provenance"}
    for name in COMPONENT_OPTIONS:  # otherwise a class named Blur would be replayed as the built-in blur
        if name in provenance.get("objects", ()) and name not in overrides:
            raise UserError(f"That run's {name} was the Python object {values.get(name)}. Give --{name} FILE.py:Name.")
    if "goal" in values:
        return values
    logging.getLogger(__name__).warning(
        "This run was stored in format 1, so it replays with goal: body. The budget is stricter now: it also limits "
        "every 16x16 window. Expect different metrics."
    )
    return values | {"goal": "body", "access": provenance.get("access", values.get("access"))}
