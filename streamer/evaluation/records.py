"""Results as flat records, for the CSV files and for grouping with pandas."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from streamer.evaluation.options import GRID_SETTINGS, SettingValue
from streamer.evaluation.result import ConditionResult, Estimate
from streamer.evaluation.text import sanitize_text
from streamer.metrics.frame_record import SCORED

type Record = dict[str, SettingValue]

PRIMARY_SETTINGS = ("psnr", "queries", "eta", "penalty", "unbounded")
SETTING_COLUMNS = (
    *PRIMARY_SETTINGS,
    *(name for name in GRID_SETTINGS if name not in ("estimator", "attack", "access", *PRIMARY_SETTINGS)),
)
COUNT_COLUMNS = ("samples", *SCORED, "unmatched", "failed_steps")


def get_key_columns(result: ConditionResult) -> Record:
    """Return the columns that identify the condition of `result`."""
    return {
        "way": result.way,
        "estimator": result.estimator,
        "attack": result.attack,
        "access": result.access,
        **{name: result.settings.get(name) for name in SETTING_COLUMNS},
        "asked_access": result.settings.get("access"),
        "unit": result.unit,
    }


def get_count_columns(result: ConditionResult) -> Record:
    """Return the sample counts of `result`, and its maximum number of queries per frame."""
    return {**{name: result.counts[name] for name in COUNT_COLUMNS}, "most_queries": result.max_queries}


def get_cost_record(result: ConditionResult) -> Record:
    """Return the line of costs.csv for `result`."""
    costs = {"memory_gb": result.memory_gb, "published_memory_gb": result.published_memory_gb}
    return {**get_key_columns(result), **costs, "seconds": result.seconds}


def list_metric_records(dataset: str, results: Sequence[ConditionResult]) -> list[Record]:
    """Return the lines of results.csv: one per result and metric, and one for a result without metrics."""
    return [
        {"dataset": dataset, **get_key_columns(result), "metric": name, **asdict(estimate), **get_count_columns(result)}
        for result in results
        for name, estimate in (result.metrics or {"": Estimate()}).items()
    ]


def list_clip_records(results: Sequence[ConditionResult]) -> list[Record]:
    """Return the lines of clips.csv: one per result, clip and metric."""
    return [
        {**get_key_columns(result), "clip": clip, "metric": metric, "value": value}
        for result in results
        for clip, means in result.clip_means.items()
        for metric, value in means.items()
    ]


def group_results(results: Sequence[ConditionResult], ignored_settings: Collection[str]) -> list[list[ConditionResult]]:
    """Group the results whose conditions differ only in `ignored_settings`.

    Returns:
        The groups in order of first occurrence, each in the order of `results`.
    """
    import pandas as pd

    if not results:
        return []
    conditions = pd.DataFrame(
        [
            {"way": result.way, "estimator": result.estimator, "attack": result.attack, **result.settings}
            for result in results
        ],
        dtype=object,
    )
    columns = [name for name in conditions.columns if name not in ignored_settings]
    groups = conditions.groupby(columns, dropna=False, sort=False)
    return [[results[index] for index in group.index] for _, group in groups]


def format_csv(records: Sequence[Record]) -> str:
    """Return `records` as CSV with a header line. Floats are rounded to 6 decimals."""
    import pandas as pd

    cells = [{name: _format_csv_cell(value) for name, value in record.items()} for record in records]
    # With the object dtype, an integer column that has missing values is not converted to floats.
    return pd.DataFrame(cells, dtype=object).to_csv(index=False, lineterminator="\n") if cells else ""


def _format_csv_cell(value: SettingValue) -> SettingValue:
    """A spreadsheet evaluates a cell that starts like a formula, unless it has a leading apostrophe."""
    if isinstance(value, str):
        text = sanitize_text(value)
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return round(value, 6) if isinstance(value, float) else value
