"""The Parts, Verdicts and Cost tables, which have one row per condition."""

from collections.abc import Collection, Sequence

from streamer.evaluation.report.cells import (
    NOT_TESTED,
    format_estimate,
    format_key_cells,
    format_memory,
    format_number,
    format_sample_counts,
)
from streamer.evaluation.report.table import MISSING, Table
from streamer.evaluation.result import BASELINE_ATTACKS, ConditionResult, get_measure_metric_names
from streamer.metrics.measures import MEASURES
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES
from streamer.pose import PARTS, Part


def build_parts_table(results: Sequence[ConditionResult], varied: Collection[str]) -> Table:
    """Return each part's drift and floor, the goal's measure, and the flip, loss and alarm rates."""
    rows = []
    for result in results:
        if not result.settings:
            continue
        drifts = [_format_part_drift(result, part) for part in PARTS]
        effects = [*drifts, _format_measure(result), _format_flips(result), _format_losses(result)]
        if result.attack == "none":
            effects = [MISSING] * len(effects)
        alarm = format_number(result.get_value("alarm_share"), ".0%")
        rows.append([*format_key_cells(result, varied), *effects, alarm, format_sample_counts(result)])
    drift_headers = [f"{part.title()} / floor" for part in PARTS]
    headers = [*drift_headers, "Chosen pose / floor", "Flipped", "Lost / floor", "Alarm", "Scored"]
    return Table.from_rows("Parts", headers, rows).drop_empty_columns()


def build_verdict_table(results: Sequence[ConditionResult], varied: Collection[str]) -> Table:
    """Return each attack's verdict, and the effect of its defense."""
    rows = [
        [*format_key_cells(result, varied), result.verdict, result.defense_effect or MISSING]
        for result in results
        if result.verdict and result.attack not in BASELINE_ATTACKS
    ]
    return Table.from_rows("Verdicts", ["Verdict", "Against no defence"], rows).drop_empty_columns()


def build_cost_table(results: Sequence[ConditionResult], varied: Collection[str]) -> Table:
    """Return each condition's peak memory and duration."""
    rows = [
        [*format_key_cells(result, varied), result.way, format_memory(result.memory_gb), f"{result.seconds:.1f}"]
        for result in results
        if result.settings
    ]
    return Table.from_rows("Cost", ["Way", "Peak memory", "Seconds"], rows)


def _format_unit_suffix(result: ConditionResult) -> str:
    return "" if result.unit == "mm" else f" {result.unit}"


def _format_part_drift(result: ConditionResult, part: Part) -> str:
    if not (drift := result.metrics.get(f"{PART_KEY_PREFIXES[part]}drift_{result.unit}")):
        return MISSING
    if result.is_untested(part):
        return NOT_TESTED
    format_spec = ".2f" if part == "face" else ".1f"
    floor = None if result.attack == "noise" else result.get_value(f"{PART_KEY_PREFIXES[part]}floor_{result.unit}")
    floor_suffix = "" if floor is None else f" / {floor:{format_spec}}"
    return format_estimate(drift, format_spec) + floor_suffix + _format_unit_suffix(result)


def _format_measure(result: ConditionResult) -> str:
    if result.measure not in MEASURES:
        return MISSING
    measure = MEASURES[result.measure]
    change_metric, floor_metric = get_measure_metric_names(result.measure, result.unit)
    format_spec = "+z.1f" if measure.is_length else "+z.2f"
    change = format_estimate(result.metrics.get(change_metric), format_spec)
    floor = format_number(result.get_value(floor_metric), format_spec)
    return f"{measure.label} {change} / {floor}{_format_unit_suffix(result) if measure.is_length else ''}"


def _format_flips(result: ConditionResult) -> str:
    if not (flipped_fraction := result.get_value("flipped_share")):
        return MISSING
    unflipped_drift = format_number(result.get_value(f"unflipped_drift_{result.unit}"), ".1f")
    return f"{flipped_fraction:.0%}, {unflipped_drift}{_format_unit_suffix(result)} remain"


def _format_losses(result: ConditionResult) -> str:
    losses = []
    for part in PARTS:
        if lost_fraction := result.get_value(f"{part}_lost_share"):
            floor = format_number(result.get_value(f"{part}_floor_lost_share"), ".0%")
            losses.append(f"{part} {lost_fraction:.0%}" + ("" if result.attack == "noise" else f" / {floor}"))
    return ", ".join(losses) or MISSING
