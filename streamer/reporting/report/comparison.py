"""Compares several runs, each by the stretch that its verdict is based on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamer.metrics.measures import MEASURES
from streamer.pose import PARTS, Part
from streamer.reporting.metric_labels import format_pose_metrics, format_stream_metrics
from streamer.reporting.report.defense_effects import describe_defense_effects
from streamer.reporting.report.run_data import NamedRun, RunData
from streamer.reporting.report.settings_table import flatten_setting, format_settings


class Bar(NamedTuple):
    """One run's value of one metric. A part that was not tested has no values."""

    name: str
    caveat: str | None  # the part's label, if it is "not tested" or "no verdict"
    perturbed: float | None = None
    floor: float | None = None


@dataclass(frozen=True)
class Comparison:
    defense_effects: list[str]
    bars: dict[str, list[Bar]]  # by title
    rows: list[tuple[str, list[str]]]  # a label and each run's text: the differing settings, then the metrics


def compare_runs(runs: Sequence[NamedRun]) -> Comparison:
    """Return the content of the report's comparison section."""
    settings = _transpose_columns([_format_compared_settings(run.data) for run in runs])
    metrics = _transpose_columns([_format_compared_pose_metrics(run.data) for run in runs])
    metrics += _transpose_columns([format_stream_metrics(run.data.deciding_metrics) for run in runs])
    rows = [(key, cells) for key, cells in settings if len(set(cells)) > 1] + metrics
    return Comparison(list(describe_defense_effects(runs)), _collect_bars(runs), rows)


def _format_compared_settings(run: RunData) -> dict[str, str]:
    """The attack and the access are omitted, since the table has its own row for them."""
    stretch = run.summary.deciding_stretch
    settings = format_settings({**run.stored.config, **(stretch.settings if stretch else {})})
    return {key: flatten_setting(value) for key, value in settings.items() if key not in ("attack", "access")}


def _format_compared_pose_metrics(run: RunData) -> dict[str, str]:
    texts = format_pose_metrics(run.deciding_metrics)
    for part, verdict in run.verdict.parts.items():
        label = f"{part.capitalize()} drift"
        if verdict.level == "untested" and texts.get(label):
            texts[label] += f" ({verdict.label})"
    return texts


def _transpose_columns(columns: list[dict[str, str]]) -> list[tuple[str, list[str]]]:
    """Return each label with its text in every column, unless that is empty in all."""
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [(label, [column.get(label, "") for column in columns]) for label in labels]
    return [(label, cells) for label, cells in rows if any(cells)]


def _collect_bars(runs: Sequence[NamedRun]) -> dict[str, list[Bar]]:
    """Return the bars of each metric that at least one run tested."""
    bars = defaultdict(list)
    for part in PARTS:
        for run in runs:
            for title, bar in _list_part_bars(run, part):
                bars[title].append(bar)
    return {title: group for title, group in bars.items() if any(bar.perturbed is not None for bar in group)}


def _list_part_bars(run: NamedRun, part: Part) -> Iterator[tuple[str, Bar]]:
    """Yield the part's drift, and the change of the goal's measure if that belongs to the part."""
    metrics = run.data.deciding_metrics
    verdict = run.data.verdict.parts.get(part)
    if part not in metrics.parts:
        return
    title = f"{part.capitalize()} drift, {metrics.unit}"
    if verdict is None or verdict.level == "untested":
        yield title, Bar(run.name, verdict.label if verdict else "no verdict")
        return
    caveat = verdict.label if verdict.level == "unclear" else None
    yield title, Bar(run.name, caveat, metrics.parts[part].drift.mean, metrics.parts[part].floor.mean)
    if (readings := metrics.measure) and (measure := MEASURES[readings.name]).part == part:
        title = f"Change of the {measure.label}" + (f", {metrics.unit}" if measure.is_length else "")
        yield title, Bar(run.name, caveat, readings.drift, readings.floor_drift)
