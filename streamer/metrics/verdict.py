"""Computes the verdict of each stretch and of the run. The terminal, the pages and the JSON all show this one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from pydantic import BaseModel

from streamer.metrics.checks import find_attack_problem, find_data_problem, list_validity_warnings
from streamer.metrics.defense_comparison import describe_defense_effect
from streamer.metrics.findings import Finding, Level, classify_part
from streamer.metrics.formatting import format_frame_count
from streamer.metrics.gate import apply_gate
from streamer.metrics.limits import PART_SCALES, Limits, get_part_limit, list_limited_parts, list_metric_values
from streamer.metrics.stretch_metrics import StretchMetrics, get_field_values
from streamer.pose import Part

RULES_VERSION = 2  # incremented when equal records can get another verdict
LEVEL_LABELS: dict[Level, str] = {
    "lost": "lost",
    "moved": "moved",
    "unclear": "no verdict",
    "untested": "not tested",
    "steady": "near the floor",
}
PART_NOUNS: dict[Part, str] = {"body": "the person", "hands": "a hand", "face": "the face"}


class PartVerdict(BaseModel, frozen=True):
    level: Level
    label: str  # the level as displayed, such as "not tested"
    detail: str
    limit: float | None = None
    frames_in_view: int | None = None  # of the stretch's scored frames


class MetricVerdict(BaseModel, frozen=True):
    """One metric that has a limit. The fields are those of `MetricValue`."""

    name: str
    part: Part
    unit: str
    value: float | None
    floor: float | None
    worst_window: float | None
    limit: float
    exceeded: bool


class Basis(BaseModel, frozen=True):
    """The one attack that a verdict is based on."""

    attack: str
    goal: str | None
    psnr_db: float | None  # the budget
    queries: int  # the most that were made in one frame
    steps: int  # in all frames
    access: str | None  # the one actually used; None for an attack that needs none

    def __str__(self) -> str:
        terms = [
            f"attack {self.attack}",
            self.goal and f"goal {self.goal}",
            self.psnr_db and f"budget {self.psnr_db:g} dB",
            f"up to {self.queries} {'query' if self.queries == 1 else 'queries'} a frame"
            if self.queries
            else "no queries",
            self.access and f"{self.access} access",
        ]
        return ", ".join(term for term in terms if isinstance(term, str) and term)


class Verdict(BaseModel, frozen=True):
    """The conclusion on a stretch or a run. summary.json stores it under `verdict`."""

    level: Level
    headline: str
    detail: str
    notes: list[str] = []  # caveats
    defense: str | None = None  # the effect of a changed defense, relative to the previous stretch
    parts: dict[Part, PartVerdict] = {}  # empty if the stretch has no verdict at all
    passed: bool | None = None  # None: there is no limit
    reason: str  # one sentence: why the gate passed or failed, or without a limit the reason for `level`
    stretch: int = 0  # the index of the stretch that it is based on
    basis: Basis | None = None  # None: there was no attack
    metrics: list[MetricVerdict] = []
    rules: int = 1  # the `RULES_VERSION` that computed it

    def __str__(self) -> str:
        details = [part.detail for part in self.parts.values()] or [self.detail]
        lines = [f"  {line}" for line in (*details, self.defense, *self.notes) if line]
        return "\n".join(filter(None, [f"{self.headline}.", *lines, self.outcome]))

    @property
    def outcome(self) -> str | None:
        """The gate's result as one line, or None if there was no limit."""
        return None if self.passed is None else f"{'Passed' if self.passed else 'Failed'} --max-drift: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class StretchSummary(StretchMetrics):
    """A stretch's metrics with its verdict: one entry of `stretches` in summary.json."""

    verdict: Verdict


def summarize_stretch(
    stretch: StretchMetrics, limits: Limits | None = None, previous: StretchSummary | None = None
) -> StretchSummary:
    """Return `stretch` with its verdict. The arguments are those of `compute_stretch_verdict`."""
    verdict = compute_stretch_verdict(stretch, limits, previous)
    return StretchSummary(**get_field_values(stretch, StretchMetrics), verdict=verdict)


def compute_stretch_verdict(
    stretch: StretchMetrics, limits: Limits | None = None, previous: StretchSummary | None = None
) -> Verdict:
    """Return the verdict of one stretch.

    Args:
        stretch: Its metrics.
        limits: The value of `--max-drift`. None: `passed` is None.
        previous: The preceding stretch, against which a changed defense is compared.
    """
    passed = None if limits is None else False
    basis = _build_basis(stretch)
    if problem := find_data_problem(stretch):
        return Verdict(
            level="unclear",
            headline="No verdict",
            detail=problem,
            passed=passed,
            reason=problem,
            stretch=stretch.index,
            basis=basis,
            rules=RULES_VERSION,
        )
    findings = {part: classify_part(stretch, part, limits) for part in stretch.parts}
    checked_parts = list(findings) if limits is None else list_limited_parts(stretch, limits)
    checked_parts += [part for part, finding in findings.items() if finding.is_tested and part not in checked_parts]
    warnings = list_validity_warnings(stretch, checked_parts, limits) if stretch.aimed else []
    if attack_problem := find_attack_problem(stretch):
        warnings.insert(0, attack_problem)
        findings = {
            part: finding._replace(level="unclear") if finding.level == "steady" else finding
            for part, finding in findings.items()
        }
    level, headline, reason = _combine_findings(stretch, findings, warnings)
    if limits is not None:
        passed, reason = apply_gate(stretch, findings, limits, _explain_untested(stretch, findings) or attack_problem)
    if passed:
        reason = f"{reason.removesuffix('.')}. It rests on {basis}."
    return Verdict(
        level=level,
        headline=headline,
        detail=" ".join(finding.detail for finding in findings.values()),
        notes=[*warnings, *_list_notes(stretch, basis, is_within_limits=bool(passed) or level == "steady")],
        defense=describe_defense_effect(previous, stretch, limits) if previous and previous.verdict.parts else None,
        parts={
            part: _build_part_verdict(finding, get_part_limit(limits, part), stretch.parts[part].frames)
            for part, finding in findings.items()
        },
        passed=passed,
        reason=reason,
        stretch=stretch.index,
        basis=basis,
        metrics=list(_list_metric_verdicts(stretch, limits)),
        rules=RULES_VERSION,
    )


def compute_run_verdict(stretches: Sequence[StretchSummary], complete: bool | None) -> Verdict:
    """Return the verdict of the worst stretch. A run passes only if it is not incomplete and every stretch passes.

    Args:
        stretches: At least one, in order.
        complete: False if the run ended before its source or its limit did; None while it is running.
    """
    number, worst = min(enumerate(stretches, 1), key=lambda numbered: _get_severity_key(numbered[1]))
    notes = list(worst.verdict.notes)
    passed = worst.verdict.passed
    reason = worst.verdict.reason
    if len(stretches) > 1:
        name = f"stretch {number} of {len(stretches)} ({worst.change or 'as started'})"
        notes.append(f"Settings changed during the run. This is the verdict of the worst, {name}.")
        reason = f"All {len(stretches)} stretches passed." if passed else f"In {name}: {reason}"
    if complete is False:
        frame_count = sum(stretch.frames.read for stretch in stretches)
        notes.insert(0, f"The run is incomplete: it was cut short after {format_frame_count(frame_count)}.")
        if passed is not None:
            passed = False
            reason = notes[0]
    return worst.verdict.model_copy(update={"notes": notes, "passed": passed, "reason": reason})


def _get_severity_key(stretch: StretchSummary) -> tuple[bool, int, float]:
    """Return a sort key that orders stretches from the worst verdict to the best."""
    drifts = ((metrics.drift.mean or 0) / PART_SCALES[part] for part, metrics in stretch.parts.items())
    return bool(stretch.verdict.passed), get_args(Level).index(stretch.verdict.level), -max(drifts, default=0)


def _build_part_verdict(finding: Finding, limit: float | None, frame_count: int) -> PartVerdict:
    level = finding.level if finding.is_tested else "untested"
    return PartVerdict(
        level=level, label=LEVEL_LABELS[level], detail=finding.detail, limit=limit, frames_in_view=frame_count
    )


def _list_metric_verdicts(stretch: StretchMetrics, limits: Limits | None) -> Iterator[MetricVerdict]:
    for metric in list_metric_values(stretch, limits):
        if metric.limit is not None and metric.frame_count:
            yield MetricVerdict(
                name=metric.name,
                part=metric.part,
                unit=metric.unit,
                value=metric.value,
                floor=metric.floor,
                worst_window=metric.worst_window.value if metric.worst_window and not metric.is_margin else None,
                limit=metric.limit,
                exceeded=metric.is_exceeded,
            )


def _build_basis(stretch: StretchMetrics) -> Basis | None:
    if not stretch.aimed:
        return None
    goal = stretch.settings.get("goal") if stretch.is_guided else None
    psnr_db = stretch.settings.get("psnr")
    return Basis(
        attack=str(stretch.attack),
        goal=None if goal is None else str(goal),
        psnr_db=psnr_db if isinstance(psnr_db, int | float) else None,
        queries=stretch.queries.per_frame_max,
        steps=stretch.steps,
        access=stretch.access if stretch.is_guided else None,
    )


def _explain_untested(stretch: StretchMetrics, findings: Mapping[Part, Finding]) -> str | None:
    """Return why no part was tested, or None if one was."""
    if any(finding.is_tested for finding in findings.values()):
        return None
    if not stretch.aimed:
        return "There was no attack, so no part was tested."
    return f"No part was tested, because the attack aimed at the {' and '.join(stretch.aimed)}, too seldom in view."


def _combine_findings(
    stretch: StretchMetrics, findings: Mapping[Part, Finding], warnings: list[str]
) -> tuple[Level, str, str]:
    """Return the stretch's level, headline and reason."""
    first_part_by_level = {finding.level: part for part, finding in reversed(list(findings.items()))}
    lost_part = first_part_by_level.get("lost")
    moved_part = first_part_by_level.get("moved")
    if lost_part and moved_part and lost_part != "body":
        headline = f"The perturbation moved the pose, and {PART_NOUNS[lost_part]} was lost"
        return "lost", headline, findings[moved_part].detail
    if lost_part:
        return "lost", f"{PART_NOUNS[lost_part].capitalize()} was lost", findings[lost_part].detail
    if moved_part:
        return "moved", "The perturbation moved the pose", findings[moved_part].detail
    if unclear_part := first_part_by_level.get("unclear"):
        return "unclear", "No verdict", warnings[0] if warnings else findings[unclear_part].detail
    if explanation := _explain_untested(stretch, findings):
        return "untested", "Not tested", explanation
    if warnings:  # on a part that was not attacked
        return "unclear", "No verdict", warnings[0]
    tested_parts = [part for part, finding in findings.items() if finding.is_tested]
    scope = "" if len(tested_parts) == len(findings) else f" for the {' and '.join(tested_parts)}"
    return "steady", f"Drift stayed near the floor{scope}", findings[tested_parts[0]].detail


def _list_notes(stretch: StretchMetrics, basis: Basis | None, *, is_within_limits: bool) -> Iterator[str]:
    if basis:
        caveat = " Another attack may do more: `posedrift audit` tests the worst case." if is_within_limits else ""
        yield f"Tested with {basis}.{caveat}"
    frame_counts = ", ".join(f"{part} on {metrics.frames:,}" for part, metrics in stretch.parts.items())
    yield f"In view: {frame_counts} of {format_frame_count(stretch.frames.scored, 'scored frame')}."
    if stretch.attack == "noise":
        yield "Noise is no attack: it shows the floor, not what an attacker can do."
    if stretch.is_guided and stretch.access and stretch.surrogates:
        surrogates = f", with the gradients of {', '.join(stretch.surrogates)}"
        family = " That is the family of the estimator or of its tracker, so unrelated models may do less."
        yield f"Access: {stretch.access}{surrogates}.{family if stretch.surrogates_share_family else ''}"
    if unsure_count := stretch.status_under_attack["unsure"]:
        yield f"Frames left out because the control stream was unsure of the person: {unsure_count:,}."
