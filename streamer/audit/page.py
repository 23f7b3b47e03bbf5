"""Renders audit.html: one self-contained page."""

from collections.abc import Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from streamer.audit.result import AuditResult, CurvePoint
from streamer.audit.terminal import describe_breaking_point, describe_fidelity, format_metric
from streamer.audit.trial import TrialResult
from streamer.pose import PARTS
from streamer.reporting.figures import create_figure, get_theme_colors, render_svg

PAGE_SIGNATURE = rb"<title>posedrift: audit"
CHART_SIZE_PX = 320, 190
MAX_LIMIT_RATIO = 10  # a limit further above the curve is left off its chart


class Chart(NamedTuple):
    point: CurvePoint  # any of its points
    svg: str


def render_page(result: AuditResult, finalists: Sequence[TrialResult] = ()) -> str:
    """Return the page. Those of `finalists` that have a picture show it, the largest drift of each part."""
    environment = Environment(loader=PackageLoader("streamer", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["format_metric"] = format_metric
    ranked = sorted(finalists, key=lambda finalist: finalist.get_value(finalist.trial.part))
    return environment.get_template("audit/page.html").render(
        result=result,
        fidelity=describe_fidelity(result),
        breaking_point=describe_breaking_point(result),
        charts=[_draw_chart(points, result) for points in _select_curves(result.curve)],
        pictures={each.trial.part: each.outcome.picture for each in ranked if each.outcome.picture},
    )


def _select_curves(curve: Sequence[CurvePoint]) -> list[list[CurvePoint]]:
    """Return each part's drift, and its metric that is highest against its limit."""
    names: list[str] = []
    for part in PARTS:
        if points := [point for point in curve if point.part == part]:
            names += [part, max(points, key=lambda point: point.value / point.limit if point.limit else 0).metric]
    curves = ([point for point in curve if point.metric == name] for name in dict.fromkeys(names))
    return [points for points in curves if points]


def _draw_chart(points: Sequence[CurvePoint], result: AuditResult) -> Chart:
    colors = get_theme_colors()
    first = points[0]
    budgets_db = [point.psnr_db for point in points]
    values = [point.value for point in points]
    with create_figure(*CHART_SIZE_PX) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        floors = [float("nan") if point.floor is None else point.floor for point in points]
        axes.plot(budgets_db, floors, "o-", color=colors["floor"], markersize=3, linewidth=1)
        axes.plot(budgets_db, values, "o-", color=colors["perturbed"], markersize=4)
        if case := result.worst_case.get(first.metric):
            axes.plot(case.psnr_db, case.value, "D", color=colors["alarm"], markersize=5)
        if first.limit and first.limit <= MAX_LIMIT_RATIO * max(values):
            axes.axhline(first.limit, color=colors["bad"], linestyle="--", linewidth=1)
        axes.set_xticks(budgets_db, [f"{budget_db:.0f}" for budget_db in budgets_db])
        axes.set_xlabel("PSNR, dB (fainter to the right)")
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
        axes.locator_params(axis="y", nbins=4)
        axes.grid(axis="y")
        return Chart(first, render_svg(figure, f"{first.metric} against PSNR"))
