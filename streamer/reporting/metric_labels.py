"""Formats metrics as text by label, for the monitor and the report. A metric that does not apply is empty."""

from collections.abc import Iterator

from streamer.metrics.formatting import format_length
from streamer.metrics.limits import format_metric_value
from streamer.metrics.measures import LIMITED_MEASURES, MEASURES, get_metric_label
from streamer.metrics.stretch_metrics import ScoreMetrics, StretchMetrics
from streamer.metrics.summary import RunSummary
from streamer.metrics.verdict import Verdict

STATUS_LABELS = {  # of the scored frames that have no drift
    "lost_perturbed": "Lost, perturbed",
    "lost_control": "Lost, control",
    "swapped": "Other person",
    "unsure": "Unsure, control",
    "nobody": "Nobody in view",
}


def format_optional(template: str, *values: float | None) -> str:
    """Return `template.format(*values)`, or an empty string if any value is None."""
    return "" if None in values else template.format(*values)


def format_stream_metrics(metrics: StretchMetrics | RunSummary) -> dict[str, str]:
    """Return rates, frame counts, image quality and queries."""
    frames = metrics.frames
    return {
        "Source rate": format_optional("{:.1f} fps", metrics.fps.source),
        "Relayed": format_optional("{:.1f} fps", metrics.fps.relay),
        "Scored": format_optional("{:.1f} fps", metrics.fps.scored),
        "Dropped": f"{frames.dropped:,} ({frames.dropped / max(frames.read, 1):.1%})",
        **{label: f"{metrics.status[status]:,}" for status, label in STATUS_LABELS.items()},
        "Link quality": format_optional("{:.1f} dB", metrics.link_psnr_db),
        "PSNR": format_optional("{:.2f} dB", metrics.psnr_db.mean),
        "Worst window": format_optional("{:.1f} dB", metrics.window_psnr_db.min),
        "SSIM": format_optional("{:.3f}", metrics.ssim.mean),
        "Queries": f"{metrics.queries.total:,}",
        "Most in a frame": f"{metrics.queries.per_frame_max}",
    }


def format_pose_metrics(metrics: ScoreMetrics) -> dict[str, str]:
    """Return each part's drift, floor and losses, the goal's measure, flips, errors and alarms."""
    length_format = "{:z.1f} " + metrics.unit

    def format_distance(length: float | None) -> str:
        return "" if length is None else format_length(length, metrics.unit)

    texts: dict[str, str] = {}
    for part, values in metrics.parts.items():
        name = part.capitalize()
        size = "eye distance" if part == "face" else "person's size"
        texts |= {
            f"{name} drift": format_distance(values.drift.mean),
            f"{name} drift, p95": format_distance(values.drift.p95),
            f"{name} drift, worst second": format_distance(values.worst_window.value if values.worst_window else None),
            f"{name} drift, of the person's size": format_optional("{:.2%}", values.drift_share),
            f"{name} floor": format_distance(values.floor.mean),
            f"{name} lost": format_optional("{:.0%}", values.lost_share),
            f"{name} lost under noise": format_optional("{:.0%}", values.floor_lost_share),
        }
        if values.relative_drift is not None:
            texts[f"{name} drift, of the {size}"] = f"{values.relative_drift:.2%}"
            texts[f"{name} floor, of the {size}"] = format_optional("{:.2%}", values.relative_floor)
    for name, changes in metrics.measures.items():
        texts[f"{LIMITED_MEASURES[name].label.capitalize()}, change"] = format_distance(changes.drift)
    for name, cost in metrics.defense_cost.items():
        texts[f"Defence's clean error, {get_metric_label(name)}"] = format_distance(cost.mean_error)
    if readings := metrics.measure:
        measure = MEASURES[readings.name]
        measure_format = length_format if measure.is_length else "{:.2f}"
        means = {"control": readings.control, "floor": readings.floor, "perturbed": readings.perturbed}
        for stream, mean in means.items():
            texts[f"{measure.label.capitalize()}, {stream}"] = format_optional(measure_format, mean)
    unflipped_drift = metrics.unflipped_drift if metrics.flipped_share else None
    return texts | {
        "Flipped": format_optional("{:.0%}", metrics.flipped_share),
        "Body drift, flips undone": format_optional(length_format, unflipped_drift),
        "Error, control": format_optional("{:.1f} mm", metrics.error_mm.control),
        "Error, perturbed": format_optional("{:.1f} mm", metrics.error_mm.perturbed),
        "Error growth": format_optional("{:+z.0%}", metrics.error_growth),
        "Frames with an alarm": format_optional("{:.0%} (it misses many attacks)", metrics.alarm_share),
    }


def format_limit_rows(verdict: Verdict) -> Iterator[tuple[str, str | None, list[str]]]:
    """Yield, for each metric with a limit, its label, its badge, and its mean, floor, worst second and limit."""
    for metric in verdict.metrics:
        label = f"{metric.part} lost" if metric.name == "lost" else get_metric_label(metric.name)
        part_verdict = verdict.parts[metric.part]
        caveat = part_verdict.label if part_verdict.level in ("untested", "unclear") else None
        cells = [
            "" if value is None else format_metric_value(metric.name, metric.unit, value)
            for value in (metric.value, metric.floor, metric.worst_window, metric.limit)
        ]
        yield (
            f"{label}, {metric.unit}" if metric.unit else label,
            "exceeded" if metric.exceeded else caveat,
            [cell.removesuffix(f" {metric.unit}") for cell in cells],
        )
