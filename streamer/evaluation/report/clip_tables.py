"""The tables with one column per clip, in which seeds are pooled, and the tables of the external judge."""

from collections.abc import Collection, Iterator, Sequence
from statistics import geometric_mean
from typing import TYPE_CHECKING

from streamer.evaluation.options import SettingValue
from streamer.evaluation.records import group_results
from streamer.evaluation.report.cells import format_key_cells, format_number
from streamer.evaluation.report.table import MISSING, Table
from streamer.evaluation.result import JUDGE_PREFIX, ConditionResult, get_measure_metric_names
from streamer.metrics.measures import MEASURES
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES
from streamer.pose import PARTS, Part

if TYPE_CHECKING:
    import pandas as pd

MAX_CLIP_COLUMNS = 8  # with more clips, only the mean is shown
FLOOR_SETTINGS = ("estimator", "psnr", "person", "defense", "bitrate", "max_side", "fps")  # these determine the floor
JUDGE_MEASURE_METRICS = {"mouth": "mouth_mm", "eyes": "eyes_mm", "reach": "reach_mm", "hands_found": "hands_lost"}


class SeedGroup:
    """The results of conditions that differ only in the seed.

    Attributes:
        first: The first result, whose other settings are those of the group.
        seed_count: The number of results.
        values: One row per seed, clip and metric, with the columns `clip`, `metric` and `value`.
    """

    def __init__(self, results: Sequence[ConditionResult]) -> None:
        import pandas as pd

        self.first = results[0]
        self.seed_count = len(results)
        rows = [
            (clip, metric, value)
            for result in results
            for clip, means in result.clip_means.items()
            for metric, value in means.items()
        ]
        self.values = pd.DataFrame(rows, columns=["clip", "metric", "value"]).astype({"value": float})
        self._means = self.values.pivot_table(index="clip", columns="metric", values="value", sort=False)

    def get_clip_means(self, metric: str) -> pd.Series[float] | None:
        """Return the mean of `metric` over the seeds, for each clip that has it. None if no clip has it."""
        return self._means[metric].dropna() if metric in self._means else None

    def get_floor_key(self) -> tuple[SettingValue, ...]:
        """Return a key that the group shares with the `noise` group that is its floor."""
        return tuple(self.first.settings[name] for name in FLOOR_SETTINGS)


def build_clip_tables(results: Sequence[ConditionResult], varied: Collection[str]) -> Iterator[Table]:
    """Yield the per-clip tables, some of which may be empty.

    Args:
        results: Results that were all scored the same way.
        varied: The settings that were given several values.
    """
    builder = _ClipTableBuilder(results, varied)
    # With one clip and one seed, only the judge's tables add information.
    for use_judge in (False, True) if builder.is_pooled else (True,):
        yield from (builder.build_drift_table(part, unit, use_judge) for part in PARTS for unit in ("mm", "px"))
        yield builder.build_measure_table(use_judge)
    yield builder.build_judge_table()


class _ClipTableBuilder:
    def __init__(self, results: Sequence[ConditionResult], varied: Collection[str]) -> None:
        perturbed = [result for result in results if result.clip_means and result.attack != "none"]
        self._groups = [SeedGroup(group) for group in group_results(perturbed, ["seed"])]
        self._noise_groups = {group.get_floor_key(): group for group in self._groups if group.first.attack == "noise"}
        self._varied = set(varied) - {"seed"}
        self._clips = list(dict.fromkeys(clip for result in results for clip in result.clip_means))
        self._clip_columns = self._clips if 1 < len(self._clips) <= MAX_CLIP_COLUMNS else []
        self.is_pooled = len(self._clips) > 1 or any(group.seed_count > 1 for group in self._groups)

    def build_drift_table(self, part: Part, unit: str, use_judge: bool) -> Table:
        """The mean over clips is geometric, so that one clip in which the body flips does not dominate it."""
        metric = f"{JUDGE_PREFIX if use_judge else ''}{PART_KEY_PREFIXES[part]}drift_{unit}"
        floor_metric = metric if use_judge else metric.replace("drift", "floor")
        format_spec = ".2f" if part == "face" else ".1f"
        rows = []
        for group in [group for group in self._groups if group.first.attack != "noise"] or self._groups:
            if (drifts := group.get_clip_means(metric)) is None or group.first.is_untested(part):
                continue
            drift = _compute_geometric_mean(drifts)
            floor = _compute_geometric_mean(self._get_floors(group, floor_metric, drifts))
            floor_cells = [format(floor, format_spec), f"{drift / floor:.1f}"] if floor else [MISSING, MISSING]
            clip_cells = self._format_clip_cells(drifts, drift, format_spec)
            rows.append([*self._format_group_cells(group), *clip_cells, *floor_cells])
        title = f"{part.title()} drift by clip ({unit}{', by the judge' if use_judge else ''})"
        headers = ["Seeds", *self._clip_columns, "Geometric mean", "Floor", "Times the floor"]
        return Table.from_rows(title, headers, rows)

    def build_measure_table(self, use_judge: bool) -> Table:
        """The change of a goal's measure is signed, so the mean over clips is arithmetic."""
        rows = []
        for group in self._groups:
            if (measure := group.first.measure or "") not in (JUDGE_MEASURE_METRICS if use_judge else MEASURES):
                continue
            if use_judge:
                metric = floor_metric = JUDGE_PREFIX + JUDGE_MEASURE_METRICS[measure]
            else:
                metric, floor_metric = get_measure_metric_names(measure, group.first.unit)
            if (changes := group.get_clip_means(metric)) is None:
                continue
            format_spec = "+z.1f" if MEASURES[measure].is_length else "+z.2f"
            floors = self._get_floors(group, floor_metric, changes)
            floor_cell = format_number(None if floors is None else floors.mean(), format_spec)
            clip_cells = self._format_clip_cells(changes, changes.mean(), format_spec)
            rows.append([*self._format_group_cells(group), metric.removeprefix(JUDGE_PREFIX), *clip_cells, floor_cell])
        title = f"Chosen poses by clip{' (by the judge)' if use_judge else ''}"
        return Table.from_rows(title, ["Seeds", "Figure", *self._clip_columns, "Mean", "Floor"], rows)

    def build_judge_table(self) -> Table:
        """Return the mean, minimum and maximum of each of the judge's metrics, over seeds and clips."""
        rows = []
        for group in self._groups:
            statistics = group.values.groupby("metric", sort=False)["value"].agg(["mean", "min", "max"])
            for metric, *values in statistics.itertuples(name=None):
                if metric.startswith(JUDGE_PREFIX):
                    cells = [f"{value:z.4g}" for value in values]
                    rows.append([*self._format_group_cells(group), metric.removeprefix(JUDGE_PREFIX), *cells])
        return Table.from_rows("All the judge's figures", ["Seeds", "Figure", "Mean", "Lowest", "Highest"], rows)

    def _get_floors(self, group: SeedGroup, metric: str, values: pd.Series[float]) -> pd.Series[float] | None:
        """Return the floor `metric` for the clips of `values`, or None if any of them has none.

        The judge sees no floor stream, so its floor is its own value for the `noise` condition.
        """
        source = self._noise_groups.get(group.get_floor_key()) if metric.startswith(JUDGE_PREFIX) else group
        floors = source.get_clip_means(metric) if source else None
        return floors.reindex(values.index) if floors is not None and values.index.isin(floors.index).all() else None

    def _format_group_cells(self, group: SeedGroup) -> list[str]:
        return [*format_key_cells(group.first, self._varied), str(group.seed_count)]

    def _format_clip_cells(self, values: pd.Series[float], mean: float, format_spec: str) -> list[str]:
        coverage = f" ({len(values)} of {len(self._clips)})" if len(values) < len(self._clips) else ""
        cells = [format_number(values.get(clip), format_spec) for clip in self._clip_columns]
        return [*cells, format(mean, format_spec) + coverage]


def _compute_geometric_mean(values: pd.Series[float] | None) -> float:
    """Return 0 for None, and if any value is not positive."""
    return geometric_mean(values) if values is not None and values.min() > 0 else 0.0
