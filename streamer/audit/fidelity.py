"""Step 4 of the protocol: on clean video, the system under test must follow its original."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from streamer.audit import protocol
from streamer.audit.replay import Track, TrackName
from streamer.audit.result import FidelityCheck
from streamer.audit.survey import Survey
from streamer.metrics.checks import MAX_UNSTABLE_FRACTION
from streamer.metrics.fidelity import compute_clean_fidelity, get_size_fraction_per_mm, has_enough_motion
from streamer.metrics.limits import MIN_FRAME_COUNT, resolve_limits
from streamer.metrics.measures import LIMITED_MEASURES, METRIC_PARTS
from streamer.metrics.stretch_metrics import Fidelity
from streamer.pose import PARTS, Pose

Tracks = Mapping[TrackName, Track]
ORIGINAL_LABELS = {
    "reference": "the reference",
    "undefended": "the undefended estimator",
    "mediapipe": "MediaPipe",
    "control": "itself",
}


def check_clean_fidelity(surveys: Sequence[Survey], animations: Sequence[Tracks] = ()) -> list[FidelityCheck]:
    """Compare each part that has a limit, and its measures, with each original over all clips.

    Args:
        surveys: One for each clip.
        animations: Results of `track_synthetic_motion`. They give the slopes for which the clips are too still.
    """
    tracks = surveys[0].tracks
    originals: list[TrackName] = [name for name in ("reference", "undefended") if name in tracks][:1]
    originals += ["mediapipe"] * ("mediapipe" in tracks)
    checks = []
    for original in originals or ["control"]:
        real = _compare_tracks([survey.tracks for survey in surveys], original, surveys[0])
        synthetic = _compare_tracks(animations, original, surveys[0])
        checks += [
            _check_metric(name, original, fidelity, synthetic.get(name), surveys)
            for name, fidelity in real.items()
            if METRIC_PARTS[name] in surveys[0].frame_indices
            and fidelity.frames >= MIN_FRAME_COUNT
            and (name in PARTS or (original != "mediapipe" and fidelity.mean_error is not None))
        ]
    return checks


def select_frames_to_animate(surveys: Sequence[Survey], checks: Sequence[FidelityCheck]) -> list[tuple[str, int, Pose]]:
    """Return the clip, index and pose of frames that show the parts whose slopes `checks` could not measure."""
    still_parts = {METRIC_PARTS[check.metric] for check in checks if check.motion == "none"}
    remaining_counts = dict.fromkeys(still_parts, protocol.MAX_SYNTHETIC_CLIP_COUNT)
    selected = []
    for survey in surveys:
        indices_by_part = {
            part: survey.frame_indices[part] for part in survey.candidates if remaining_counts.get(part, 0) > 0
        }
        for part in indices_by_part:
            remaining_counts[part] -= 1
        poses = list(survey.tracks.get("mediapipe", survey.tracks["control"]).values())
        control_poses = list(survey.tracks["control"].values())
        while indices_by_part:
            rarest = min(indices_by_part.values(), key=len)
            index = rarest[len(rarest) // 2]
            indices_by_part = {part: indices for part, indices in indices_by_part.items() if index not in indices}
            if pose := poses[index] or control_poses[index]:
                selected.append((survey.clip, index, pose))
    return selected


def _compare_tracks(clips: Sequence[Tracks], original: TrackName, survey: Survey) -> dict[str, Fidelity]:
    pairs = (zip(tracks[original].values(), tracks["control"].values(), strict=True) for tracks in clips)
    return compute_clean_fidelity(pairs, survey.metrics.unit, across_models=original == "mediapipe")


def _check_metric(
    name: str, original: TrackName, real: Fidelity, synthetic: Fidelity | None, surveys: Sequence[Survey]
) -> FidelityCheck:
    is_across_models = original == "mediapipe"
    unit = surveys[0].metrics.unit
    scale = get_size_fraction_per_mm(name) if is_across_models else _compute_units_per_mm(name, surveys)
    motion = "none"
    slope = None
    if original == "control" or has_enough_motion(name, real, scale):
        motion = "real"
        slope = 1.0 if real.motion_slope is None else real.motion_slope
    elif synthetic and name != "reach" and has_enough_motion(name, synthetic, scale):  # no finger is animated
        motion = "synthetic"
        slope = synthetic.motion_slope
    min_slope = protocol.MIN_MEDIAPIPE_SLOPE if is_across_models else protocol.MIN_ORIGINAL_SLOPE
    limits = [limit for survey in surveys if (limit := resolve_limits(survey.limits).get(name))]
    max_error = fmean(limits) if limits and not is_across_models else None
    label = LIMITED_MEASURES[name].label if name in LIMITED_MEASURES else name
    other = ORIGINAL_LABELS[original]
    failure = None
    if name in PARTS and real.lost_fraction > MAX_UNSTABLE_FRACTION and not is_across_models:
        failure = f"loses the {label} in {real.lost_fraction:.0%} of the detections of {other}"
    elif slope is not None and slope < min_slope:
        kind = "synthetic motion" if motion == "synthetic" else "motion"
        failure = (
            f"follows {slope:z.0%} of the {kind} of the {label} that {other} sees, where {min_slope:.0%} are needed"
        )
    elif max_error is not None and (real.mean_error or 0) > max_error:
        failure = (
            f"has the {label} {real.mean_error:.1f} {unit} from {other}'s, above the limit of {max_error:g} {unit}"
        )
    return FidelityCheck(
        metric=name,
        original=other,
        mean_error=real.mean_error,
        max_mean_error=max_error,
        unit="size" if is_across_models else unit,
        motion_slope=slope,
        min_motion_slope=min_slope,
        motion=motion,
        lost_fraction=real.lost_fraction,
        failure=failure and f"Clean fidelity: with no attack, the system {failure}.",
    )


def _compute_units_per_mm(name: str, surveys: Sequence[Survey]) -> float:
    scales = [survey.metrics.all_parts[METRIC_PARTS[name]].px_per_mm for survey in surveys]
    return fmean([scale for scale in scales if scale] or [1]) if surveys[0].metrics.unit == "px" else 1
