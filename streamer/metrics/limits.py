"""The metrics that `--max-drift` limits, and the limit of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamer.metrics.formatting import format_length
from streamer.metrics.measures import LIMITED_MEASURES, METRIC_PARTS
from streamer.metrics.stretch_metrics import PartMetrics, ReadingMetrics, ScoreMetrics, Window
from streamer.pose import Part

# In the estimator's unit, by metric name. A bare number, also under the key "all", names no part.
Limits = float | Mapping[Any, float]  # by metric name; a mapping is invariant in its key type

DEFAULT_LIMIT_MM = 40
MIN_FRAME_COUNT = 10  # frames with a value
MIN_FLOOR_RATIO = 1.5  # a drift or a loss rate below this multiple of the floor's is not attributed to the attack
LOSS_MARGIN_COUNT = 2  # losses tolerated beyond that multiple: this many, or
LOSS_MARGIN_FRACTION = 0.01  # this fraction of the detections, whichever is more
WINDOW_LIMIT_RATIO = 2  # the worst one-second window may be this multiple of the limit
# A bare limit divided by these gives changes that are about equally visible.
LIMIT_DIVISORS = {"body": 1, "hands": 2, "face": 10, "lip_gap": 4, "lid_gap": 10, "reach": 2, "blendshape": 200}
METRIC_NAMES = (*LIMIT_DIVISORS, "lost")
PART_SCALES: dict[Part, float] = {part: 1 / LIMIT_DIVISORS[part] for part in METRIC_PARTS.values()}


class LossCounts(NamedTuple):
    """Detections in the control stream, and how many of them another stream lacks."""

    found: int
    lost: int
    floor_found: int  # in the frames in which the floor stream was scored
    floor_lost: int


@dataclass(frozen=True, kw_only=True)
class MetricValue:
    """One metric of a stretch, with its limit."""

    name: str  # one of `METRIC_NAMES`
    part: Part  # whose validity checks apply
    description: str  # the subject of a sentence
    unit: str  # empty for a blendshape's weight and for a fraction
    value: float | None
    floor: float | None
    worst_window: Window | None
    floor_worst_window: Window | None = None
    frame_count: int
    limit: float | None
    losses: LossCounts | None = None  # only of `lost`
    is_margin: bool = False  # `limit` is the margin over the floor stream's losses, which applies to the mean alone

    @property
    def is_mean_exceeded(self) -> bool:
        return self._exceeds_limit(self.value)

    @property
    def is_window_exceeded(self) -> bool:
        window = None if self.is_margin else self.worst_window
        return window is not None and self._exceeds_limit(window.value / WINDOW_LIMIT_RATIO)

    @property
    def is_exceeded(self) -> bool:
        return self.is_mean_exceeded or self.is_window_exceeded

    @property
    def is_floor_exceeded(self) -> bool:
        """Whether noise alone is above the limit, so that no attack could stay within it."""
        return self._exceeds_limit(self.floor)

    def format_value(self, value: float, extra_decimals: int = 0) -> str:
        """Return a value of this metric with its unit, such as "4.1 mm", "0.31" or "12%"."""
        return format_metric_value(self.name, self.unit, value, extra_decimals)

    def format_limit(self) -> str:
        """Return the limit, which must be set, with its unit and without trailing zeros."""
        limit = self.limit or 0
        return f"{100 * limit:.3g}%" if self.name == "lost" else f"{limit:g} {self.unit}".rstrip()

    def _exceeds_limit(self, value: float | None) -> bool:
        has_min_frames = self.is_margin or self.frame_count >= MIN_FRAME_COUNT  # the margin allows for few frames
        return has_min_frames and value is not None and self.limit is not None and value > self.limit


def format_metric_value(name: str, unit: str, value: float, extra_decimals: int = 0) -> str:
    """Return a value of the metric `name` as text, with `extra_decimals` more decimals than usual."""
    if name == "lost":
        return f"{value:.{extra_decimals}%}"
    if not unit:
        return f"{value:.{2 + extra_decimals}f}"
    return f"{value:.{1 + extra_decimals}f} {unit}" if extra_decimals else format_length(value, unit)


def resolve_limits(limits: Limits | None) -> dict[str, float]:
    """Return the limit of each metric that has one. A part's limit implies those of its measures, unless given."""
    given = {} if limits is None else dict(limits) if isinstance(limits, Mapping) else {"all": limits}
    resolved = {}
    for name, divisor in LIMIT_DIVISORS.items():
        part = METRIC_PARTS[name]
        if name in given:
            resolved[name] = given[name]
        elif part in given:
            resolved[name] = given[part] * LIMIT_DIVISORS[part] / divisor
        elif "all" in given:
            resolved[name] = given["all"] / divisor
    return resolved | ({"lost": given["lost"]} if "lost" in given else {})


def get_part_limit(limits: Limits | None, part: Part) -> float | None:
    """Return the limit of the part's mean drift, or None if it has none."""
    return resolve_limits(limits).get(part)


def scale_limits_to_pixels(limits_mm: Limits, metrics: ScoreMetrics) -> dict[str, float]:
    """Return the limits that mean for a 2D estimator what `limits_mm` mean in millimeters.

    The scale is each part's `px_per_mm` in `metrics`. A length whose part was never in view gets no limit.
    """
    scaled = {}
    for name, limit in resolve_limits(limits_mm).items():
        if name in ("blendshape", "lost"):
            scaled[name] = limit
        elif px_per_mm := metrics.all_parts[METRIC_PARTS[name]].px_per_mm:
            scaled[name] = float(f"{limit * px_per_mm:.3g}")
    return scaled


def add_default_limits(limits: Limits | None, metrics: ScoreMetrics) -> dict[str, float]:
    """Return `resolve_limits(limits)`, completed from `DEFAULT_LIMIT_MM`. These decide levels, but never the gate."""
    is_2d = metrics.unit == "px"
    defaults = scale_limits_to_pixels(DEFAULT_LIMIT_MM, metrics) if is_2d else resolve_limits(DEFAULT_LIMIT_MM)
    return defaults | resolve_limits(limits)


def list_limited_parts(metrics: ScoreMetrics, limits: Limits | None) -> list[Part]:
    """Return the parts of `metrics` to which any of `limits` applies."""
    names = resolve_limits(limits).keys()
    if names == {"lost"}:
        return list(metrics.parts)
    return [part for part in metrics.parts if any(METRIC_PARTS.get(name) == part for name in names)]


def compute_loss_margin(metrics: PartMetrics) -> float:
    """Return the highest fraction of lost detections that the floor stream's losses explain."""
    margin = max(LOSS_MARGIN_COUNT, LOSS_MARGIN_FRACTION * metrics.found)
    return min(MIN_FLOOR_RATIO * (metrics.floor_lost_share or 0) + margin / max(metrics.found, 1), 1.0)


def list_metric_values(metrics: ScoreMetrics, limits: Limits | None) -> list[MetricValue]:
    """Return each part's drift, measures and losses, in that order. `lost` has one entry for each part.

    A measure that the estimator does not give is omitted.
    """
    resolved = resolve_limits(limits)
    limited_parts = list_limited_parts(metrics, limits)
    values = []
    for part, part_metrics in metrics.parts.items():
        values.append(_build_drift_value(part, part_metrics, metrics.unit, resolved.get(part)))
        values.extend(value for value in _list_reading_values(metrics, resolved) if value.part == part)
        has_loss_limit = part in limited_parts or (part == "body" and limits is not None)  # the body carries every part
        values.append(_build_loss_value(part, part_metrics, resolved.get("lost"), has_loss_limit))
    return values


def _build_drift_value(part: Part, metrics: PartMetrics, unit: str, limit: float | None) -> MetricValue:
    return MetricValue(
        name=part,
        part=part,
        description=f"Mean drift of the {part}",
        unit=unit,
        value=metrics.drift.mean,
        floor=metrics.floor.mean,
        worst_window=metrics.worst_window,
        floor_worst_window=metrics.floor_worst_window,
        frame_count=metrics.drift.frames,
        limit=limit,
    )


def _list_reading_values(metrics: ScoreMetrics, limits: Mapping[str, float]) -> Iterator[MetricValue]:
    def build_value(name: str, label: str, unit: str, readings: ReadingMetrics) -> MetricValue:
        return MetricValue(
            name=name,
            part=METRIC_PARTS[name],
            description=f"Mean change of the {label}",
            unit=unit,
            value=readings.drift,
            floor=readings.floor_drift,
            worst_window=readings.worst_window,
            floor_worst_window=readings.floor_worst_window,
            frame_count=readings.frames,
            limit=limits.get(name),
        )

    for name, readings in metrics.measures.items():
        yield build_value(name, LIMITED_MEASURES[name].label, metrics.unit, readings)
    blendshapes = [
        build_value("blendshape", f"blendshape {name}", "", readings)
        for name, readings in metrics.blendshapes.items()
        if readings.frames
    ]
    if blendshapes:  # a peak in one blendshape must not be hidden by a higher mean in another
        yield max(blendshapes, key=lambda value: (value.is_exceeded, value.value))


def _build_loss_value(part: Part, metrics: PartMetrics, limit: float | None, has_limit: bool) -> MetricValue:
    is_margin = limit is None
    return MetricValue(
        name="lost",
        part=part,
        description=f"The loss rate of the {part}",
        unit="",
        value=metrics.lost_share,
        floor=metrics.floor_lost_share,
        worst_window=metrics.lost_worst_window,
        frame_count=metrics.frames,
        limit=None if not has_limit else compute_loss_margin(metrics) if is_margin else limit,
        losses=LossCounts(metrics.found, metrics.lost, metrics.floor_found, metrics.floor_lost),
        is_margin=is_margin,
    )
