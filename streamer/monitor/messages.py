"""Serializes records, poses and metrics as the members of a feed message, which web/dashboard.js reads."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from streamer.arrays import Array
from streamer.metrics.frame_record import FrameRecord, StreamPoses
from streamer.metrics.summary import RunSummary
from streamer.metrics.verdict import StretchSummary
from streamer.monitor.presence import NO_PERSON_STATUSES
from streamer.pose import Pose
from streamer.reporting.metric_labels import format_stream_metrics

MAX_FACE_POINTS = 120  # drawing a complete mesh would obscure the face
MAX_EARLIER_DEFENSE_RESULTS = 3


class FinalResult(NamedTuple):
    run_directory: str
    summary: RunSummary
    hint: str

    def to_dict(self) -> dict[str, object]:
        verdict = self.summary.verdict
        return {"run_directory": self.run_directory, "hint": self.hint, "verdict": verdict, "gate": verdict.outcome}


def serialize_run(summary: RunSummary, run_info: dict[str, str], result: FinalResult | None) -> dict[str, object]:
    """Serialize the metrics that the page displays.

    Args:
        summary: The run so far.
        run_info: Labelled values for the header. The current stretch's access is added to them.
        result: None until the run has ended.

    Returns:
        The `run` member of a feed message. `current` and `previous` are stretches as summary.json stores them.
    """
    stretches = summary.stretches
    current = stretches[-1] if stretches else None
    if current and current.access:
        suffix = " (surrogates of its family)" if current.surrogates_share_family else ""
        run_info = run_info | {"access": current.access + suffix}
    return {
        "current": current and current.to_dict(),
        "previous": stretches[-2].to_dict() if len(stretches) > 1 else None,
        "changes": [{"start_s": stretch.start_s, "change": stretch.change} for stretch in stretches[1:]],
        "earlier_defense_results": _list_earlier_defense_results(stretches),
        "suggested_defense": _suggest_defense(stretches),
        "statistics": format_stream_metrics(current or summary),
        "info": run_info,
        "result": result and result.to_dict(),
    }


def _list_earlier_defense_results(stretches: Sequence[StretchSummary]) -> list[dict[str, object]]:
    """Return the latest comparisons of defenses before the current stretch, newest first, with their time ranges."""
    results: list[dict[str, object]] = [
        {"text": stretch.verdict.defense, "start_s": previous.start_s, "end_s": stretch.end_s}
        for previous, stretch in pairwise(stretches[:-1])
        if stretch.verdict.defense
    ]
    return results[::-1][:MAX_EARLIER_DEFENSE_RESULTS]


def _suggest_defense(stretches: Sequence[StretchSummary]) -> str | None:
    """Return the defense to switch to for a comparison with none under the current settings, if one is missing."""
    if not stretches or not stretches[-1].is_adversarial:
        return None
    defenses = [stretch.defense for stretch in stretches]
    if len(set(defenses[-2:])) == 2 and "none" in defenses[-2:]:  # the current stretch is that comparison
        return None
    if defenses[-1] != "none":
        return "none"
    return next((defense for defense in reversed(defenses) if defense != "none"), None)


def serialize_chart_sample(record: FrameRecord) -> dict[str, object]:
    """Return the chart's sample for `record`.

    `values` maps each part to (drift, floor), and "error" to the (perturbed, control) error against ground truth.
    """
    values: dict[str, object] = {part: (score.drift, score.floor) for part, score in record.parts.items()}
    if record.error_control_mm is not None:
        values["error"] = (record.error_perturbed_mm, record.error_control_mm)
    return {
        "time_s": record.time_s,
        "stretch": record.stretch.index,
        "values": values,
        "lost_parts": [part for part, score in record.parts.items() if score.lost],
        "has_no_person": record.status in NO_PERSON_STATUSES,
        "alarm": record.alarm,
    }


def serialize_preview(poses: StreamPoses) -> dict[str, object]:
    """Return the frame's (height, width), both streams' keypoints in pixels, and each JPEG's length in bytes."""
    return {
        "size": poses.size,
        "control": _serialize_keypoints(poses.control),
        "perturbed": _serialize_keypoints(poses.perturbed),
        "jpeg_lengths": {name: len(jpeg) for name, jpeg in poses.jpegs.items()},
    }


def _serialize_keypoints(pose: Pose | None) -> dict[str, object] | None:
    if pose is None:
        return None
    joints = [] if pose.pixels is None else zip(pose.joint_names, _round_points(pose.pixels), pose.visible, strict=True)
    face_px = pose.face_px
    return {
        "box": [float(edge) for edge in pose.box],
        "body": {name: point for name, point, is_visible in joints if is_visible},
        "hands": [] if pose.hands_px is None else _round_points(pose.hands_px),
        "face": [] if face_px is None else _round_points(face_px[:: len(face_px) // MAX_FACE_POINTS + 1]),
    }


def _round_points(points_px: Array) -> list[object]:
    return list(points_px.astype(float).round(1).tolist())
