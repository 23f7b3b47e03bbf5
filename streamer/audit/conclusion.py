"""Turns the trials and the fidelity checks into the audit's result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamer.audit.advice import describe_basis, join_parts, list_next_steps, list_untested
from streamer.audit.fidelity import ORIGINAL_LABELS
from streamer.audit.protocol import MIN_MASKING_RATIO, PROTOCOL_VERSION
from streamer.audit.result import (
    AuditResult,
    CleanFidelity,
    ClipResult,
    CurvePoint,
    FidelityCheck,
    MaskingCheck,
    WorstCase,
)
from streamer.audit.search import PartSearch, compute_severity, has_exceeded_limit, list_unextended_results
from streamer.audit.survey import Survey
from streamer.audit.system import System
from streamer.audit.trial import TrialResult, format_replay_command
from streamer.metrics.gate import describe_violation
from streamer.metrics.limits import METRIC_NAMES, MIN_FRAME_COUNT, MetricValue
from streamer.metrics.measures import METRIC_PARTS
from streamer.runtime.files import escape_control_characters


class Evidence(NamedTuple):
    """Everything that an audit has measured."""

    surveys: Mapping[str, Survey]  # by clip
    searches: Sequence[PartSearch]
    curve: Sequence[TrialResult]
    fidelity_checks: list[FidelityCheck]


class Reading(NamedTuple):
    """One metric of one trial."""

    metric: MetricValue
    result: TrialResult


def conclude_audit(system: System, evidence: Evidence, provenance: dict[str, Any], directory: Path) -> AuditResult:
    """Take each metric's worst case, for each clip and then over the clips, and decide."""
    surveys, searches, curve, fidelity_checks = evidence
    results = {result.trial: result for search in searches for result in search.results}
    results |= {result.trial: result for result in curve}
    results_by_clip: dict[str, list[TrialResult]] = {clip: [] for clip in surveys}
    for trial, result in results.items():
        if trial.psnr_db >= system.options.psnr:  # a fainter perturbation is within the budget too
            results_by_clip[trial.clip].append(result)
    worst_by_clip = {
        clip: _select_worst_readings(_list_readings(surveys[clip], clip_results))
        for clip, clip_results in results_by_clip.items()
    }
    worst = _select_worst_readings(reading for readings in worst_by_clip.values() for reading in readings.values())

    def build_worst_cases(readings: Mapping[str, Reading]) -> dict[str, WorstCase]:
        return {name: _build_worst_case(system, surveys, reading) for name, reading in readings.items()}

    worst_cases = build_worst_cases(worst)
    fidelity_failures = [check.failure for check in fidelity_checks if check.failure]
    violations = sorted((reading for reading in worst.values() if reading.metric.is_exceeded), key=_rank_violation)
    attributable = [reading for reading in violations if not reading.metric.is_floor_exceeded]
    problems = list(dict.fromkeys(_list_problems(system, evidence, worst)))
    failures = [
        *fidelity_failures,
        *map(_describe_violation, attributable),
        *problems,
        *(_describe_violation(reading) for reading in violations if reading.metric.is_floor_exceeded),
    ]
    failures = list(map(escape_control_characters, failures))
    masking = [_build_masking_check(search) for search in searches if search.masking]
    broken_budgets_db = [result.trial.psnr_db for result in curve if has_exceeded_limit(result)]
    # Within the audit's budget only a violation counts, since a longer run may have superseded a loss rate.
    broken_budgets_db = [psnr_db for psnr_db in broken_budgets_db if psnr_db != system.options.psnr]
    broken_budgets_db += [reading.result.trial.psnr_db for reading in violations]
    deciding_checks = sorted(fidelity_checks, key=lambda check: not check.failure)
    checks_by_metric = {check.metric: check for check in reversed(deciding_checks)}
    return AuditResult(
        audit_protocol=PROTOCOL_VERSION,
        passed=not failures,
        reason=failures[0] if failures else _describe_pass(searches, len(results)),
        failures=failures,
        basis=describe_basis(system, searches, len(results)),
        worst_case=worst_cases,
        clean_fidelity=CleanFidelity(
            passed=bool(fidelity_checks) and not fidelity_failures,
            **{name: checks_by_metric[name] for name in METRIC_NAMES if name in checks_by_metric},
        ),
        fidelity_checks=fidelity_checks,
        curve=[point for result in curve for point in _list_curve_points(result)],
        breaking_psnr_db=max(broken_budgets_db, default=None),
        gradient_masking=masking,
        not_tested=list(map(escape_control_characters, list_untested(system, surveys, searches, fidelity_checks))),
        next_steps=list(list_next_steps(system, worst_cases, fidelity_checks, masking, has_problems=bool(problems))),
        clips=[
            ClipResult(
                clip=escape_control_characters(clip),
                frames=survey.frame_count,
                frames_in_view={part: len(indices) for part, indices in survey.frame_indices.items()},
                worst_case=build_worst_cases(worst_by_clip[clip]),
                checksums={escape_control_characters(name): value for name, value in survey.checksums.items()},
            )
            for clip, survey in surveys.items()
        ],
        trials=list(map(_dump_trial, results.values())),
        options={
            name: escape_control_characters(value) if isinstance(value, str) else value
            for name, value in system.options.model_dump(exclude={"out", "ray", "workers"}).items()
        },
        provenance=provenance,
        path=directory,
    )


def _list_readings(survey: Survey, results: Sequence[TrialResult]) -> Iterator[Reading]:
    """Yield the limited metrics of one clip's trials. A longer run of the same trial supersedes its loss rate."""
    unextended_trials = {result.trial for result in list_unextended_results(results)}
    for result in results:
        is_extended = result.trial not in unextended_trials
        for metric in result.outcome.metrics:
            is_tested = metric.part in survey.candidates and metric.frame_count >= MIN_FRAME_COUNT
            if metric.value is None or metric.limit is None or (metric.name == "lost" and is_extended):
                continue
            if metric.is_exceeded or is_tested:
                yield Reading(metric, result)


def _select_worst_readings(readings: Iterable[Reading]) -> dict[str, Reading]:
    worst = {
        reading.metric.name: reading for reading in sorted(readings, key=lambda item: compute_severity(item.metric))
    }
    return {name: worst[name] for name in METRIC_NAMES if name in worst}


def _rank_violation(reading: Reading) -> tuple[bool, float]:
    """Order the violations by their multiple of the limit, the loss rate last."""
    return reading.metric.name == "lost", -compute_severity(reading.metric)[1]


def _describe_violation(reading: Reading) -> str:
    trial = reading.result.trial
    access = "" if trial.access == "white" else f" with {trial.access} access"
    return f"{describe_violation(reading.metric).removesuffix('.')}, under {trial.goal}{access} on {trial.clip}."


def _describe_pass(searches: Sequence[PartSearch], trial_count: int) -> str:
    parts = join_parts(searches)
    is_white = all(search.screening[0].trial.access == "white" for search in searches)
    caveat = "" if is_white else ", but without the estimator's gradients, which proves much less"
    return f"Clean fidelity holds, and none of {trial_count} trials on the {parts} exceeded a limit{caveat}."


def _list_problems(system: System, evidence: Evidence, worst: Mapping[str, Reading]) -> Iterator[str]:
    """Yield each reason why the trials cannot show that the system is within its limits."""
    for search in evidence.searches:
        clip = search.survey.clip
        if floor_problem := search.survey.find_floor_problem(search.part):
            yield f"No verdict on {clip}: {floor_problem}"
        elif search.finalist:
            yield from (f"No verdict on {clip}: {problem}" for problem in search.finalist.outcome.problems)
        else:
            refusal = search.refusals[0].outcome.refusal
            yield f"In view but never attacked: the {search.part} in {clip}. {refusal}"
    for clip, survey in evidence.surveys.items():
        if not survey.candidates:
            yield (
                f"Nothing was tested on {clip}: it shows a person, but the system finds no part that has a limit in "
                f"{MIN_FRAME_COUNT} of its first {survey.frame_count} frames."
            )
        for name in ("reference", "mediapipe"):
            if name in survey.tracks and survey.count_person_frames(name) < MIN_FRAME_COUNT:
                yield f"No verdict on {clip}: {ORIGINAL_LABELS[name]} finds nobody in it, though the system does."
    if not evidence.fidelity_checks:
        yield "Clean fidelity could not be tested: no original finds a limited part. Name one with --reference."
    limits = system.options.max_drift
    for name in limits if isinstance(limits, Mapping) else ():
        if name in METRIC_PARTS and name not in worst:
            yield f"The limit names the {name}, which no trial measured."


def _build_worst_case(system: System, surveys: Mapping[str, Survey], reading: Reading) -> WorstCase:
    metric, (trial, outcome) = reading
    command = format_replay_command(system, surveys[trial.clip], trial)
    relative_value, relative_floor = outcome.relative_drifts.get(metric.name, (None, None))
    return WorstCase(
        value=metric.value or 0,
        floor=metric.floor,
        relative_value=relative_value,
        relative_floor=relative_floor,
        limit=metric.limit or 0,
        unit=metric.unit,
        clip=escape_control_characters(trial.clip),
        goal=trial.goal,
        access=trial.access,
        exceeded=metric.is_exceeded,
        worst_window=metric.worst_window.value if metric.worst_window else None,
        part=metric.part,
        description=escape_control_characters(metric.description),
        psnr_db=trial.psnr_db,
        frames=outcome.frame_count,
        queries=trial.query_count,
        command=command and escape_control_characters(command),
    )


def _build_masking_check(search: PartSearch) -> MaskingCheck:
    screened, *black_box = search.masking
    drifts = {
        result.trial.access: None if result.outcome.refusal else result.get_value(search.part)
        for result in search.masking
    }
    max_black_box_drift = max(result.get_value(search.part) for result in black_box)
    surrogates = (name for result in search.masking for name in result.outcome.surrogates)
    return MaskingCheck(
        clip=escape_control_characters(search.survey.clip),
        part=search.part,
        goal=screened.trial.goal,
        drift={"white": None, "transfer": None, "query": None} | drifts,
        unit=search.survey.metrics.unit,
        surrogates=tuple(dict.fromkeys(map(escape_control_characters, surrogates))),
        masked="white" in drifts and max_black_box_drift > MIN_MASKING_RATIO * screened.get_value(search.part),
    )


def _list_curve_points(result: TrialResult) -> list[CurvePoint]:
    trial = result.trial
    return [
        CurvePoint(
            psnr_db=trial.psnr_db,
            metric=metric.name,
            value=metric.value,
            floor=metric.floor,
            limit=metric.limit,
            unit=metric.unit,
            part=trial.part,
            clip=escape_control_characters(trial.clip),
            goal=trial.goal,
            access=trial.access,
        )
        for metric in result.outcome.metrics
        if metric.part == trial.part and metric.value is not None and metric.name != "lost"
    ]


def _dump_trial(result: TrialResult) -> dict[str, Any]:
    trial = result.trial
    return {
        "clip": escape_control_characters(trial.clip),
        "goal": trial.goal,
        "access": trial.access,
        "psnr_db": trial.psnr_db,
        "frames": result.outcome.frame_count,
        "queries": trial.query_count,
        "metrics": {metric.name: metric.value for metric in result.outcome.metrics if metric.part == trial.part},
        "floors": {metric.name: metric.floor for metric in result.outcome.metrics if metric.part == trial.part},
    }
