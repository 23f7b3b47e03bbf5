"""Decides whether one stretch passes `--max-drift`."""

from collections.abc import Iterator, Mapping, Sequence

from streamer.metrics.checks import list_validity_warnings
from streamer.metrics.findings import Finding, describe_losses
from streamer.metrics.limits import (
    MIN_FRAME_COUNT,
    WINDOW_LIMIT_RATIO,
    Limits,
    MetricValue,
    list_limited_parts,
    list_metric_values,
)
from streamer.metrics.measures import METRIC_PARTS
from streamer.metrics.stretch_metrics import StretchMetrics
from streamer.pose import Part


def apply_gate(
    stretch: StretchMetrics, findings: Mapping[Part, Finding], limits: Limits, stretch_problem: str | None
) -> tuple[bool, str]:
    """Compare a stretch with its limits.

    Args:
        stretch: The metrics.
        findings: The finding of each of `stretch.parts`.
        limits: The value of `--max-drift`.
        stretch_problem: A reason to fail that applies to every part. A more specific reason takes precedence.

    Returns:
        Whether the stretch passes, and one sentence with the reason.
    """
    values = list_metric_values(stretch, limits)
    failures = [
        *_list_violations(stretch, values),
        *_list_untested_limits(findings, values, limits),
        *list_validity_warnings(stretch, list_limited_parts(stretch, limits), limits),
        stretch_problem,
    ]
    if failure := next(filter(None, failures), None):
        return False, failure
    tested = ", ".join(
        _format_against_limit(metric)
        for metric in values
        if metric.limit is not None and not metric.is_margin and findings[metric.part].is_tested
    )
    if not tested:
        return False, "No part that has a limit was tested."
    untested = " and ".join(part for part, finding in findings.items() if not finding.is_tested)
    return (
        True,
        f"This one attack stayed within the limits ({tested}){f'; not tested: {untested}' if untested else ''}.",
    )


def describe_violation(metric: MetricValue) -> str:
    """Return a sentence on how `metric`, for which `is_exceeded` holds, exceeds its limit."""
    limit = f"the limit of {metric.format_limit()}"
    window = metric.worst_window
    if metric.is_mean_exceeded or window is None:
        return f"{metric.description} was {metric.format_value(metric.value or 0, 1)}, above {limit}."
    return (
        f"{metric.description} was {metric.format_value(window.value, 1)} in its worst second, from "
        f"{window.start_s:.1f} s, above {WINDOW_LIMIT_RATIO} times {limit}."
    )


def _format_against_limit(metric: MetricValue) -> str:
    name = f"{metric.part} lost" if metric.name == "lost" else metric.name
    return f"{name} {metric.format_value(metric.value or 0).removesuffix(f' {metric.unit}')} of {metric.format_limit()}"


def _list_violations(stretch: StretchMetrics, values: Sequence[MetricValue]) -> Iterator[str]:
    """Yield each exceeded limit, also of an untargeted part, which a targeted attack could only worsen.

    A limit that noise alone exceeds is left to `check_floor`.
    """
    for metric in values:
        if metric.is_exceeded and metric.is_margin:
            yield f"The perturbed stream {describe_losses(stretch.parts[metric.part], metric.part)}."
        elif metric.is_exceeded and not (metric.is_floor_exceeded and metric.name != "lost"):
            yield describe_violation(metric)


def _list_untested_limits(
    findings: Mapping[Part, Finding], values: Sequence[MetricValue], limits: Limits
) -> Iterator[str]:
    measured_names = {metric.name for metric in values if metric.frame_count >= MIN_FRAME_COUNT}
    for name in limits if isinstance(limits, Mapping) else ():
        if (part := METRIC_PARTS.get(name)) is None:
            continue
        if part in findings and not findings[part].is_tested:
            yield f"The limit names the {name}, which this run has not tested."
        elif part not in findings or (name != part and name not in measured_names):
            yield f"The limit names the {name}, which this estimator does not give, so it was not tested."
