"""The result of hardening one part, and whether it may be shipped.

The aliases are the keys of hardening.json. A result without `audit` was stored before `harden` ran the audit.
"""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, computed_field

from streamer.metrics.frame_record import Unit
from streamer.metrics.measures import MEASURES, get_metric_label
from streamer.pose import Part

MAX_MEAN_ERROR_MM: dict[Part, float] = {"face": 2, "hands": 5, "body": 15}
MIN_MOTION_SLOPE = 0.9
MAX_LOST_FRACTION = 0.05
# A measure with a lower standard deviation shows mostly the original's jitter.
MIN_MOTION_STD_MM = {"mouth": 1.0, "eyes": 0.7, "reach": 10.0}
MIN_REMOVED_FRACTION = 0.3  # of the deciding metric
# Audits of almost equal weights can differ by more than that, so a blend must also lower the robustness loss.
MAX_ROBUSTNESS_LOSS_RATIO = 0.95
REJECTED_SUFFIX = ".rejected"  # appended to the name of a file that failed


class _StoredModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class MotionSlopes(_StoredModel):
    """Regression slopes of the hardened measure on the original one: 1 is faithful, and 0 is constant."""

    real: float | None
    real_std: float = Field(alias="spread")  # the standard deviation of the real motion
    synthetic: float = Field(alias="made_up")


class FidelityRow(NamedTuple):
    """One figure of a `Fidelity` and its limit, formatted for the report."""

    label: str
    value: str
    limit: str
    fault: str | None = None


class Fidelity(_StoredModel):
    """The hardened estimator compared with the original on clean video."""

    mean_error: float | None = Field(alias="off")  # the mean point distance
    lost_fraction: float = Field(alias="lost_share")
    person_px: float
    motion_slopes: dict[str, MotionSlopes] = Field(alias="followed")  # by measure

    def list_faults(self, part: Part, unit: Unit) -> list[str]:
        """Describe each fidelity limit that is exceeded."""
        return [row.fault for row in self.list_rows(part, unit) if row.fault]

    def list_rows(self, part: Part, unit: Unit) -> list[FidelityRow]:
        """Compare each figure with its limit. A slope is checked on real motion if there is enough, else synthetic."""
        units_per_mm = 1 if unit == "mm" else self.person_px / 1000
        max_error = MAX_MEAN_ERROR_MM[part] * units_per_mm
        error = "not tested" if self.mean_error is None else f"{self.mean_error:.1f} {unit}"
        is_too_far = self.mean_error is not None and self.mean_error > max_error
        is_lost = self.mean_error is None or self.lost_fraction > MAX_LOST_FRACTION
        error_fault = f"it lies {error} from it, above the limit of {max_error:.3g}"
        loss_fault = f"it loses the {part} on {self.lost_fraction:.0%} of the original's finds"
        rows = [
            FidelityRow("Distance", error, f"{max_error:.3g} {unit}", error_fault if is_too_far else None),
            FidelityRow(
                "Finds lost", f"{self.lost_fraction:.0%}", f"{MAX_LOST_FRACTION:.0%}", loss_fault if is_lost else None
            ),
        ]
        for name, slopes in self.motion_slopes.items():
            label = MEASURES[name].label
            has_real_motion = slopes.real is not None and slopes.real_std >= MIN_MOTION_STD_MM[name] * units_per_mm
            for kind, slope, detail, is_checked in (
                ("real", slopes.real, f" (it moves by {slopes.real_std:.1f} {unit})", has_real_motion),
                ("made-up", slopes.synthetic, "", not has_real_motion),
            ):
                value = "not tested" if slope is None else f"{slope:z.0%}"
                is_too_low = is_checked and slope is not None and slope < MIN_MOTION_SLOPE
                rows.append(
                    FidelityRow(
                        f"{label.capitalize()} followed, {kind}{detail}",
                        value,
                        f"{MIN_MOTION_SLOPE:.0%}" if is_checked else "too still" if kind == "real" else "",
                        f"it follows only {value} of the {label}'s {kind} movement" if is_too_low else None,
                    )
                )
        return rows


class AttackEffect(_StoredModel):
    """A metric's mean in the perturbed stream and in the floor stream."""

    attacked: float | None
    floor: float | None
    lost_fraction: float = Field(alias="lost_share")

    @property
    def above_floor(self) -> float | None:
        return None if self.attacked is None or self.floor is None else self.attacked - self.floor


class AttackTrial(_StoredModel):
    """One metric's worst case in the audits of the original (`before`) and of the hardened estimator (`after`)."""

    goal: str  # of the original's worst case
    measure: str | None  # a key of `MEASURES`
    before: AttackEffect
    after: dict[str, AttackEffect]  # by access
    removed: float | None = None  # the fraction of `before` above its floor
    masked: bool = False  # black-box attacks beat the white-box one
    metric: str | None = None  # this and the following are None in a result without `audit`
    unit: str | None = None
    limit: float | None = None  # the metric's default
    exceeded: bool | None = None  # by the hardened estimator

    @property
    def label(self) -> str:
        if self.metric:
            return "loss rate" if self.metric == "lost" else get_metric_label(self.metric)
        return MEASURES[self.measure].label if self.measure else "drift"


class AuditSummary(_StoredModel):
    """The conclusions of the two audits, apart from their worst cases."""

    protocol: int
    preset: str
    deciding_metric: str | None  # the original's highest multiple of its limit
    within_limits: bool  # the hardened estimator passed the audit
    problems: list[str]  # its failures other than an exceeded limit, which invalidate `AttackTrial.removed`


class BlendSelection(_StoredModel):
    """The interpolation between the original weights (0) and the trained ones (1) that was tested."""

    fraction: float
    faithful: bool  # on the clips `chosen_on`; if False, no blend was
    robustness_loss_ratio: float  # to the original's, on the same crops of those clips
    chosen_on: list[str]
    chosen_on_training_clips: bool


class HardeningResult(_StoredModel):
    """One part's entry in hardening.json."""

    part: Part
    file: str
    original: str  # the estimator's name
    unit: Unit
    strength: float
    samples: int
    minutes: float
    processor_minutes: float
    device: str
    trained_on: list[tuple[str, int]]  # each clip's name and sample count
    held_out: list[str]
    coverage_gaps: list[str] = Field(alias="lacked")
    fidelity: Fidelity
    trials: list[AttackTrial]
    audit: AuditSummary | None = None
    blend: BlendSelection | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.faults

    @computed_field  # type: ignore[prop-decorator]
    @property
    def faults(self) -> list[str]:
        """A description of each reason not to ship the file."""
        return [*self._list_fidelity_faults(), *self._list_audit_faults()]

    @property
    def deciding_trial(self) -> AttackTrial | None:
        metric = self.audit and self.audit.deciding_metric
        return next((trial for trial in self.trials if metric and trial.metric == metric), None)

    @property
    def has_removed_enough(self) -> bool:
        trial = self.deciding_trial
        return trial is not None and trial.removed is not None and trial.removed >= MIN_REMOVED_FRACTION

    def format_decision(self) -> str:
        return "Do not ship" if self.faults else "Ship" if self.audit else "Not audited"

    def format_headline(self) -> str:
        """Return the reasons for `format_decision`."""
        if self.passed:
            removal = f", and {self._describe_removal()}" if self.audit else ""
            return f"{self.file} stays close to the original on clean video{removal}."
        sentences = ["No blend of the original and the trained weights passed."] if self.blend else []
        if faults := self._list_fidelity_faults():
            sentences.append(f"{self.file} strays too far from the original: {'; '.join(faults)}.")
        sentences += [f"{fault[0].upper()}{fault[1:].removesuffix('.')}." for fault in self._list_audit_faults()]
        return " ".join(sentences)

    def format_limit_status(self) -> str:
        """Return whether the result is within the audit's default limits, which passing does not require."""
        if self.audit is None:
            return "It was tested by an earlier version, whose check was not the audit."
        if self.audit.within_limits:
            return f"It is within the default limits of the {self.audit.preset} audit."
        if labels := ", ".join(trial.label for trial in self.trials if trial.exceeded):
            return f"It is not within the audit's default limits: {labels}."
        return "The audit could not show that it is within the default limits."

    def format_removed_fractions(self) -> str:
        fractions = [
            f"{trial.removed:z.0%} ({trial.label if trial.metric else trial.goal})"
            for trial in self.trials
            if trial.removed is not None
        ]
        is_masked = any(trial.masked for trial in self.trials)
        masking_notice = " Its gradients are masked: expect stronger attacks to exist." * is_masked
        return f"Forced movement removed: {', '.join(fractions) or 'not tested'}.{masking_notice}"

    def list_next_steps(self) -> list[str]:
        """Return advice, the most important first."""
        if self.audit is None:
            return ["Run `posedrift audit` on it, with the original as --reference, before you ship it."]
        if self.passed:
            steps = [f"Replace {self.file} in your app with this file."]
            if not self.audit.within_limits:
                steps.append("Add --defense guard or train for longer, and run `posedrift audit` at your own limits.")
            return steps
        steps = ["Keep the original in your app."]
        if self.audit.problems:
            steps.append("Remove the causes that the audit gives above.")
        steps.append(
            f"Train for longer: repeat the command with --minutes above {self.minutes:.1f} or --samples above "
            f"{self.samples}. It continues from the checkpoint."
        )
        change = "lower" if self._list_fidelity_faults() else "raise"
        return [*steps, f"Or add footage of more people, or {change} --strength, and start again with --overwrite."]

    def _list_fidelity_faults(self) -> list[str]:
        faults = self.fidelity.list_faults(self.part, self.unit)
        if self.blend and not self.blend.faithful:
            faults.append(f"no blend is faithful on {', '.join(self.blend.chosen_on)}")
        return faults

    def _list_audit_faults(self) -> list[str]:
        if self.audit is None:
            return []
        if not self.has_removed_enough:
            return [self._describe_removal(), *self.audit.problems]
        if self.blend and self.blend.robustness_loss_ratio > MAX_ROBUSTNESS_LOSS_RATIO:
            fault = (
                f"its robustness loss is {self.blend.robustness_loss_ratio:.0%} of the original's, above the limit of "
                f"{MAX_ROBUSTNESS_LOSS_RATIO:.0%}, so the difference between the audits may be random"
            )
            return [fault, *self.audit.problems]
        return self.audit.problems

    def _describe_removal(self) -> str:
        trial = self.deciding_trial
        if trial is None or trial.removed is None:
            return "the audits could not measure how much forced movement is removed"
        return (
            f"it removes {trial.removed:z.1%} of the forced movement of the {trial.label}, where "
            f"{MIN_REMOVED_FRACTION:.0%} are needed"
        )
