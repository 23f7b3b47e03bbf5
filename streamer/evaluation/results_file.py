"""Reads and writes results.json."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, JsonValue, model_validator

from streamer.errors import UserError
from streamer.evaluation.options import DEFAULT_SETTINGS, GRID_SETTINGS, RESULTS_JSON, SettingValue, Way
from streamer.evaluation.records import COUNT_COLUMNS, get_cost_record, get_count_columns, get_key_columns
from streamer.evaluation.result import ConditionResult, Estimate, GroupMean
from streamer.metrics.frame_record import Unit
from streamer.pose import Part
from streamer.runtime.files import write_atomically
from streamer.storage.migrations.eval_format1 import migrate_evaluation

FORMAT = 2
FORMAT_1_DIRECTORY = "format-1"
FORMAT_1_FILES = ("tables.md", "results.csv", "costs.csv", RESULTS_JSON)
LENGTH_METRIC_PATTERN = re.compile(r"(?!judge_).*(_mm|_px|_change|mpjpe.*|mpvpe_(all|hands|face))(?<!_growth_pct)")
MAX_MAGNITUDE = 1e12  # no length, count or numeric setting comes near it
NUMERIC_SETTINGS = {"fps", *(name for name, value in DEFAULT_SETTINGS.items() if type(value) in (int, float))} - {
    "seed"
}


class _InvalidContentError(Exception):
    """Names a value that has the right type, but that `eval` cannot have written."""


class _StoredResult(BaseModel, extra="allow"):
    """An entry of `results`. The other settings and the counts are extra fields."""

    __pydantic_extra__: dict[str, SettingValue]

    way: Way
    estimator: str
    attack: str
    access: str
    asked_access: str | None
    psnr: float | None  # None if the row has published values only
    unit: Unit
    most_queries: int
    metrics: dict[str, Estimate]
    aimed: tuple[Part, ...]
    measure: str | None = None
    verdict: str = ""
    defense_effect: str | None = None
    clips: dict[str, dict[str, float]] = {}
    groups: dict[str, dict[str, GroupMean]] = {}
    drift_limits: dict[Part, float] = {}

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        """A damaged number would otherwise be shown as a measurement, or break a chart."""
        columns = dict(self)
        for name in COUNT_COLUMNS if self.psnr is not None else ():
            _check_number(name, columns.get(name))
        for name in NUMERIC_SETTINGS:
            _check_number(name, columns.get(name) or 0)
        for metric in filter(LENGTH_METRIC_PATTERN.fullmatch, self.metrics):
            estimate = self.metrics[metric]
            values = [estimate.value, estimate.low, estimate.high, estimate.control]
            values += [means.get(metric) for means in self.clips.values()]
            values += [mean for mean, _ in self.groups.get(metric, {}).values()]
            for value in values:
                _check_number(metric, value or 0, is_signed="change" in metric)
        if not all(0 < weight < MAX_MAGNITUDE for groups in self.groups.values() for _, weight in groups.values()):
            raise _InvalidContentError("a weight in `groups` is out of range")
        return self


def _check_number(name: str, value: object, *, is_signed: bool = False) -> None:
    if not (isinstance(value, int | float) and (-MAX_MAGNITUDE if is_signed else 0) <= value <= MAX_MAGNITUDE):
        raise _InvalidContentError(f"{name:.60} cannot be {value!r:.30}")


class _StoredCost(BaseModel):
    """An entry of `costs`. There is one for each result that has settings, in the same order."""

    memory_gb: float | None
    published_memory_gb: float | None
    seconds: float


class ResultsFile(BaseModel, extra="allow"):
    """The content of results.json. The rest of the provenance is in extra fields."""

    format: int  # as stored; the fields are always those of `FORMAT`
    dataset: str
    notes: list[str]
    varied: list[str]
    options: dict[str, JsonValue]
    results: list[_StoredResult]
    costs: list[_StoredCost]
    baseline: dict[str, SettingValue] = {}

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        measured = [stored for stored in self.results if stored.psnr is not None]
        if len(measured) != len(self.costs) or not measured:
            raise _InvalidContentError(f"it has {len(measured)} measured rows and {len(self.costs)} costs")
        return self

    @property
    def provenance(self) -> dict[str, object]:
        """The options, versions, checksums and skipped annotations."""
        return {"options": self.options, **(self.model_extra or {})}

    def build_results(self) -> list[ConditionResult]:
        """Return the stored results."""
        results = []
        costs = self.costs[::-1]
        for stored in self.results:
            result = ConditionResult(stored.estimator, stored.way, stored.attack, access=stored.access)
            result.metrics = stored.metrics
            results.append(result if stored.psnr is None else _add_measured_fields(result, stored, costs.pop()))
        return results


def _add_measured_fields(result: ConditionResult, stored: _StoredResult, cost: _StoredCost) -> ConditionResult:
    columns = dict(stored, access=stored.asked_access)
    return replace(
        result,
        settings={name: columns[name] for name in GRID_SETTINGS if name in columns},
        unit=stored.unit,
        targeted_parts=stored.aimed,
        measure=stored.measure,
        clip_means=stored.clips,
        group_means=stored.groups,
        drift_limits=stored.drift_limits,
        verdict=stored.verdict,
        defense_effect=stored.defense_effect,
        counts=Counter({name: columns[name] for name in COUNT_COLUMNS}),
        max_queries=stored.most_queries,
        memory_gb=cost.memory_gb,
        published_memory_gb=cost.published_memory_gb,
        seconds=cost.seconds,
    )


def read_results_file(path: Path) -> ResultsFile:
    """Read an evaluation's results.json, of either format. `path` is that file or its directory."""
    file = path.expanduser() if path.name == RESULTS_JSON else path.expanduser() / RESULTS_JSON
    try:
        document = json.loads(file.read_bytes())
        if (version := document["format"]) not in (1, FORMAT):
            raise UserError(f"{file} has format {version!r:.20}. Upgrade posedrift to open it.")
        return ResultsFile.model_validate(migrate_evaluation(document) if version == 1 else document)
    except OSError as error:
        raise UserError(
            f"Cannot read {file}: {error.strerror}. Give a directory that `posedrift eval` wrote."
        ) from None
    except _InvalidContentError as error:
        raise UserError(f"{file} is not as `posedrift eval` wrote it: {error}. Run the evaluation again.") from None
    except ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError:
        raise UserError(f"{file} is not as `posedrift eval` wrote it. Run the evaluation again.") from None


def serialize_results(
    dataset: str,
    notes: Sequence[str],
    varied: Sequence[str],
    provenance: Mapping[str, object],
    results: Sequence[ConditionResult],
) -> str:
    """Return the text of results.json for the `Evaluation` fields of the same names."""
    document = {
        "format": FORMAT,
        "dataset": dataset,
        "notes": notes,
        "varied": varied,
        **provenance,
        "results": [_omit_absent_settings(_serialize_result(result), result) for result in results],
        "costs": [_omit_absent_settings(get_cost_record(result), result) for result in results if result.settings],
    }
    return json.dumps(document, indent=1) + "\n"


def _omit_absent_settings(entry: Mapping[str, object], result: ConditionResult) -> dict[str, object]:
    """Leave out the settings that are newer than a stored result. As null, they would not read as their defaults."""
    absent = set(GRID_SETTINGS) - set(result.settings) - {"estimator", "attack", "access"} if result.settings else set()
    return {name: value for name, value in entry.items() if name not in absent}


def _serialize_result(result: ConditionResult) -> dict[str, object]:
    return {
        **get_key_columns(result),
        **get_count_columns(result),
        "metrics": {name: asdict(estimate) for name, estimate in result.metrics.items()},
        "aimed": result.targeted_parts,
        "measure": result.measure,
        "verdict": result.verdict,
        "defense_effect": result.defense_effect,
        "clips": result.clip_means,
        **({"groups": result.group_means, "drift_limits": result.drift_limits} if result.group_means else {}),
    }


def back_up_format_1_results(directory: Path) -> None:
    """Copy any format 1 results in `directory` to its format-1/, since the current code cannot reproduce them."""
    try:
        if read_results_file(directory).format != 1:
            return
    except UserError:
        return
    for name in FORMAT_1_FILES:
        if (directory / name).is_file():
            with write_atomically(directory / FORMAT_1_DIRECTORY / name) as temporary_path:
                shutil.copyfile(directory / name, temporary_path)
