"""Chooses the charts of an evaluation: curves for each swept number, and bars for the other rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from streamer.evaluation.options import DEFAULT_SETTINGS
from streamer.evaluation.records import group_results
from streamer.evaluation.report.cells import format_row_label
from streamer.evaluation.report.paper_tables import ERROR_HEADERS
from streamer.evaluation.result import BASELINE_ATTACKS, ConditionResult, get_measure_metric_names
from streamer.evaluation.seed_pooling import PooledEstimate
from streamer.metrics.measures import MEASURES
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES
from streamer.pose import PARTS, Part

AXIS_LABELS = {  # of the settings that give curves
    "psnr": "PSNR (dB); higher is fainter",
    "queries": "Queries per frame",
    "eta": "Latent noise (eta)",
    "penalty": "Penalty (lambda)",
    "step": "Step size",
    "reseed_every": "Reseed interval",
    "bitrate": "Bitrate (Mb/s)",
    "max_side": "Maximum side (px)",
    "fps": "Frame rate (fps)",
}
AXIS_SCALES = {"bitrate": 1e-6}
CHARTED_ERRORS = ("mpvpe_all", "mpjpe", "mpjpe_limbs")  # the first that any row has is charted
MAX_CURVES_PER_CHART = 6
MAX_BARS_PER_CHART = 24


class Point(NamedTuple):
    """One row's value of a chart's metric."""

    x: float  # the value of the swept setting; 0 in a bar chart
    estimate: PooledEstimate
    reference: float | None  # the floor, or for an error the control's


class Series(NamedTuple):
    """One curve, or one bar. It has no points if the attack did not target the part."""

    label: str
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    """One metric, as curves over the setting that `x_label` names, or as bars if `x_label` is empty."""

    name: str  # unique among the charts of one way, and valid as a file name
    title: str
    reference_label: str
    x_label: str
    series: list[Series]


class _ChartedMetric(NamedTuple):
    name: str
    title: str
    floor_name: str | None  # None for an error, whose reference is the control
    part: Part | None = None  # that an attack must target for the metric to be a result


def build_charts(results: Sequence[ConditionResult], varied: Collection[str]) -> list[Chart]:
    """Return the charts of `results`.

    Args:
        results: From `pool_seeds`, all scored the same way. `noise` is shown only if there is no attack.
        varied: The settings that were given several values.
    """
    rows = [result for result in results if result.settings and result.attack != "none"]
    rows = [result for result in rows if result.attack != "noise"] or rows
    sweeps = {setting: _list_sweeps(rows, setting) for setting in AXIS_LABELS}
    sweeps = {setting: curves for setting, curves in sweeps.items() if curves}
    metrics = list(_list_metrics(rows))
    bar_rows = _select_bar_rows(rows, sweeps)
    charts: list[Chart] = []
    for metric in metrics:
        bars = [_build_series([row], metric, varied, "") for row in bar_rows]
        charts += _split_into_charts(metric, "", bars)
    for setting, curves in sweeps.items():
        for metric in metrics:
            series = [_build_series(curve, metric, varied, setting) for curve in curves]
            charts += _split_into_charts(metric, setting, series)
    return charts


def _list_sweeps(rows: Sequence[ConditionResult], setting: str) -> list[list[ConditionResult]]:
    """Return the sets of rows that differ only in the value of `setting`."""
    numeric_rows = [row for row in rows if isinstance(row.settings.get(setting), int | float)]
    if len({row.settings[setting] for row in numeric_rows}) < 2:
        return []
    return [group for group in group_results(numeric_rows, [setting]) if len(group) > 1]


def _select_bar_rows(
    rows: Sequence[ConditionResult], sweeps: dict[str, list[list[ConditionResult]]]
) -> list[ConditionResult]:
    """Return the rows that are on no curve, and for comparison with them any that have the default swept values."""
    curve_row_ids = {id(row) for curves in sweeps.values() for curve in curves for row in curve}
    if len(curve_row_ids) == len(rows):
        return []
    return [
        row
        for row in rows
        if id(row) not in curve_row_ids or all(row.settings.get(name) == DEFAULT_SETTINGS[name] for name in sweeps)
    ]


def _list_metrics(rows: Sequence[ConditionResult]) -> Iterator[_ChartedMetric]:
    for part in PARTS:
        for unit in dict.fromkeys(row.unit for row in rows):
            prefix = PART_KEY_PREFIXES[part]
            title = f"{part.title()} drift ({unit})"
            yield _ChartedMetric(f"{prefix}drift_{unit}", title, f"{prefix}floor_{unit}", part)
    for measure, unit in dict.fromkeys((row.measure, row.unit) for row in rows):
        if measure in MEASURES:
            name, floor_name = get_measure_metric_names(measure, unit)
            unit_suffix = f" ({unit})" if MEASURES[measure].is_length else ""
            yield _ChartedMetric(name, f"Change of {MEASURES[measure].label}{unit_suffix}", floor_name)
    for name in CHARTED_ERRORS:
        if any(row.get_value(name) is not None for row in rows):
            yield _ChartedMetric(name, f"{ERROR_HEADERS[name]} (mm)", None)
            return


def _build_series(
    rows: Sequence[ConditionResult], metric: _ChartedMetric, varied: Collection[str], setting: str
) -> Series | None:
    """Return None if no row has the metric."""
    points = []
    is_untested = False
    for row in rows:
        estimate = row.metrics.get(metric.name)
        if not isinstance(estimate, PooledEstimate) or estimate.value is None:
            continue
        if metric.part and row.is_untested(metric.part):
            is_untested = True
            continue
        x = float(row.settings.get(setting) or 0) * AXIS_SCALES.get(setting, 1)
        reference = row.get_value(metric.floor_name) if metric.floor_name else estimate.control
        points.append(Point(x, estimate, None if metric.floor_name and row.attack in BASELINE_ATTACKS else reference))
    if not (points or is_untested):
        return None
    return Series(format_row_label(rows[0], varied, setting), sorted(points, key=lambda point: point.x))


def _split_into_charts(metric: _ChartedMetric, setting: str, series: Sequence[Series | None]) -> Iterator[Chart]:
    batches = batched(filter(None, series), MAX_CURVES_PER_CHART if setting else MAX_BARS_PER_CHART, strict=False)
    for index, batch in enumerate(batches):
        if any(item.points for item in batch):
            name = metric.name + (f"-by-{setting}" if setting else "") + (f"-{index + 1}" if index else "")
            reference_label = "floor" if metric.floor_name else "clean"
            yield Chart(name, metric.title, reference_label, AXIS_LABELS.get(setting, ""), list(batch))
