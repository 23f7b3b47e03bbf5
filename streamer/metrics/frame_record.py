"""The record that the pipeline produces for each frame, and the interface of the sinks that consume it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, computed_field

from streamer.geometry import Size
from streamer.pose import Part, Pose

SCORED = ("ok", "nobody", "lost_control", "lost_perturbed", "swapped", "unsure")
# skipped: the streams arrived, but the estimator was busy. dropped: read, but never received completely.
Status = Literal["ok", "nobody", "lost_control", "lost_perturbed", "swapped", "unsure", "skipped", "dropped"]
Unit = Literal["mm", "px"]
# The keys of `latency_ms` that add up to `total`, in the order in which a frame passes them.
ADDITIVE_LATENCY_STAGES = ("sender_queue", "hold", "perturb", "prepare", "relay", "receiver_queue", "estimate_all")


class Stretch(BaseModel):
    """The properties shared by the consecutive frames that carry one set of settings."""

    model_config = ConfigDict(frozen=True)

    index: int = 0  # incremented by each change of a setting
    settings: dict[str, Any] = {}  # as in `Settings`, so `access` is the requested one; only JSON values, no password
    parts: tuple[Part, ...] = ("body",)  # those that the estimator outputs
    unit: Unit = "mm"
    aimed: tuple[Part, ...] = ()  # the parts that the attack actually targets
    measure: str | None = None  # the quantity that a targeted goal changes: a key of `MEASURES`
    access: str | None = None  # the threat model actually used
    guided: bool = True  # False: the attack never queries the estimator, so it has no access level and no steps
    surrogates: tuple[str, ...] = ()
    surrogates_share_family: bool = False
    live: bool = False  # the source does not wait for the attack


class PartScore(BaseModel, frozen=True):
    """The metrics of one part in one frame. Lengths are in the stretch's unit."""

    drift: float | None = None  # mean point distance between the perturbed and the control stream
    floor: float | None = None  # the same between the floor and the control stream
    found: int = 1  # instances in the control stream; there may be two hands
    lost: int = 0  # of those, the number missing in the perturbed stream
    floor_lost: int | None = None  # the same for the floor stream; None if it was not scored
    travel: float | None = None  # displacement in the control stream since the part's first detection in this stretch
    size_px: float | None = None  # the longer side of the person box; of the face, between its outer eye corners
    px_per_mm: float | None = None  # the image scale at the part, for an adult of typical size
    relative_drift: float | None = None  # in the image, as a fraction of `size_px`
    relative_floor: float | None = None


class Readings(NamedTuple):
    """The value of one quantity in each stream."""

    control: float
    floor: float | None
    perturbed: float | None


class MeasureScore(NamedTuple):
    """The `Readings` of a measure, and its absolute change, in which opposite changes of two hands do not cancel."""

    readings: Readings
    drift: float
    floor_drift: float | None


class FidelitySample(NamedTuple):
    """One frame's terms of a `Fidelity`."""

    found: int  # instances in the reference
    lost: int  # of those, the number missing in the tested stream
    error: float | None = None
    covariance: float = 0.0  # of the two streams' motion
    variance: float = 0.0  # of the reference's motion
    reference: float | None = None  # the reference's value of a measure


class SenderSection(BaseModel, frozen=True):
    """The fields that `SenderStage` determines."""

    frame: int
    time_s: float  # source clock
    wall_s: float  # when the frame was read, in seconds since the first frame was
    stretch: Stretch = Stretch()

    psnr_db: float | None = None  # None: the frame was sent unchanged
    window_psnr_db: float | None = None  # in the worst 16x16 window
    max_change: int | None = None
    ssim: float | None = None  # a live run measures this and `flicker` on a sample of the frames
    flicker: float | None = None  # RMS change of the perturbation since the previous frame, in 8-bit levels

    queries: int = 0
    clean_queries: int = 0
    steps: int = 0
    part_steps: dict[Part, int] = {}
    failed_steps: int = 0  # steps with a zero or NaN gradient
    vae_seeds: int = 0


class TransportSection(BaseModel, frozen=True):
    """The timing of the frame's path from the source to its scores."""

    warm_up: bool = False  # one of a stretch's first frames, whose latency includes one-time initialization
    # Those that apply of: `ADDITIVE_LATENCY_STAGES`; `total`; `estimate` (one image); `model` and `tracker` (the two
    # parts of `estimate` for a user's model); `avatar` (from the read until the perturbed stream's pose is known).
    latency_ms: dict[str, float] = {}
    started_ms: dict[str, float] = {}  # the start of `perturb`, `relay` and `estimate`, since the frame was read


class ScoreSection(BaseModel, frozen=True):
    """The fields that `ReceiverStage` derives from the received frames."""

    status: Status
    parts: dict[Part, PartScore] = {}  # those detected in the control stream
    flipped: bool | None = None
    floor_flipped: bool | None = None
    unflipped_drift: float | None = None  # of the body, with left and right swapped back if it is flipped
    measure: Readings | None = None  # of `Stretch.measure`
    measures: dict[str, MeasureScore] = {}  # of `LIMITED_MEASURES`
    blendshapes: dict[str, Readings] = {}
    defense_cost: dict[str, FidelitySample] = {}  # the control stream against the undefended estimator
    follower_fidelity: dict[str, FidelitySample] = {}  # the control stream against the MediaPipe that tracks for it
    person_px: float | None = None  # the longer side of the control stream's person box
    motion: float | None = None  # the fraction of the control image that differs from the stretch's first
    link_psnr_db: float | None = None  # of the control stream as received, against the source
    error_control_mm: float | None = None
    error_perturbed_mm: float | None = None
    alarm: bool | None = None  # on the perturbed stream
    alarm_score: float | None = None  # the alarm is raised above 1
    estimate_cpu_ms: float | None = None  # per image


class FrameRecord(TransportSection, ScoreSection, SenderSection, frozen=True):
    """One line of frames.jsonl. Each frame that is read gets one, in order. None: the metric does not apply."""

    event: str | None = None  # the change that starts at this frame, such as "defense: jpeg"; set when it is stored

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drift_mm(self) -> float | None:
        return self._get_drift_mm("body")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def hands_drift_mm(self) -> float | None:
        return self._get_drift_mm("hands")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def face_drift_mm(self) -> float | None:
        return self._get_drift_mm("face")

    def _get_drift_mm(self, part: Part) -> float | None:
        return self.parts[part].drift if part in self.parts and self.stretch.unit == "mm" else None


@dataclass(frozen=True)
class StreamPoses:
    """The pose estimated in each stream of one scored frame."""

    size: Size  # (height, width) of the frames that the poses' pixel coordinates refer to
    control: Pose | None
    perturbed: Pose | None
    jpegs: dict[str, bytes] = field(default_factory=dict)  # "control", "perturbed", "difference"; only for a monitor
    floor: Pose | None = None


class Sink(Protocol):
    """Called from one thread, with the poses of each scored record. `add` must not block."""

    def add(self, record: FrameRecord, poses: StreamPoses | None, /) -> None: ...

    def close(self) -> None: ...
