"""The results of an evaluation, as its output directory stores them and as a notebook shows them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape as escape_html
from pathlib import Path

from streamer.errors import UserError
from streamer.evaluation.options import RESULTS_JSON, SettingValue, Way, parse_selector
from streamer.evaluation.output_directory import (
    MARKDOWN_FILE,
    PAGE_FILE,
    RESULT_SIGNATURES,
    Coverage,
    check_earlier_results,
    check_figure_files,
    check_output_files,
    write_figure_files,
)
from streamer.evaluation.pairing import Selector, compute_paired_difference, select_row
from streamer.evaluation.records import Record, format_csv, get_cost_record, list_clip_records, list_metric_records
from streamer.evaluation.report.cells import format_label
from streamer.evaluation.report.drawing import render_figure_files, render_inline_svg
from streamer.evaluation.report.page import render_page
from streamer.evaluation.report.section import SECTION_TITLES, Section
from streamer.evaluation.report.summary_tables import build_cost_table
from streamer.evaluation.report.table import escape_markdown
from streamer.evaluation.result import ConditionResult, Estimate
from streamer.evaluation.results_file import back_up_format_1_results, read_results_file, serialize_results
from streamer.evaluation.seed_pooling import pool_seeds
from streamer.evaluation.text import sanitize_text
from streamer.runtime.files import write_text_atomically

LATEX_LABEL_PATTERN = re.compile(r"[\w:./+-]+", re.ASCII)
LEGEND = (
    "Lengths are in mm unless marked px. ± or a range gives the 95% confidence interval, and a percentage in brackets "
    "an error's growth over the control."
)


@dataclass(repr=False)
class Evaluation:
    """The return value of `evaluate`.

    Attributes:
        dataset: demo, 3dpw, ubody or videos.
        notes: Sentences on which frames were scored, and how.
        results: One per row of the tables.
        varied: The settings that were given several values.
        provenance: The options, versions and checksums, as JSON values.
        folder: The directory that the evaluation was last saved to, or opened from.
        baseline: The settings of the rows that the table of paired differences subtracts. Empty selects the first.
    """

    dataset: str
    notes: list[str]
    results: list[ConditionResult]
    varied: list[str]
    provenance: dict[str, object]
    folder: Path | None = None
    baseline: dict[str, SettingValue] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Evaluation:
        """Load the results stored in the directory `folder`, in either format."""
        stored = read_results_file(Path(folder))
        results = stored.build_results()
        return cls(
            stored.dataset, stored.notes, results, stored.varied, stored.provenance, Path(folder), stored.baseline
        )

    @property
    def records(self) -> list[Record]:
        """The lines of results.csv, one per row and metric. `pandas.DataFrame` accepts them."""
        return list_metric_records(self.dataset, self.results)

    def compare(self, row: Selector | str, baseline: Selector | str, metric: str = "drift_mm") -> Estimate:
        """Return `metric` of one row minus that of another, with the paired 95% interval as `low` and `high`.

        Args:
            row: Enough settings to select one row, such as `{"attack": "uba", "way": "paper"}` or "attack=uba".
                Seeds are pooled, unless one is given.
            baseline: The same for the row to subtract.
            metric: A name in results.csv.

        Raises:
            UserError: If a selector matches no row or several, or if the rows do not share `metric` on any footage.
        """
        first, second = (
            select_row(self.results if "seed" in selector else pool_seeds(self.results), selector)
            for selector in map(parse_selector, (row, baseline))
        )
        if not (difference := compute_paired_difference(first, second, metric)):
            raise UserError(f"These rows have no paired values of {metric!r:.60}. results.csv lists the metrics.")
        return Estimate(difference.value, difference.margin, low=difference.low, high=difference.high)

    def build_sections(self) -> Iterator[Section]:
        """Yield a section for each way that was scored. Together they hold every table except Cost."""
        for way in SECTION_TITLES:
            if results := [result for result in self.results if result.way == way]:
                yield Section(way, results, self.varied, self.baseline)

    def list_footnotes(self) -> list[str]:
        """Return the lines that follow the main tables: each defense's effect, the notes and the legend."""
        defense_effects = (
            sanitize_text(f"{format_label(result, self.varied)}: {result.defense_effect}")
            for result in self.results
            if result.defense_effect
        )
        return [*defense_effects, *self._list_notes()]

    def markdown(self) -> str:
        """Return the text of tables.md."""
        return self._format_markdown(list(self.build_sections()))

    def latex(self, table: str | int | None = None, *, label: str | None = None, way: Way | None = None) -> str:
        """Return the text of tables.tex, or of one of its tables.

        Args:
            table: The start of a title, such as "Parts", or the number of one of the paper's tables. None: all.
            label: The table's LaTeX label. Default: tab:WAY-TITLE, such as tab:received-parts.
            way: Only the tables of this way. `label` needs it if both ways were scored.

        Raises:
            UserError: If no table matches, or if `label` is invalid or would name several tables.
        """
        return _format_latex([section for section in self.build_sections() if way in (None, section.way)], table, label)

    def html(self) -> str:
        """Return the text of report.html."""
        return self._format_page(list(self.build_sections()))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page, the figures, the tables, the CSV files and results.json to the directory `folder`.

        Raises:
            UserError: Without `overwrite`, if that would replace a file of the user's or drop earlier results.
        """
        directory = Path(folder)
        options = self.provenance.get("options")
        rows = [(result.way, result.settings) for result in self.results if result.settings]
        check_output_files(directory, RESULT_SIGNATURES, overwrite=overwrite)
        if not overwrite:
            check_earlier_results(directory, Coverage(options if isinstance(options, dict) else {}, rows))
        sections = list(self.build_sections())
        figures = {
            f"{section.way}-{chart.name}.{extension}": content
            for section in sections
            for chart in section.charts
            for extension, content in render_figure_files(chart).items()
        }
        check_figure_files(directory, figures, overwrite=overwrite)
        provenance = self.provenance | ({"baseline": self.baseline} if self.baseline else {})
        texts = {
            MARKDOWN_FILE: self._format_markdown(sections),
            "tables.tex": _format_latex(sections),
            PAGE_FILE: self._format_page(sections),
            "results.csv": format_csv(self.records),
            "clips.csv": format_csv(list_clip_records(self.results)),
            # Time and memory vary between runs, so they are kept apart from the deterministic metrics.
            "costs.csv": format_csv([get_cost_record(result) for result in self.results if result.settings]),
            RESULTS_JSON: serialize_results(self.dataset, self.notes, self.varied, provenance, self.results),
        }
        back_up_format_1_results(directory)
        for name, text in texts.items():
            write_text_atomically(directory / name, text)
        write_figure_files(directory, figures)
        self.folder = directory

    def _list_notes(self) -> list[str]:
        return [*map(sanitize_text, self.notes), LEGEND]

    def _format_markdown(self, sections: Sequence[Section]) -> str:
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self._list_notes())
        blocks = [f"# posedrift eval: {escape_markdown(sanitize_text(self.dataset))}", notes]
        for section in sections:
            blocks.append(f"## {section.title}")
            for table in section.tables:
                blocks += [f"### {table.title}", table.to_markdown()]
        return "\n\n".join([*blocks, "## Cost", build_cost_table(self.results, self.varied).to_markdown()]) + "\n"

    def _format_page(self, sections: Sequence[Section]) -> str:
        cost_table = build_cost_table(self.results, self.varied)
        return render_page(self.dataset, sections, cost_table, self._list_notes(), self.provenance)

    def __repr__(self) -> str:
        blocks = [
            f"{section.title}: {table.title}\n{table.to_text()}"
            for section in self.build_sections()
            for table in section.main_tables
        ]
        return "\n\n".join([*blocks, "\n".join(self.list_footnotes())])

    def _repr_html_(self) -> str:
        blocks = []
        for section in self.build_sections():
            blocks += [f"<h4>{escape_html(section.title)}</h4>", *map(render_inline_svg, section.charts)]
            blocks += [table.to_html() for table in section.main_tables]
        footnotes = (f"<li>{escape_html(line)}</li>" for line in self.list_footnotes())
        return "".join([*blocks, "<ul>", *footnotes, "</ul>"])


def _format_latex(sections: Sequence[Section], query: str | int | None = None, label: str | None = None) -> str:
    tables = [(section, table) for section in sections for table in section.tables]
    matches = [(section, table) for section, table in tables if query is None or table.matches(query)]
    if not matches:
        titles = "; ".join(dict.fromkeys(table.title for _, table in tables)) or "none for that way"
        raise UserError(f"No table matches {query!r:.60}. The tables are: {titles}.")
    if label is not None and not LATEX_LABEL_PATTERN.fullmatch(label):
        raise UserError(f"Cannot use {label!r:.60} as a LaTeX label. Use ASCII letters, digits and any of _:./+-")
    if label and len(matches) > 1:
        raise UserError(f"The label {label} would name {len(matches)} tables. Give a longer title, or the way.")
    blocks = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    for section, table in matches:
        blocks.append(table.to_latex(f"{table.title}. {section.title}.", label or f"tab:{section.way}-{table.name}"))
    return "\n\n".join(blocks) + "\n"
