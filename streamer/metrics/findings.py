"""Classifies one part of one stretch against the floor stream on the same frames."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from streamer.metrics.checks import is_frozen, is_lost_beyond_floor, list_validity_warnings
from streamer.metrics.formatting import format_length
from streamer.metrics.limits import (
    MIN_FLOOR_RATIO,
    MIN_FRAME_COUNT,
    Limits,
    MetricValue,
    add_default_limits,
    list_metric_values,
)
from streamer.metrics.measures import LIMITED_MEASURES, MEASURES
from streamer.metrics.stretch_metrics import MeasureMetrics, PartMetrics, ReadingMetrics, StretchMetrics
from streamer.pose import Part

Level = Literal["lost", "moved", "unclear", "untested", "steady"]  # from worst to best

MIN_REPORTED_FLIP_FRACTION = 0.05
MIN_REPORTED_PEAK_RATIO = 1.5  # of the worst second's drift to the mean
MIN_REPORTED_LIMIT_FRACTION = 0.5  # of the change of a measure that is not the goal's
LOSS_PHRASES: dict[Part, str] = {
    "body": "lost the person or followed someone else",
    "hands": "lost a hand or put it on the other side",
    "face": "lost the face",
}


class Finding(NamedTuple):
    level: Level  # a part that the attack did not target can be "lost" or "moved", but never "steady"
    detail: str
    is_tested: bool


def classify_part(stretch: StretchMetrics, part: Part, limits: Limits | None = None) -> Finding:
    """Return the level of `part`, a key of `stretch.parts`, with a sentence that justifies it."""
    metrics = stretch.parts[part]
    name = part.capitalize()
    is_lost = is_lost_beyond_floor(metrics)
    has_min_frames = metrics.drift.frames >= MIN_FRAME_COUNT
    if not (has_min_frames or is_lost):
        shortage = f"with only {metrics.drift.frames} of the {MIN_FRAME_COUNT} frames needed"
        return Finding("untested", f"{name}: not tested, {shortage if metrics.frames else 'never in view'}.", False)
    values = [value for value in list_metric_values(stretch, add_default_limits(limits, stretch)) if value.part == part]
    failure: Level | None = "lost" if is_lost else "moved" if _is_moved(stretch, part, values) else None
    clauses = [f"the perturbed stream {describe_losses(metrics, part)}"] if is_lost else []
    if has_min_frames:
        clauses += [
            _describe_drift(stretch, part),
            *_describe_peaks(values),
            *_describe_secondary_metrics(stretch, part, values),
        ]
    if part not in stretch.aimed:
        cause = "since the attack did not aim at it" if stretch.aimed else "since there was no attack"
        side_effect = f", yet {'; '.join(clauses)}" if failure else ""
        return Finding(failure or "untested", f"{name}: not tested, {cause}{side_effect}.", False)
    is_unclear = list_validity_warnings(stretch, [part], limits) or (
        stretch.is_adversarial and metrics.floor.mean is None
    )
    return Finding(failure or ("unclear" if is_unclear else "steady"), f"{name}: {'; '.join(clauses)}.", True)


def describe_losses(metrics: PartMetrics, part: Part) -> str:
    """Return the predicate of a sentence whose subject is the perturbed stream."""
    floor = "" if metrics.floor_lost_share is None else f", against {metrics.floor_lost_share:.0%} under noise"
    return f"{LOSS_PHRASES[part]} {metrics.lost:,} times in {metrics.found:,} ({metrics.lost_share:.0%}{floor})"


def _is_moved(stretch: StretchMetrics, part: Part, values: Sequence[MetricValue]) -> bool:
    """Return whether the drift, the goal's measure, or any of `values` above its limit, is clearly above its floor."""
    metrics = stretch.parts[part]
    if metrics.floor.mean is None or not stretch.is_adversarial or is_frozen(stretch, part):
        return False
    changes_and_floors = [(metrics.drift.mean or 0, metrics.floor.mean)]
    measure = _get_part_measure(stretch, part)
    if measure and measure.floor_drift is not None and MEASURES[measure.name].is_length:
        changes_and_floors.append((abs((measure.perturbed or 0) - (measure.control or 0)), measure.floor_drift))
    for value in values:
        if value.is_mean_exceeded and value.floor is not None and value.name != "lost":
            changes_and_floors.append((value.value or 0, value.floor))
        if value.is_window_exceeded and value.worst_window and value.floor_worst_window:
            changes_and_floors.append((value.worst_window.value, value.floor_worst_window.value))
    return any(change > 0 and change >= MIN_FLOOR_RATIO * floor for change, floor in changes_and_floors)


def _get_part_measure(stretch: StretchMetrics, part: Part) -> MeasureMetrics | None:
    measure = stretch.measure
    return measure if measure and measure.frames and MEASURES[measure.name].part == part else None


def _describe_drift(stretch: StretchMetrics, part: Part) -> str:
    metrics = stretch.parts[part]
    drift = metrics.drift.mean or 0
    floor = metrics.floor.mean
    relative = "" if metrics.drift_share is None else f" ({metrics.drift_share:.1%} of the person's size)"
    clause = f"mean drift was {format_length(drift, stretch.unit)}{relative}"
    if stretch.attack == "noise":
        return f"{clause}, from random noise alone"
    if not floor:
        return f"{clause}, {'with no floor to compare with' if floor is None else 'where random noise gives none'}"
    ratio = drift / floor
    if drift < MIN_FLOOR_RATIO * floor:  # the printed ratio must not round up to the threshold
        ratio = min(ratio, MIN_FLOOR_RATIO - 0.1)
    return f"{clause}, {ratio:.1f} times the {format_length(floor, stretch.unit)} that random noise gives"


def _describe_peaks(values: Sequence[MetricValue]) -> Iterator[str]:
    for value in values:
        window = value.worst_window
        if window is None or value.name == "lost" or window.value <= MIN_REPORTED_PEAK_RATIO * (value.value or 0):
            continue
        peak = f"{value.format_value(window.value)} in its worst second, from {window.start_s:.1f} s"
        if value.name == value.part:
            yield f"it was {peak}"
        elif value.is_window_exceeded:
            yield f"{value.description.replace('Mean', 'the', 1)} was {peak}"


def _describe_secondary_metrics(stretch: StretchMetrics, part: Part, values: Sequence[MetricValue]) -> Iterator[str]:
    if part == "body" and (stretch.flipped_share or 0) >= MIN_REPORTED_FLIP_FRACTION:
        yield (
            f"left and right were flipped on {stretch.flipped_share:.0%} of frames, and "
            f"{stretch.unflipped_drift:.1f} {stretch.unit} remain with them exchanged back"
        )
    if readings := _get_part_measure(stretch, part):
        measure = MEASURES[readings.name]
        yield f"the {measure.label} {_describe_shift(readings, 1, f' {stretch.unit}' if measure.is_length else '')}"
    for value in values:
        other_measure = LIMITED_MEASURES.get(value.name)
        is_large = value.limit is not None and (value.value or 0) >= MIN_REPORTED_LIMIT_FRACTION * value.limit
        if other_measure and is_large and not (readings and MEASURES[readings.name] is other_measure):
            floor = "" if value.floor is None else f" ({value.format_value(value.floor)} under noise)"
            yield f"the {other_measure.label} changed by {value.format_value(value.value or 0)}{floor}"
    drifts = {name: blendshape.drift for name, blendshape in stretch.blendshapes.items() if blendshape.drift}
    if part == "face" and drifts:
        name = max(drifts, key=drifts.__getitem__)
        yield f"of the blendshapes {name} drifted most, and {_describe_shift(stretch.blendshapes[name], 2, '')}"


def _describe_shift(readings: ReadingMetrics, decimals: int, unit_suffix: str) -> str:
    floor = "" if readings.floor is None else f" ({readings.floor:z.{decimals}f} under noise)"
    return f"went from {readings.control:z.{decimals}f} to {readings.perturbed:z.{decimals}f}{unit_suffix}{floor}"
