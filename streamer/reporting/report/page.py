"""Renders the report, as a page or for a notebook."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from streamer.errors import UserError
from streamer.metrics.formatting import format_frame_count, format_length
from streamer.metrics.stretch_metrics import ReadingMetrics
from streamer.metrics.verdict import StretchSummary
from streamer.reporting.latency import STAGE_LABELS
from streamer.reporting.metric_labels import (
    format_limit_rows,
    format_optional,
    format_pose_metrics,
    format_stream_metrics,
)
from streamer.reporting.report.charts import Chart, build_latency_chart, build_pose_charts
from streamer.reporting.report.comparison import compare_runs
from streamer.reporting.report.run_data import NamedRun, RunData, load_run_data
from streamer.reporting.report.settings_table import format_settings
from streamer.reporting.report.stick_figures import render_stick_figure
from streamer.reporting.report.timeline import BIN_COUNT, Timeline, format_timestamp
from streamer.reporting.report.worst_frames import WorstFrame, load_worst_frames
from streamer.runtime.files import check_output_path, escape_control_characters, write_text_atomically
from streamer.storage.migrations import format1

REPORT_SIGNATURE = rb"<title>posedrift: (?!hardened networks<|audit)"
MAX_LISTED_STRETCHES = 24
MAX_LISTED_BLENDSHAPES = 8


@dataclass(frozen=True)
class _Section:
    """The template's input for one run."""

    name: str
    data: RunData
    stretches: list[tuple[int, StretchSummary]]
    charts: list[Chart]
    blendshapes: list[tuple[str, ReadingMetrics]]
    worst_frames: list[WorstFrame]


def write_report(
    run_directories: list[Path], output_path: Path | None = None, *, overwrite: bool = False
) -> tuple[Path, list[str]]:
    """Write the report of one run, or the comparison of several.

    Args:
        run_directories: At least one.
        output_path: An .html file. Default: report.html in the only run's directory, or comparison.html.
        overwrite: Replace a file at `output_path` that is not a report.

    Returns:
        The page's path, and as text each run's verdict followed by each defense's effect.
    """
    if output_path and output_path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is an HTML page, but --out is {output_path}. Give a name that ends in .html.")
    runs = _name_runs([load_run_data(directory) for directory in run_directories])
    default_path = runs[0].data.stored.path / "report.html" if len(runs) == 1 else Path("comparison.html")
    output_path = output_path.expanduser() if output_path else default_path
    check_output_path(output_path, overwrite=overwrite, signature=REPORT_SIGNATURE)
    _borrow_floors([run for run in runs if run.data.stored.format == 1])
    comparison = compare_runs(runs)
    html = _load_template("page.html").render(sections=list(map(_build_section, runs)), comparison=comparison)
    write_text_atomically(output_path, escape_control_characters(html, keep_newlines=True))
    return output_path, [*(f"{name}: {data.verdict}" for name, data in runs), *comparison.defense_effects]


def render_notebook_html(run_directory: Path) -> str:
    """Return a run's verdict, table and charts as an HTML fragment whose styles are scoped to it."""
    run = load_run_data(run_directory)
    return _load_template("notebook.html").render(
        verdict=run.verdict,
        summary=run.summary,
        charts=build_pose_charts(run, Timeline(run)),
        stretches=_select_stretches(run),
    )


def _load_template(name: str) -> Template:
    environment = Environment(loader=PackageLoader("streamer.reporting"), autoescape=True, undefined=StrictUndefined)
    environment.globals.update(
        format_frame_count=format_frame_count,
        format_length=format_length,
        format_limit_rows=format_limit_rows,
        format_optional=format_optional,
        format_pose_metrics=format_pose_metrics,
        format_settings=format_settings,
        format_stream_metrics=format_stream_metrics,
        format_timestamp=format_timestamp,
        render_stick_figure=render_stick_figure,
        BIN_COUNT=BIN_COUNT,
        STAGE_LABELS=STAGE_LABELS,
    )
    return environment.get_template(name)


def _name_runs(runs: list[RunData]) -> list[NamedRun]:
    """Name each run after its directory, or after its path if those names are not unique."""
    names = [run.stored.path.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.stored.path) for run in runs]
    return list(map(NamedRun, map(escape_control_characters, names), runs, strict=True))


def _borrow_floors(format1_runs: list[NamedRun]) -> None:
    """Give each run that lacks a floor that of a matching noise run, or a note that it has none."""
    for _, run in format1_runs:
        for other_name, other_run in format1_runs:
            if summary := format1.borrow_floor(run.summary, other_run.summary):
                run.summary = summary
                run.notes.append(f"The floor comes from the noise run {other_name}.")
        if not format1.has_floor(run.summary) and run.summary.all_parts["body"].drift.frames:
            run.notes.append(format1.NO_FLOOR_NOTE)


def _build_section(run: NamedRun) -> _Section:
    timeline = Timeline(run.data)
    charts = build_pose_charts(run.data, timeline)
    if latency_chart := build_latency_chart(run.data, timeline):
        charts.append(latency_chart)
    blendshapes = [(name, metrics) for name, metrics in run.data.summary.blendshapes.items() if metrics.frames]
    blendshapes.sort(key=lambda item: -(item[1].drift or 0))
    return _Section(
        name=run.name,
        data=run.data,
        stretches=_select_stretches(run.data),
        charts=charts,
        blendshapes=blendshapes[:MAX_LISTED_BLENDSHAPES],
        worst_frames=load_worst_frames(run.data),
    )


def _select_stretches(run: RunData) -> list[tuple[int, StretchSummary]]:
    """Return the latest stretches and the deciding one, numbered from 1. Empty if the settings never changed."""
    stretches = run.summary.stretches
    if len(stretches) < 2:
        return []
    deciding_stretch = run.summary.deciding_stretch
    return [
        (number, stretch)
        for number, stretch in enumerate(stretches, 1)
        if number > len(stretches) - MAX_LISTED_STRETCHES or stretch is deciding_stretch
    ]
