"""The options of an evaluation: lists of `Settings` values, and the options that only `eval` has."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from streamer.config.loading import parse_setting
from streamer.config.parsing import COMPONENT_OPTIONS, OptionValues, format_flag, normalize_option_names, parse_options
from streamer.config.settings import AttackSettings, Settings
from streamer.config.trust import check_config_trust, is_stored_result
from streamer.config.yaml_files import normalize_key, read_yaml_mapping
from streamer.errors import UserError
from streamer.evaluation.text import redact_secrets

Way = Literal["paper", "received"]
SettingValue = bool | int | float | str | None
Grid = dict[str, list[SettingValue]]  # the values to sweep, by `Settings` field

# Rows, labels and CSV columns follow this order, whatever the order in which the attacks' configs declare the options.
ORDERED_ATTACK_OPTIONS = (
    *("goal", "attack", "access", "surrogates", "queries", "psnr", "eta", "penalty", "vae_size", "start"),
    *("reseed_every", "step", "adaptive", "diffusion_model", "unbounded", "seed", "person"),
)
GRID_SETTINGS = (  # the fields of `Settings` that take a list of values
    "estimator",
    *ORDERED_ATTACK_OPTIONS,
    *(name for name in AttackSettings.model_fields if name not in (*ORDERED_ATTACK_OPTIONS, "vae_cache")),
    *("defense", "alarm", "bitrate", "max_side", "fps"),
)
DEFAULT_SETTINGS: dict[str, SettingValue] = {name: Settings.model_fields[name].default for name in GRID_SETTINGS}
UNSPLIT_OPTIONS = ("dataset", "surrogates")  # one value may contain commas
WILDCARD_VALUES = {"table": [str(number) for number in range(1, 9)], "way": ["paper", "received"]}  # `all` or `both`
MAX_VALUE_COUNT = 32  # per option
MAX_FRAME_COUNT = 10**9
RESULTS_JSON = "results.json"
UNSTORED_OPTIONS = ("out", "fresh", "ray", "workers", "vae_cache")  # of the machine, so never read from a result


class EvaluationOptions(BaseModel):
    """The options of one evaluation. `posedrift eval --help` shows the descriptions."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    dataset: list[str] = Field(["demo"], min_length=1)
    grid: Grid = {}  # each combination of its values is a condition
    rows: list[Grid] = []  # each overrides part of `grid`, and adds the resulting combinations
    objects: dict[str, object] = {}  # the user's Python objects, by the label that represents each in the grids
    table: list[Annotated[int, Field(ge=1, le=8)]] = Field(
        [], description="The rows of the paper's table 1 to 8, or all."
    )
    way: list[Way] = Field(
        [], description="paper (same crop, no codec) or received. Default: both; received with --goal."
    )
    frames: int | None = Field(
        None,
        ge=1,
        le=MAX_FRAME_COUNT,
        description="Score this many in all, evenly spread. Default: demo 8, videos 100, else all.",
    )
    first: int | None = Field(
        None,
        ge=1,
        le=MAX_FRAME_COUNT,
        description="Score the first N frames of each video instead, as `run --frames N` does.",
    )
    stride: int | None = Field(
        None, ge=1, le=MAX_FRAME_COUNT, description="Score every Nth. Default: 100 for UBody, else 1."
    )
    lead_in: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Unscored frames before each received clip. Default: 30; 10 for per-frame attacks.",
    )
    drift_limit: PositiveFloat | dict[Literal["body", "hands", "face"], PositiveFloat] = Field(
        40.0, description="Count the frames above this drift: body=40,hands=15,face=2, or N for N, N/2 and N/10."
    )
    baseline: dict[str, SettingValue] = Field(
        {}, description="The rows that paired differences subtract, such as pgd, defense=none or attack=uba,psnr=50."
    )
    judge: str | None = Field(
        None, description="Also score each run with this command, which gets its directory and prints JSON."
    )
    record: bool = Field(False, description="Keep each run, with its videos, under runs/ in the output directory.")
    perceptual: bool = Field(False, description="Add LPIPS and FID.")
    vae_cache: Path | None = Field(None, description="Keep VAE results, and so traces of the video, here.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto, cpu or cuda.")
    threads: int | None = Field(
        None, ge=1, le=256, description="Of the attack, in each worker. Default: as in `run`, half the cores."
    )
    ray: str | None = Field(None, description="Run on this Ray cluster; `local` starts one.")
    workers: int | None = Field(
        None, ge=1, le=1024, description="Concurrent jobs on Ray. Default: what the cluster holds."
    )
    out: Path | None = Field(None, description="The output directory. Default: one under evals/.")
    fresh: bool = Field(False, description="Do not resume.")

    def to_config(self, exclude: Iterable[str] = ()) -> dict[str, object]:
        """Return the options as JSON values, in the form that `parse_evaluation_options` reads."""
        return {**self.model_dump(mode="json", exclude={"grid", "objects", *exclude}), **self.grid}

    def to_stored_config(self) -> dict[str, object]:
        """Return the options as results.json holds them: without `UNSTORED_OPTIONS` and the judge's secrets."""
        return self.to_config(UNSTORED_OPTIONS) | {"judge": self.judge and redact_secrets(self.judge)}


EVAL_ONLY_OPTIONS = tuple(name for name in EvaluationOptions.model_fields if name not in ("grid", "objects"))


def parse_evaluation_options(
    overrides: OptionValues, config: Path | None = None, *, trust_config: bool = False
) -> EvaluationOptions:
    """Parse the options of an evaluation.

    Args:
        overrides: Each is a value or a list of values, as text or in its own type. None means not given. They take
            precedence over `config`, including its `rows`.
        config: A YAML file, or the output directory of an earlier evaluation.
        trust_config: Let an earlier evaluation's options run code, use the network or record.

    Returns:
        The validated options.
    """
    parser = _GridParser()
    override_grid, override_values = parser.split_options(overrides, "")
    file_grid, file_values = parser.split_options(_read_config(config) if config else {}, f" in {config}")
    if "frames" in override_values or "first" in override_values:
        file_values = {name: value for name, value in file_values.items() if name not in ("frames", "first")}
    grid = file_grid | override_grid
    parsed = {"grid": {name: grid[name] for name in GRID_SETTINGS if name in grid}, "objects": parser.objects}
    options = parse_options(EvaluationOptions, override_values | parsed, file_values, config)
    if options.frames and options.first:
        raise UserError("--frames and --first both choose the frames to score. Give one of them.")
    if unsupported := {"way", "seed"} & options.baseline.keys():
        raise UserError(f"--baseline cannot name the {min(unsupported)}: each way has its table, and seeds are pooled.")
    if "rows" not in override_values:
        rows = [{name: values for name, values in row.items() if name not in override_grid} for row in options.rows]
        options = options.model_copy(update={"rows": rows})
    values = dict(options) | options.grid
    inherited_names = (file_grid | file_values).keys() - (override_grid | override_values).keys() - {"baseline"}
    check_config_trust(config, {name: values[name] for name in sorted(inherited_names)}, trust_config=trust_config)
    return options


def parse_selector(selector: object, location: str = "") -> dict[str, SettingValue]:
    """Return the settings that select rows, from a mapping, from NAME=VALUE,... or from the name of an attack."""
    if isinstance(selector, str):
        entries = (entry.rpartition("=") for entry in selector.split(","))
        selector = {name.strip() or "attack": value for name, _, value in entries}
    if not isinstance(selector, Mapping):
        raise UserError(f"Cannot select rows by {selector!r:.60}{location}. Give an attack, or NAME=VALUE.")
    return {
        name: str(value).strip() if name == "way" else parse_setting(name, value)
        for name, value in normalize_option_names(selector, ("way", *GRID_SETTINGS), location, "eval").items()
    }


def _parse_drift_limit(value: object) -> object:
    """`--drift-limit` has the syntax of `--max-drift`."""
    try:
        return parse_setting("max_drift", value)
    except UserError:
        description = EvaluationOptions.model_fields["drift_limit"].description
        raise UserError(f"Cannot use {value!r:.60} for --drift-limit. {description}") from None


class _GridParser:
    """Splits lists of values, parses each value as `posedrift run` does, and labels the user's objects."""

    def __init__(self) -> None:
        self.objects: dict[str, object] = {}

    def split_options(self, values: OptionValues, location: str) -> tuple[Grid, dict[str, object]]:
        """Return the parsed grid, and the values of `EVAL_ONLY_OPTIONS` for `parse_options` to validate."""
        grid: Grid = {}
        other_values: dict[str, object] = {}
        for name, items in _collect_items(values, (*GRID_SETTINGS, *EVAL_ONLY_OPTIONS), location).items():
            if name in GRID_SETTINGS:
                grid[name] = self._parse_setting_values(name, items, location)
            elif name == "rows":
                other_values[name] = [self._parse_row(row, location) for row in items]
            elif name in ("dataset", *WILDCARD_VALUES):
                other_values[name] = _split_items(name, items, location)
            elif len(items) > 1:
                raise UserError(f"{format_flag(name)} takes one value{location}, and got {len(items)}.")
            elif name == "baseline":
                other_values[name] = parse_selector(items[0], location)
            elif name == "drift_limit":
                other_values[name] = _parse_drift_limit(items[0])
            else:
                other_values[name] = items[0]
        return grid, other_values

    def _parse_row(self, row: object, location: str) -> Grid:
        if not isinstance(row, Mapping):
            raise UserError(f"Each of the rows{location} must hold settings, as in `- {{goal: fist, psnr: [44, 47]}}`.")
        location = f" for a row{location}"
        return {
            name: self._parse_setting_values(name, items, location)
            for name, items in _collect_items(row, GRID_SETTINGS, location).items()
        }

    def _parse_setting_values(self, name: str, items: list[object], location: str) -> list[SettingValue]:
        return list(dict.fromkeys(self._parse_value(name, value) for value in _split_items(name, items, location)))

    def _parse_value(self, name: str, value: object) -> SettingValue:
        if name in COMPONENT_OPTIONS and not isinstance(value, str | None):
            return self._label_object(value)
        parsed: SettingValue = parse_setting(name, value)
        return parsed

    def _label_object(self, component: object) -> str:
        """Register `component` in `objects`, and return its unique label."""
        from streamer.pipeline.components import get_component_name  # too slow to import for --help

        for label, registered in self.objects.items():
            if registered is component:
                return label
        base_label = repr(component)  # a dataclass's repr shows its parameters
        if len(base_label) > 40 or not base_label.endswith(")") or "\n" in base_label:
            base_label = f"{get_component_name(component)}()"
        candidates = (base_label, *(f"{base_label} {number}" for number in range(2, len(self.objects) + 2)))
        label = next(candidate for candidate in candidates if candidate not in self.objects)
        self.objects[label] = component
        return label


def _collect_items(values: OptionValues, valid_names: tuple[str, ...], location: str) -> dict[str, list[object]]:
    """Return a non-empty list for each option that was given, with paths as strings."""
    items_by_name = {}
    for name, value in normalize_option_names(values, valid_names, location, "eval").items():
        if isinstance(value, range):
            value = value[: MAX_VALUE_COUNT + 1]  # enough to exceed the limit; the whole range may not fit in memory
        items = [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]
        if items:
            items_by_name[name] = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    return items_by_name


def _split_items(name: str, items: list[object], location: str) -> list[object]:
    values = [value for item in items for value in _split_at_commas(name, item)]
    if not values:
        raise UserError(f"The value for {format_flag(name)}{location} is empty. Give one, or leave the option out.")
    if name != "dataset" and len(values) > MAX_VALUE_COUNT:
        raise UserError(
            f"{format_flag(name)} has more values than the limit of {MAX_VALUE_COUNT}. Split the evaluation."
        )
    return values


def _split_at_commas(name: str, item: object) -> Iterable[object]:
    """Split `item`, unless its commas belong to one value: a file name, an X,Y point or one row's surrogates."""
    if not isinstance(item, str) or name in UNSPLIT_OPTIONS:
        return [item]
    if (name == "person" and "." in item) or _is_path_with_comma(item):
        return [item]
    values = filter(None, (value.strip() for value in item.split(",")))
    if name not in WILDCARD_VALUES:
        return values
    return [
        expanded
        for value in map(str.lower, values)
        for expanded in (WILDCARD_VALUES[name] if value in ("all", "both") else [value])
    ]


def _is_path_with_comma(text: str) -> bool:
    paths = text, text.partition(":")[2], text.rpartition(":")[0]  # PATH, NAME:PATH or PATH:Name
    return "," in text and any(os.path.exists(os.path.expanduser(path)) for path in paths)  # noqa: PTH110, PTH111


def _read_config(path: Path) -> OptionValues:
    """Return the options in a YAML file, or those that an earlier evaluation stored in its output directory."""
    if path.name != RESULTS_JSON and not os.path.isdir(path.expanduser()):  # noqa: PTH112
        ignored = ("out", "fresh") if is_stored_result(path) else ()
        values = read_yaml_mapping(path).items()
        return {
            key: value for key, value in values if value not in ("", "~", "null") and normalize_key(key) not in ignored
        }
    from streamer.evaluation.results_file import read_results_file  # too slow to import for --help

    results_file = read_results_file(path)
    if results_file.format == 1:
        logging.getLogger(__name__).warning(
            "This evaluation was stored in format 1. Goal, seeds, budget and attacks have changed since, "
            "so expect different metrics."
        )
    return {name: value for name, value in results_file.options.items() if normalize_key(name) not in UNSTORED_OPTIONS}
