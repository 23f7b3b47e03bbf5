"""Draws a `Chart` with matplotlib: as inline SVG in the pages' theme, or as PDF and SVG files for print."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from streamer.evaluation.report.cells import NOT_TESTED
from streamer.evaluation.report.charts import Chart, Point
from streamer.reporting.figures import create_figure, get_theme_colors, render_svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH_PX = 340  # fits a phone, and a third of the page
LINE_HEIGHT_PX = 15
LABEL_WIDTH = 48  # in characters
MAX_LABEL_LINES = 3
BAR_HEIGHT_PX = 27  # of a bar and its reference, without the label
PLOT_HEIGHT_PX = 190  # of the curves' axes
TITLE_HEIGHT_PX = 26
MAX_INTERVAL_EXTENT = 1.5  # in multiples of the largest value, so that a wide interval does not flatten the chart
MAX_TICK_COUNT = 7
CURVE_MARKERS = "osDPhp"
FIGURE_CREATOR = "posedrift eval"
FILE_METADATA = {  # without a date, so that equal charts give equal bytes
    "pdf": {"Creator": FIGURE_CREATOR, "CreationDate": None},
    "svg": {"Creator": FIGURE_CREATOR, "Date": None},
}


class Palette(NamedTuple):
    text: str
    muted: str
    grid: str
    series: tuple[str, ...]


# The series have Okabe and Ito's colors, which readers with a color vision deficiency can distinguish.
PRINT_PALETTE = Palette(
    "#000000", "#666666", "#dddddd", ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
)


def render_inline_svg(chart: Chart) -> str:
    """Return `chart` as an `<svg>` element. Its text inherits the page's color, since a notebook's may be light."""
    colors = get_theme_colors()
    series_colors = tuple(colors[name] for name in ("perturbed", "control", "face", "hands", "alarm", "bad"))
    with _draw_chart(chart, Palette(colors["text"], colors["muted"], colors["line"], series_colors)) as figure:
        return render_svg(figure, chart.title).replace(f": {colors['text']}", ": currentColor")


def render_figure_files(chart: Chart) -> dict[str, bytes]:
    """Return the content of `chart` as a PDF and as an SVG file, dark on white, by file extension."""
    contents = {}
    with _draw_chart(chart, PRINT_PALETTE) as figure:
        for extension, metadata in FILE_METADATA.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, metadata=metadata, facecolor="white")
            contents[extension] = buffer.getvalue()
    return contents


@contextmanager
def _draw_chart(chart: Chart, palette: Palette) -> Iterator[Figure]:
    """Yield the figure, whose parts are stacked from the top: the title, the bars or the curves, and the legend."""
    from matplotlib import rc_context

    labels = [_wrap_label(series.label + ("" if series.points else f": {NOT_TESTED}")) for series in chart.series]
    label_height = LINE_HEIGHT_PX * sum(label.count("\n") + 1 for label in labels)
    key = _wrap_label(_describe_marks(chart), max_lines=None, width=56)
    key_height = LINE_HEIGHT_PX * (key.count("\n") + 1) + 6
    plot_height = PLOT_HEIGHT_PX if chart.x_label else label_height + BAR_HEIGHT_PX * len(labels)
    legend_height = 44 + label_height + len(labels) if chart.x_label else 20
    height = TITLE_HEIGHT_PX + plot_height + legend_height + key_height
    parameters: dict[Any, Any] = {
        "pdf.fonttype": 42,  # publishers reject Type 3 fonts
        "font.size": 11,
        "text.color": palette.text,
        "grid.color": palette.grid,
        **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), palette.muted),
    }
    with create_figure(WIDTH_PX, height) as figure, rc_context(parameters), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a user's label may be in any script
        left = (44 if chart.x_label else 6) / WIDTH_PX
        axes = figure.add_axes((left, (legend_height + key_height) / height, 0.97 - left, plot_height / height))
        figure.text(4 / WIDTH_PX, 1 - 14 / height, chart.title, fontsize=13, fontweight="bold")
        figure.text(4 / WIDTH_PX, 4 / height, key, color=palette.muted, fontsize=10, linespacing=1.4)
        if chart.x_label:
            _draw_curves(axes, chart, labels, palette)
            anchor = (4 / WIDTH_PX, (key_height + legend_height - 42) / height)
            figure.legend(loc="upper left", bbox_to_anchor=anchor, borderaxespad=0, borderpad=0, labelspacing=0.4)
        else:
            _draw_bars(axes, chart, labels, palette)
        yield figure


def _wrap_label(text: str, max_lines: int | None = MAX_LABEL_LINES, width: int = LABEL_WIDTH) -> str:
    return textwrap.fill(text, width, max_lines=max_lines, placeholder="…")


def _list_points(chart: Chart) -> list[Point]:
    return [point for series in chart.series for point in series.points]


def _compute_value_range(chart: Chart) -> tuple[float, float]:
    """Return the range of the value axis. It includes zero and every value, but may cut an interval."""
    values = [0.0]
    bounds = [0.0]
    for _, estimate, reference in _list_points(chart):
        values += [estimate.value or 0, estimate.worst or 0, reference or 0, *estimate.clip_values]
        bounds += [estimate.low or 0, estimate.high or 0]
    extension = (MAX_INTERVAL_EXTENT - 1) * (max(values) - min(values))
    low = min(*values, max(min(bounds), min(values) - extension))
    high = max(*values, min(max(bounds), max(values) + extension))
    return low, high if high > low else low + 1


def _list_interval_ends(point: Point, value_range: tuple[float, float]) -> list[tuple[float, bool]]:
    """Return the position of the lower and of the upper end, each with whether it is clipped. Empty without one."""
    estimate = point.estimate
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return []
    is_clipped_at_zero = estimate.low == 0 and estimate.high > 2 * estimate.value
    return [
        (max(estimate.low, value_range[0]), estimate.low < value_range[0] or is_clipped_at_zero),
        (min(estimate.high, value_range[1]), estimate.high > value_range[1]),
    ]


def _describe_marks(chart: Chart) -> str:
    points = _list_points(chart)
    value_range = _compute_value_range(chart)
    ends = [end for point in points for end in _list_interval_ends(point, value_range)]
    marks = {
        f"{'Dotted' if chart.x_label else 'Gray'}: {chart.reference_label}.": any(
            point.reference is not None for point in points
        ),
        "Whiskers: 95% interval.": bool(ends),
        "Arrow: clipped interval.": any(is_clipped for _, is_clipped in ends),
        "Rings: each clip.": any(point.estimate.clip_values for point in points),
        "Cross: worst seed.": any(point.estimate.worst is not None for point in points),
    }
    return " ".join(description for description, is_drawn in marks.items() if is_drawn)


def _draw_spread(
    axes: Axes, point: Point, position: float, value_range: tuple[float, float], color: str, *, is_vertical: bool
) -> None:
    """Draw the interval, the clips' values and the worst seed of `point`, at `position` on the other axis."""

    def plot_values(values: Sequence[float], **style: Any) -> None:
        positions = [position] * len(values)
        coordinates = (positions, values) if is_vertical else (values, positions)
        axes.plot(*coordinates, color=color, linewidth=1, markersize=6, clip_on=False, **style)

    if ends := _list_interval_ends(point, value_range):
        plot_values([value for value, _ in ends])
        for (value, is_clipped), arrow in zip(ends, "v^" if is_vertical else "<>", strict=True):
            plot_values([value], marker=arrow if is_clipped else "_" if is_vertical else "|")
    if point.estimate.clip_values:
        plot_values(point.estimate.clip_values, marker="o", linestyle="none", markerfacecolor="none")
    if point.estimate.worst is not None:
        plot_values([point.estimate.worst], marker="x")


def _draw_bars(axes: Axes, chart: Chart, labels: Sequence[str], palette: Palette) -> None:
    """The y axis is in pixels from the top. Each label has a line of its own, so that it may be long."""
    low, high = value_range = _compute_value_range(chart)
    text_transform = axes.get_yaxis_transform()
    y = 0.0
    for series, label in zip(chart.series, labels, strict=True):
        y += LINE_HEIGHT_PX * (label.count("\n") + 1)
        axes.text(0, y - 2, label, transform=text_transform, color=palette.text if series.points else palette.muted)
        for point in series.points:
            value = point.estimate.value or 0
            axes.barh(y + 8, value, height=11, color=palette.series[0])
            axes.barh(y + 18, point.reference or 0, height=4, color=palette.muted)
            _draw_spread(axes, point, y + 8, value_range, palette.text, is_vertical=False)
            text = format(value, "z.1f" if high - low >= 10 else "z.2f")
            axes.text(1, y + 12, text, transform=text_transform, horizontalalignment="right", fontweight="bold")
        y += BAR_HEIGHT_PX
    axes.set(xlim=(low, high + 0.2 * (high - low)), ylim=(y, 0), yticks=[])
    axes.set_xticks([tick for tick in axes.get_xticks() if low <= tick <= high])


def _draw_curves(axes: Axes, chart: Chart, labels: Sequence[str], palette: Palette) -> None:
    low, high = value_range = _compute_value_range(chart)
    ticks = sorted({point.x for point in _list_points(chart)})
    spacing = 0.012 * (ticks[-1] - ticks[0])  # between the curves' points, so that their whiskers do not overlap
    styles = zip(palette.series, CURVE_MARKERS, strict=True)
    for index, (series, label, (color, marker)) in enumerate(zip(chart.series, labels, styles, strict=False)):
        xs = [point.x + spacing * (index - (len(labels) - 1) / 2) for point in series.points]
        values = [point.estimate.value or 0 for point in series.points]
        # matplotlib omits from the legend a label that starts with an underscore.
        axes.plot(xs, values, color=color, marker=marker, markersize=4, label=label.replace("_", " _", label[0] == "_"))
        references = [float("nan") if point.reference is None else point.reference for point in series.points]
        axes.plot(xs, references, color=color, linestyle=":", linewidth=1.2)
        for x, point in zip(xs, series.points, strict=True):
            _draw_spread(axes, point, x, value_range, color, is_vertical=True)
    if len(ticks) <= MAX_TICK_COUNT:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(xlabel=chart.x_label, ylim=(low, high + 0.04 * (high - low)))
    axes.grid(axis="y")
