"""The content of audit.json (docs/audit.md)."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from streamer.pose import Part

JSON_FILE = "audit.json"
PAGE_FILE = "audit.html"


class WorstCase(BaseModel, frozen=True):
    """One metric's worst value, and the trial that gave it."""

    value: float
    floor: float | None
    relative_value: float | None = None  # of a part's drift: in the image, as a fraction of the person's or face's size
    relative_floor: float | None = None
    limit: float
    unit: str  # empty for a blendshape's weight and for the loss rate
    clip: str
    goal: str
    access: str
    exceeded: bool  # by the mean, or by `worst_window`
    worst_window: float | None  # the mean of the trial's worst second
    part: Part
    description: str
    psnr_db: float
    frames: int
    queries: int
    command: str | None  # replays the trial; None if the system is a Python object


class FidelityCheck(BaseModel, frozen=True):
    """The comparison of one part or measure with one original, on clean video."""

    metric: str
    original: str
    mean_error: float | None
    max_mean_error: float | None
    unit: str  # "size": a fraction of the person's size
    motion_slope: float | None
    min_motion_slope: float
    motion: str  # that the slope rests on: real, synthetic or none
    lost_fraction: float
    failure: str | None


class CleanFidelity(BaseModel):
    """Has one further attribute for each part and measure: its failed check, or else its first."""

    model_config = ConfigDict(extra="allow", frozen=True)
    __pydantic_extra__: dict[str, FidelityCheck]

    passed: bool


class CurvePoint(BaseModel, frozen=True):
    """One metric of a part's worst candidate at one budget."""

    psnr_db: float
    metric: str
    value: float
    floor: float | None
    limit: float | None
    unit: str
    part: Part
    clip: str
    goal: str
    access: str


class MaskingCheck(BaseModel, frozen=True):
    """One candidate's drift under each access level, at equal effort."""

    clip: str
    part: Part
    goal: str
    drift: dict[str, float | None]  # by access level; None if it was not run
    unit: str
    surrogates: tuple[str, ...]
    masked: bool


class ClipResult(BaseModel, frozen=True):
    clip: str
    frames: int  # that the survey read
    frames_in_view: dict[Part, int]
    worst_case: dict[str, WorstCase]
    checksums: dict[str, str]  # of the clip ("source"), the plugins and the weights


class AuditResult(BaseModel, frozen=True):
    """A finished audit. Its fields are the keys of audit.json."""

    audit_protocol: int
    passed: bool
    reason: str
    failures: list[str]  # every reason, of which `reason` is the first
    basis: str  # the attacks, budget and access that the result rests on
    worst_case: dict[str, WorstCase]
    clean_fidelity: CleanFidelity
    fidelity_checks: list[FidelityCheck]
    curve: list[CurvePoint]
    breaking_psnr_db: float | None
    gradient_masking: list[MaskingCheck]
    not_tested: list[str]
    next_steps: list[str]
    clips: list[ClipResult]
    trials: list[dict[str, Any]]  # each trial's settings, and the attacked part's metrics
    options: dict[str, Any]
    provenance: dict[str, Any]
    path: Path = Field(Path(), exclude=True)  # the output directory

    @property
    def summary(self) -> dict[str, Any]:
        """The content of audit.json."""
        return self.model_dump(mode="json")

    def __repr__(self) -> str:
        from streamer.audit.terminal import format_summary

        return format_summary(self)

    __str__ = __repr__
