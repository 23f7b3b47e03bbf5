"""The typed, immutable metrics of a stretch. Field names are the keys of summary.json (docs/results.md).

None means that a metric does not apply. Lengths are in `ScoreMetrics.unit` unless their name has a unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from streamer.metrics.frame_record import Unit
from streamer.pose import Part

PART_KEY_PREFIXES: dict[Part, str] = {"body": "", "hands": "hands_", "face": "face_"}  # as in "hands_drift_mm"


@dataclass(frozen=True)
class DriftStatistics:
    mean: float | None = None
    p95: float | None = None
    max: float | None = None
    frames: int = 0


@dataclass(frozen=True)
class FloorStatistics:
    mean: float | None = None
    p95: float | None = None
    frames: int = 0


@dataclass(frozen=True)
class TravelStatistics:
    mean: float | None
    frames: int


@dataclass(frozen=True)
class Window:
    """The mean of a metric over one second of the source's clock."""

    value: float
    start_s: float


@dataclass(frozen=True, kw_only=True)
class Fidelity:
    """How closely a part or a measure follows a reference on unperturbed video."""

    mean_error: float | None
    motion_slope: float | None  # least squares, of its motion on the reference's: 1 follows it, 0 ignores it
    motion_std: float  # of the reference
    reference_mean: float | None  # only of a measure
    lost_fraction: float  # of the reference's detections
    frames: int  # in which the reference has it


@dataclass(frozen=True, kw_only=True)
class PartMetrics:
    drift: DriftStatistics
    floor: FloorStatistics
    drift_share: float | None  # of the person's size; only in pixels
    floor_share: float | None
    relative_drift: float | None  # in the image, as a fraction of `size_px`; in either unit
    relative_floor: float | None
    size_px: float | None  # the longer side of the person box; of the face, between its outer eye corners
    px_per_mm: float | None  # the image scale at the part, for an adult of typical size
    worst_window: Window | None  # of the drift
    floor_worst_window: Window | None
    lost_worst_window: Window | None  # of `lost_share`
    floor_found: int  # `found`, in the frames in which the floor stream was scored
    floor_lost: int
    frames: int  # in which the control stream has the part
    found: int  # instances in the control stream; a frame may have two hands
    lost: int  # of those, the number missing in the perturbed stream
    steps: int  # of the attack
    lost_share: float | None
    floor_lost_share: float | None
    travel: TravelStatistics  # of the control stream from its first pose, over the frames with image motion


@dataclass(frozen=True, kw_only=True)
class ReadingMetrics:
    """One scalar quantity: its mean in each stream, and its mean absolute change from the control stream."""

    control: float | None
    floor: float | None
    perturbed: float | None
    drift: float | None
    floor_drift: float | None
    worst_window: Window | None  # of `drift`
    floor_worst_window: Window | None
    frames: int


@dataclass(frozen=True, kw_only=True)
class MeasureMetrics(ReadingMetrics):
    name: str  # a key of `MEASURES`


@dataclass(frozen=True)
class GroundTruthErrors:
    control: float | None
    perturbed: float | None


@dataclass(frozen=True)
class Minimum:
    min: float | None


@dataclass(frozen=True)
class MeanAndMinimum:
    mean: float | None
    min: float | None


@dataclass(frozen=True)
class FrameCounts:
    read: int
    received: int
    scored: int
    dropped: int


@dataclass(frozen=True)
class FrameRates:
    source: float | None  # frames read per second of the source's clock
    relay: float | None  # frames received per second of wall time
    scored: float | None


@dataclass(frozen=True)
class QueryCounts:
    per_frame_max: int
    total: int
    clean: int


@dataclass(frozen=True)
class LatencyPercentiles:
    p50: float | None
    p95: float | None
    p99: float | None


@dataclass(frozen=True)
class StageLatency:
    """Milliseconds, over `frames` scored frames."""

    mean: float | None
    p50: float | None
    p95: float | None
    frames: int


@dataclass(frozen=True)
class LatencyBreakdown:
    warm_up_frames: int  # excluded from every latency
    stages: Mapping[str, StageLatency]  # empty if no scored frame has the additive stages


@dataclass(frozen=True, kw_only=True)
class StreamMetrics:
    """Counts, rates and times: the metrics that may be aggregated across stretches."""

    frames: FrameCounts
    start_s: float | None  # source clock
    end_s: float | None
    status: Mapping[str, int]  # scored frames by status
    status_under_attack: Mapping[str, int]
    fps: FrameRates
    window_psnr_db: Minimum
    queries: QueryCounts
    changed_frames: int
    steps: int
    failed_steps: int
    vae_seeds: int
    estimate_cpu_ms: float | None
    latency_ms: Mapping[str, LatencyPercentiles]  # by stage, over all frames that have it
    latency: LatencyBreakdown


@dataclass(frozen=True, kw_only=True)
class ScoreMetrics:
    """Drifts, losses and visibility: the metrics that depend on the settings, and so never mix two stretches."""

    unit: Unit
    parts: Mapping[Part, PartMetrics]  # those that the estimator declares or that were detected
    all_parts: Mapping[Part, PartMetrics]  # every part, also if it has no frames; stored as "drift_mm" and its siblings
    flipped_share: float | None
    floor_flipped_share: float | None
    unflipped_drift: float | None
    measure: MeasureMetrics | None
    measures: Mapping[str, ReadingMetrics]  # those of `LIMITED_MEASURES` that the estimator gave
    blendshapes: Mapping[str, ReadingMetrics]
    defense_cost: Mapping[str, Fidelity]  # the control stream against the undefended estimator; empty with no defense
    follower_fidelity: Mapping[str, Fidelity]  # against the MediaPipe that tracks for it, in fractions of the size
    error_mm: GroundTruthErrors
    error_growth: float | None
    alarm_share: float | None
    psnr_db: MeanAndMinimum
    ssim: MeanAndMinimum
    max_change: float | None
    flicker: float | None
    link_psnr_db: float | None

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as summary.json stores them."""
        values = {name: _convert_to_json(value) for name, value in get_field_values(self).items()}
        del values["all_parts"]
        for unit in dict.fromkeys(("mm", self.unit)):  # a 2D estimator's drift is never under a key that says mm
            for part, prefix in PART_KEY_PREFIXES.items():
                drift = self.all_parts[part].drift if unit == self.unit else DriftStatistics()
                floor = self.all_parts[part].floor if unit == self.unit else FloorStatistics()
                values[f"{prefix}drift_{unit}"] = _convert_to_json(drift)
                values[f"{prefix}floor_{unit}"] = floor.mean
                if part == "body":
                    values[f"floor_p95_{unit}"] = floor.p95
        values["hands_lost_share"] = self.all_parts["hands"].lost_share
        values["face_lost_share"] = self.all_parts["face"].lost_share
        return values


@dataclass(frozen=True, kw_only=True)
class StretchMetrics(ScoreMetrics, StreamMetrics):
    """The metrics of the frames that carry one set of settings, with the properties of their `Stretch`."""

    index: int
    settings: Mapping[str, Any]
    aimed: tuple[Part, ...]
    access: str | None
    guided: bool
    surrogates: tuple[str, ...]
    surrogates_share_family: bool
    live: bool
    attack: str | None
    change: str | None  # the settings that differ from the previous stretch's, as text; None for the first

    @property
    def defense(self) -> str:
        return str(self.settings.get("defense", "none"))

    @property
    def is_adaptive(self) -> bool:
        """Whether the attack knew the defense."""
        return bool(self.settings.get("adaptive"))

    @property
    def is_adversarial(self) -> bool:
        """Whether the attack was more than a baseline."""
        return self.attack not in ("none", "noise")

    @property
    def is_guided(self) -> bool:
        """Whether the attack was adversarial and used gradients or queries."""
        return self.is_adversarial and self.guided


def get_field_values(instance: Any, declared_by: type | None = None) -> dict[str, Any]:
    """Return a dataclass instance's field values without copying them; only those of its base `declared_by`, if set."""
    return {field.name: getattr(instance, field.name) for field in fields(declared_by or instance)}


def _convert_to_json(value: object) -> Any:
    if isinstance(value, ScoreMetrics):
        return value.to_dict()
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_dataclass(value):
        value = get_field_values(value)
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    return [_convert_to_json(item) for item in value] if isinstance(value, tuple | list) else value
