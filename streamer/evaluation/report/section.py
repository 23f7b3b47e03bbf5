"""The tables, charts and findings of the results that were scored one way."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from streamer.evaluation.options import Way
from streamer.evaluation.pairing import Selector
from streamer.evaluation.report.cells import format_row_label
from streamer.evaluation.report.charts import Chart, build_charts
from streamer.evaluation.report.clip_tables import build_clip_tables
from streamer.evaluation.report.comparison_tables import (
    LIMIT_TABLE_TITLE,
    PAIRED_TABLE_TITLE,
    build_limit_table,
    build_paired_table,
)
from streamer.evaluation.report.paper_tables import ERROR_HEADERS, build_paper_tables
from streamer.evaluation.report.summary_tables import build_parts_table, build_verdict_table
from streamer.evaluation.report.table import Table
from streamer.evaluation.result import BASELINE_ATTACKS, ConditionResult
from streamer.evaluation.seed_pooling import pool_seeds
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES
from streamer.pose import PARTS, Part

SECTION_TITLES: dict[Way, str] = {
    "paper": "The paper's way (same crop, no codec)",
    "received": "As received (through the codec and the consumer's own tracker)",
}


class LargestDrift(NamedTuple):
    """The largest mean drift of one part among the attacks that targeted it."""

    way: Way
    part: Part
    drift: str  # with its unit
    floor: str  # with its unit; empty if there is none
    row_label: str

    def __str__(self) -> str:
        floor = f", floor {self.floor}" if self.floor else ""
        return f"Largest {self.part} drift, way {self.way}: {self.drift}{floor} ({self.row_label})."


class Section:
    """Presents `results`, which were all scored in `way`. Each attribute is computed on first use.

    Args:
        way: How they were scored.
        results: One per seed.
        varied: The settings that were given several values.
        baseline: Selects the rows that the paired differences subtract.
    """

    def __init__(self, way: Way, results: Sequence[ConditionResult], varied: Collection[str], baseline: Selector):
        self.way = way
        self.title = SECTION_TITLES[way]
        self.results = results
        self._pooled = pool_seeds(results)
        self._varied = varied
        self._baseline = baseline

    @cached_property
    def tables(self) -> list[Table]:
        """The non-empty tables. Seeds are pooled in all but Verdicts."""
        tables = [
            *build_paper_tables(self._pooled, self._varied),
            build_parts_table(self._pooled, self._varied),
            build_limit_table(self._pooled, self._varied),
            build_paired_table(self._pooled, self._varied, self._baseline),
            *build_clip_tables(self.results, self._varied),
            build_verdict_table(self.results, self._varied),
        ]
        return [table for table in tables if not table.cells.empty]

    @cached_property
    def main_tables(self) -> list[Table]:
        """The first table of errors against ground truth, if any, then those of drifts."""
        error_tables = [table for table in self.tables if table.cells.columns.isin(ERROR_HEADERS.values()).any()]
        titles = ("Parts", LIMIT_TABLE_TITLE, PAIRED_TABLE_TITLE)
        return error_tables[:1] + [table for table in self.tables if table.title in titles or "by clip" in table.title]

    @cached_property
    def charts(self) -> list[Chart]:
        """Curves for each swept number, and bars for the other rows."""
        return build_charts(self._pooled, self._varied)

    @cached_property
    def findings(self) -> list[LargestDrift]:
        """One for each part and unit that an attack targeted."""
        return list(self._iterate_largest_drifts())

    def _iterate_largest_drifts(self) -> Iterator[LargestDrift]:
        for part in PARTS:
            rows = [row for row in self._pooled if row.attack not in BASELINE_ATTACKS and not row.is_untested(part)]
            for unit in dict.fromkeys(row.unit for row in rows):
                drifts = [row.get_value(f"{PART_KEY_PREFIXES[part]}drift_{unit}") or 0 for row in rows]
                if drift := max(drifts):
                    row = rows[drifts.index(drift)]
                    floor = row.get_value(f"{PART_KEY_PREFIXES[part]}floor_{unit}")
                    length_format = f"{{:.{2 if part == 'face' else 1}f}} {unit}"
                    floor_text = "" if floor is None else length_format.format(floor)
                    label = format_row_label(row, self._varied)
                    yield LargestDrift(self.way, part, length_format.format(drift), floor_text, label)
