"""The tables that compare each row with a drift limit, and with a baseline row."""

from collections.abc import Collection, Sequence

from streamer.evaluation.pairing import Selector, compute_displayed_difference, pair_rows
from streamer.evaluation.report.cells import (
    NOT_TESTED,
    format_estimate,
    format_key_cells,
    format_number,
    format_row_label,
)
from streamer.evaluation.report.paper_tables import ERROR_HEADERS
from streamer.evaluation.report.table import MISSING, Table
from streamer.evaluation.result import ConditionResult, get_limit_metric_names
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES
from streamer.pose import PARTS, Part

LIMIT_TABLE_TITLE = "Frames above the limit or lost"
PAIRED_TABLE_TITLE = "Paired differences"


def build_limit_table(results: Sequence[ConditionResult], varied: Collection[str]) -> Table:
    """Return, for each part, the fraction of frames in which its drift exceeded its limit or it was lost."""
    attacked = [result for result in results if result.drift_limits and result.attack != "none"]
    limits = attacked[0].drift_limits if attacked else {}
    units = " or ".join(dict.fromkeys(result.unit for result in attacked))
    rows = [
        [*format_key_cells(result, varied), *(_format_limit_fraction(result, part) for part in limits)]
        for result in attacked
    ]
    headers = [f"{part.title()} > {limit:g} {units} / floor" for part, limit in limits.items()]
    return Table.from_rows(LIMIT_TABLE_TITLE, headers, rows).drop_empty_columns()


def build_paired_table(results: Sequence[ConditionResult], varied: Collection[str], baseline: Selector) -> Table:
    """Return each attack's drifts and errors minus those of its baseline row. See `pair_rows` for `baseline`."""
    rows = []
    for result, other in pair_rows(results, baseline):
        cells = [_format_drift_difference(result, other, part) for part in PARTS]
        cells += [format_estimate(compute_displayed_difference(result, other, name), "+z.1f") for name in ERROR_HEADERS]
        if set(cells) - {MISSING, NOT_TESTED}:
            rows.append([*format_key_cells(result, varied), format_row_label(other, varied), *cells])
    headers = ["Minus", *(f"{part.title()} drift" for part in PARTS), *ERROR_HEADERS.values()]
    return Table.from_rows(PAIRED_TABLE_TITLE, headers, rows).drop_empty_columns()


def _format_limit_fraction(result: ConditionResult, part: Part) -> str:
    metric, floor_metric = get_limit_metric_names(part)
    if metric not in result.metrics:
        return MISSING
    if result.is_untested(part):
        return NOT_TESTED
    floor_suffix = "" if result.attack == "noise" else f" / {format_number(result.get_value(floor_metric), '.1%')}"
    return format_estimate(result.metrics[metric], ".1%") + floor_suffix


def _format_drift_difference(result: ConditionResult, baseline: ConditionResult, part: Part) -> str:
    difference = compute_displayed_difference(result, baseline, f"{PART_KEY_PREFIXES[part]}drift_{result.unit}")
    if difference is None:
        return MISSING
    if result.is_untested(part) or baseline.is_untested(part):
        return NOT_TESTED
    return format_estimate(difference, "+z.2f" if part == "face" else "+z.1f") + (" px" if result.unit == "px" else "")
