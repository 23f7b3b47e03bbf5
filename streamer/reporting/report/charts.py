"""The report's charts over time: drift, the goal's measure, error and latency."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.metrics.frame_record import ADDITIVE_LATENCY_STAGES, Readings
from streamer.metrics.measures import MEASURES
from streamer.reporting.figures import create_figure, get_theme_colors, render_svg
from streamer.reporting.latency import STAGE_LABELS
from streamer.reporting.report.run_data import RunData
from streamer.reporting.report.timeline import BIN_COUNT, Timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_WIDTH_PX = 1000  # nominal: the page stretches a chart to its own width
CHART_HEIGHT_PX = 152
TICK_LABEL_HEIGHT_PX = 22
MIN_VALUE_RANGE = 0.1
STAGE_COLORS = dict(
    zip(ADDITIVE_LATENCY_STAGES, ("muted", "flipped", "perturbed", "alarm", "control", "hands", "face"), strict=True)
)


class Curve(NamedTuple):
    label: str
    color: str  # a variable of theme.css
    segments: list[Array]  # each (N, 2): bin centers and values


class Area(NamedTuple):
    """The filled range between two curves with equal bins."""

    label: str
    color: str
    lower_segments: list[Array]
    upper_segments: list[Array]


class Highlight(NamedTuple):
    label: str
    color: str
    spans: list[tuple[int, int]]  # first bin and bin count
    is_strip: bool = False  # along the top edge, instead of over the full height


@dataclass
class Chart:
    """The content of one chart. The page shows its title and legend as HTML, which wraps at any width."""

    title: str
    timeline: Timeline
    curves: list[Curve] = field(default_factory=list)
    areas: list[Area] = field(default_factory=list)
    highlights: list[Highlight] = field(default_factory=list)

    def add_curve(self, label: str, color: str, values: Array, gap_mask: Array | None = None) -> None:
        """Add a curve unless all `values` are NaN. The arrays are those of `Timeline.compute_segments`."""
        if segments := self.timeline.compute_segments(values, gap_mask):
            self.curves.append(Curve(label, color, segments))

    def add_highlight(self, label: str, color: str, spans: list[tuple[int, int]], *, is_strip: bool = False) -> None:
        if spans:
            self.highlights.append(Highlight(label, color, spans, is_strip))

    def render_svg(self, change_times_s: Sequence[float] = ()) -> str:
        """Return the chart as an `<svg>` element, with a dashed line at each of `change_times_s`."""
        with create_figure(CHART_WIDTH_PX, CHART_HEIGHT_PX) as figure:
            bottom = TICK_LABEL_HEIGHT_PX / CHART_HEIGHT_PX
            axes = figure.add_axes((0, bottom, 1, 1 - bottom))
            self._draw_data(axes)
            self._configure_axes(axes)
            change_bins = self.timeline.get_bin(np.array(change_times_s))
            axes.vlines(change_bins, *axes.get_ylim(), colors=get_theme_colors()["muted"], linestyles="dashed", lw=1)
            return render_svg(figure, self.title, fluid=True)

    def _draw_data(self, axes: Axes) -> None:
        colors = get_theme_colors()
        for highlight in self.highlights:
            # One outline for all spans keeps the page small.
            x = [edge for start, width in highlight.spans for edge in (start, start, start + width, start + width)]
            bottom = 0.96 if highlight.is_strip else 0
            axes.fill(
                x,
                [bottom, 1, 1, bottom] * len(highlight.spans),
                color=colors[highlight.color],
                alpha=0.9 if highlight.is_strip else 0.3,
                linewidth=0,
                transform=axes.get_xaxis_transform(),
            )
        for area in self.areas:
            lower = _join_segments(area.lower_segments)
            upper = _join_segments(area.upper_segments)
            axes.fill_between(upper[:, 0], lower[:, 1], upper[:, 1], color=colors[area.color], alpha=0.8, linewidth=0)
        for curve in self.curves:
            # Repeating a segment's only point makes a zero-length line, whose round cap shows as a dot.
            segments = [segment if len(segment) > 1 else segment.repeat(2, 0) for segment in curve.segments]
            points = _join_segments(segments)
            axes.plot(*points.T, color=colors[curve.color], linewidth=1.7, solid_capstyle="round", clip_on=False)

    def _configure_axes(self, axes: Axes) -> None:
        from matplotlib.ticker import MaxNLocator

        segments = [segment for curve in self.curves for segment in curve.segments]
        segments += [segment for area in self.areas for segment in area.upper_segments]
        values = np.concatenate([[0.0], *(segment[:, 1] for segment in segments)])
        locator = MaxNLocator(4, steps=[1, 2, 5, 10])
        levels = locator.tick_values(values.min(), max(values.max(), values.min() + MIN_VALUE_RANGE))
        ticks = self.timeline.compute_ticks()
        axes.set_xticks(list(ticks), ticks.values())
        axes.set_yticks(levels, [f"{level:g}" for level in levels])
        axes.set(xlim=(0, BIN_COUNT), ylim=(levels[0], levels[-1]))
        axes.tick_params(pad=7)
        axes.grid(axis="y")


def _join_segments(segments: list[Array]) -> Array:
    """Concatenate (N, 2) segments, separated by NaN rows, at which matplotlib interrupts a line."""
    return np.concatenate([rows for segment in segments for rows in (segment, np.full((1, 2), np.nan))])


def build_pose_charts(run: RunData, timeline: Timeline) -> list[Chart]:
    """Return the drift, measure and error charts that have data or losses. A stream has one color in all of them."""
    charts = [
        *_build_drift_charts(run, timeline),
        *_build_measure_charts(run, timeline),
        _build_error_chart(run, timeline),
    ]
    charts = [chart for chart in charts if chart.curves or any(item.label == "lost" for item in chart.highlights)]
    for chart in charts:
        chart.add_highlight("no frames", "outage", timeline.compute_outage_spans())
    return charts


def build_latency_chart(run: RunData, timeline: Timeline) -> Chart | None:
    """Return each scored frame's latency stacked by stage, or None if it has none. Older runs have only the total."""
    frames = run.scored_frames
    chart = Chart("Latency of each scored frame, ms", timeline)
    lower = np.where(np.isfinite(frames["latency_estimate_all"]), 0.0, np.nan)
    for stage, color in STAGE_COLORS.items():
        upper = lower + np.nan_to_num(frames[f"latency_{stage}"])
        if (upper > lower).any():
            area = Area(STAGE_LABELS[stage], color, timeline.compute_segments(lower), timeline.compute_segments(upper))
            chart.areas.append(area)
        lower = upper
    curve_stage = "avatar" if np.isfinite(frames["latency_avatar"]).any() else "total"
    chart.add_curve(STAGE_LABELS[curve_stage], "text", frames[f"latency_{curve_stage}"])
    return chart if chart.curves else None


def _build_drift_charts(run: RunData, timeline: Timeline) -> Iterator[Chart]:
    frames = run.scored_frames
    undetected_spans = timeline.compute_spans(run.get_status_mask("nobody", "lost_control", "unsure"))
    for index, part in enumerate(run.summary.parts):
        chart = Chart(f"{part.capitalize()} drift, {run.summary.unit}", timeline)
        chart.add_curve("floor", "floor", frames[f"{part}_floor"], gap_mask=np.isnan(frames[f"{part}_drift"]))
        chart.add_curve("perturbed", "perturbed", frames[f"{part}_drift"])
        chart.add_highlight("nobody clearly in view", "muted", undetected_spans)
        chart.add_highlight("lost", "bad", timeline.compute_spans(frames[f"{part}_lost"] > 0))
        if part == "body":
            chart.add_highlight("flipped", "flipped", timeline.compute_spans(frames["flipped"] == 1))
        if index == 0:
            chart.add_highlight("alarm", "alarm", timeline.compute_spans(frames["alarm"] == 1), is_strip=True)
        yield chart


def _build_measure_charts(run: RunData, timeline: Timeline) -> Iterator[Chart]:
    frames = run.scored_frames
    for name, measure in MEASURES.items():
        indices = [
            stretch.index for stretch in run.summary.stretches if stretch.measure and stretch.measure.name == name
        ]
        if not indices:
            continue
        chart = Chart(measure.label.capitalize() + (f", {run.summary.unit}" if measure.is_length else ""), timeline)
        for stream in Readings._fields:
            values = np.where(np.isin(frames["stretch"], indices), frames[f"measure_{stream}"], np.nan)
            chart.add_curve(stream, stream, values, gap_mask=np.isnan(frames["measure_control"]))
        yield chart


def _build_error_chart(run: RunData, timeline: Timeline) -> Chart:
    chart = Chart("Error against ground truth, mm", timeline)
    for stream in ("control", "perturbed"):
        chart.add_curve(stream, stream, run.scored_frames[f"error_{stream}"])
    return chart
