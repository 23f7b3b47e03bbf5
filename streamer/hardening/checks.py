"""Tests a hardened estimator: its fidelity to the original, and its audit against the original's."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import dropwhile, islice
from pathlib import Path
from statistics import fmean

from streamer.audit.api import audit
from streamer.audit.protocol import PRESETS
from streamer.audit.result import AuditResult, WorstCase
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.hardening.dataset import Clip
from streamer.hardening.result import AttackEffect, AttackTrial, AuditSummary, Fidelity, MotionSlopes
from streamer.hardening.settings import HardeningSettings
from streamer.metrics.defense_comparison import compute_removed_fraction
from streamer.metrics.fidelity import compute_clean_fidelity
from streamer.metrics.frame_record import Unit
from streamer.metrics.landmarks import extract_visible_landmarks
from streamer.metrics.limits import DEFAULT_LIMIT_MM, resolve_limits
from streamer.metrics.measures import LIMITED_MEASURES, MEASURES
from streamer.pose import Part, Pose
from streamer.sources.base import Frame
from streamer.sources.registry import open_source

MAX_FIDELITY_FRAME_COUNT = 600  # per clip


def measure_fidelity(
    original: Estimator,
    hardened: Estimator,
    part: Part,
    clips: Sequence[Clip],
    synthetic_slopes: dict[str, float],
    max_frame_count: int = MAX_FIDELITY_FRAME_COUNT,
) -> Fidelity:
    """Compare the two estimators on clean video, which each tracks independently.

    Args:
        original: The estimator before hardening.
        hardened: The estimator after it.
        part: The hardened part.
        clips: Videos and directories of photos.
        synthetic_slopes: The result of `Trainer.measure_synthetic_slopes`. Its keys select the measures.
        max_frame_count: The number of frames to compare in each clip.

    Returns:
        Errors in the estimator's unit, and the motion slopes of each measure.
    """
    box_sides = list[float]()

    def track_clip(clip: Clip) -> Iterator[tuple[Pose, Pose | None]]:
        """Yield both poses of each frame in which the original is sure of the part."""
        for index, frame in enumerate(_read_frames(clip, max_frame_count)):
            if index == 0 or not clip.is_video:
                trackers = [estimator.tracker(body_only=part == "body") for estimator in (original, hardened)]
            reference, pose = (track(frame.rgb, frame.time_s) for track in trackers)
            if reference and reference.sure and part in extract_visible_landmarks(reference, original.unit):
                box_sides.append(max(reference.box.width, reference.box.height))
                yield reference, pose

    metrics = compute_clean_fidelity(map(track_clip, clips), original.unit)
    metrics_by_measure = {measure: metrics.get(name) for name, measure in LIMITED_MEASURES.items()}

    def build_motion_slopes(name: str) -> MotionSlopes:
        real = metrics_by_measure[MEASURES[name]]
        return MotionSlopes(
            real=real.motion_slope if real else None,
            real_std=real.motion_std if real else 0,
            synthetic=synthetic_slopes[name],
        )

    return Fidelity(
        mean_error=metrics[part].mean_error if part in metrics else None,
        lost_fraction=metrics[part].lost_fraction if part in metrics else 0,
        person_px=fmean(box_sides or [0]),
        motion_slopes={name: build_motion_slopes(name) for name in synthetic_slopes},
    )


def run_audits(
    settings: HardeningSettings, hardened_spec: str, clips: Sequence[Clip], unit: Unit, directory: Path
) -> tuple[AuditSummary, list[AttackTrial]]:
    """Audit the part of the original and of the hardened estimator at its default limits, and compare the two.

    Args:
        settings: Name the original estimator, the part and the device. `frames` selects the preset.
        hardened_spec: The estimator spec of the hardened file.
        clips: The held-out videos.
        unit: The estimator's.
        directory: A temporary directory for the audits' own files.

    Raises:
        UserError: If the original cannot be audited on `clips`.
    """
    part = settings.part
    units_per_mm = 1 if unit == "mm" else fmean(clip.px_per_mm for clip in clips)

    def audit_estimator(spec: str, directory_name: str) -> AuditResult:
        return audit(
            [clip.path.absolute() for clip in clips],
            estimator=spec,
            reference=settings.estimator,
            max_drift={part: float(f"{resolve_limits(DEFAULT_LIMIT_MM)[part] * units_per_mm:.3g}")},
            preset="standard" if settings.frames >= PRESETS["standard"].frame_count else "quick",
            device=settings.device,
            out=directory / directory_name,
        )

    before = audit_estimator(settings.estimator, "original")
    try:
        after = audit_estimator(hardened_spec, "hardened")
    except UserError as error:  # the same clips and options were valid for the original, so the weights are at fault
        after = before.model_copy(
            update={"passed": False, "failures": [str(error)], "worst_case": {}, "gradient_masking": []}
        )
    return compare_audits(before, after, part)


def compare_audits(before: AuditResult, after: AuditResult, part: Part) -> tuple[AuditSummary, list[AttackTrial]]:
    """Pair the worst cases of the original's audit, `before`, with those of the hardened estimator's, `after`."""
    limit_ratios = {  # the loss rate has no default limit, only a margin over its floor
        name: case.value / case.limit for name, case in before.worst_case.items() if name != "lost" and case.limit
    }
    summary = AuditSummary(
        protocol=after.audit_protocol,
        preset=after.options["preset"],
        deciding_metric=max(limit_ratios, key=limit_ratios.__getitem__, default=None),
        within_limits=after.passed,
        problems=[failure for failure in after.failures if not _is_limit_violation(failure, after)],
    )
    return summary, [_build_trial(name, before, after, part) for name in before.worst_case]


def _is_limit_violation(failure: str, result: AuditResult) -> bool:
    cases = (case for case in result.worst_case.values() if case.exceeded)
    return any(f", under {case.goal}" in failure and failure.endswith(f" on {case.clip}.") for case in cases)


def _build_trial(metric: str, before: AuditResult, after: AuditResult, part: Part) -> AttackTrial:
    original = before.worst_case[metric]
    hardened = after.worst_case.get(metric)
    removed = None
    if hardened and original.floor is not None and original.value > original.floor:
        removed = compute_removed_fraction(original.value, original.floor, hardened.value)
    return AttackTrial(
        goal=original.goal,
        measure=next((name for name, measure in MEASURES.items() if measure is LIMITED_MEASURES.get(metric)), None),
        before=_build_effect(original, before),
        after={(hardened or original).access: _build_effect(hardened, after)},
        removed=removed,
        masked=metric == part and any(check.masked for check in after.gradient_masking),
        metric=metric,
        unit=original.unit,
        limit=(hardened or original).limit,
        exceeded=hardened.exceeded if hardened else None,
    )


def _build_effect(case: WorstCase | None, result: AuditResult) -> AttackEffect:
    loss = result.worst_case.get("lost")
    return AttackEffect(
        attacked=case.value if case else None,
        floor=case.floor if case else None,
        lost_fraction=loss.value if loss else 0,
    )


def _read_frames(clip: Clip, count: int) -> Iterator[Frame]:
    """Yield up to `count` frames, from the first that shows the part."""
    with closing(open_source(str(clip.path.absolute()))) as source:
        yield from islice(dropwhile(lambda frame: frame.time_s < clip.start_s, source.frames()), count)
