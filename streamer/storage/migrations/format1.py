"""Converts format 1, from release 0.1.

It has no stretches and no floor stream. Instead a live run starts with a floor phase: frames that carry noise.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamer.geometry import Box, Crop
from streamer.metrics.accumulators import ScoreAccumulator
from streamer.metrics.frame_record import SCORED, FrameRecord, PartScore, Stretch
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES, ScoreMetrics, StreamMetrics, get_field_values
from streamer.metrics.summary import RunSummary, Summarizer
from streamer.metrics.verdict import StretchSummary, compute_run_verdict, summarize_stretch
from streamer.pose import PARTS, Part, Pose
from streamer.storage.files import POSE_ARRAYS_FILE
from streamer.storage.poses import STORED_STREAMS, StoredFrame

FLOOR_SETTINGS = ("source", "estimator", "defense", "bitrate", "psnr", "max_side", "fps")  # those that affect the floor
NO_FLOOR_NOTE = "The version that made this run measured no floor in it. Repeat it with --config and its folder."
SETTING_CHANGES_NOTE = (
    "The version that made this run measured a floor only at its start, and marked a change up to 10 s before the "
    "video carried it."
)


class FloorPhaseRecord(FrameRecord):
    """A frame of the floor phase. Its drifts are stored as floors, and it has no alarm."""


def build_first_stretch(config: Mapping[str, Any]) -> Stretch:
    """Return the stretch that the content of config.yaml describes. Every attack of format 1 targeted the body."""
    provenance = config.get("provenance", {})
    settings = {key: value for key, value in config.items() if key != "provenance"} | {"goal": "body"}
    return Stretch(
        settings=settings,
        aimed=_get_targeted_parts(settings),
        access=provenance.get("access", config.get("access")),
        surrogates=provenance.get("surrogates", ()),
        surrogates_share_family=provenance.get("surrogates_share_family", False),
        live=not config.get("every_frame", True),
    )


def convert_record(line: dict[str, Any], previous_stretch: Stretch) -> FrameRecord:
    """Convert a parsed line of frames.jsonl. A line with an `event` starts the stretch after `previous_stretch`."""
    stretch = previous_stretch
    if event := line.get("event"):
        settings = stretch.settings | dict(change.partition(": ")[::2] for change in event.split(", "))
        stretch = stretch.model_copy(
            update={"index": stretch.index + 1, "settings": settings, "aimed": _get_targeted_parts(settings)}
        )
    fields = line | {
        "stretch": stretch,
        "parts": _convert_part_scores(line, stretch),
        "part_steps": {"body": line.get("steps", 0)},
    }
    if line.get("floor"):
        return FloorPhaseRecord.model_validate(fields | {"alarm": None})
    return FrameRecord.model_validate(fields)


def _convert_part_scores(line: Mapping[str, Any], stretch: Stretch) -> dict[Part, PartScore]:
    if line["status"] in ("lost_perturbed", "swapped") and not line.get("floor"):
        return {"body": PartScore(lost=1)}
    if line["status"] != "ok":
        return {}
    drifts = {
        part: drift
        for part, prefix in PART_KEY_PREFIXES.items()
        if (drift := line.get(f"{prefix}drift_mm")) is not None
    }
    if line.get("floor"):
        return {part: PartScore(floor=drift, found=0) for part, drift in drifts.items()}
    is_noise_run = stretch.settings.get("attack") == "noise" and not stretch.live  # a lockstep run of only noise
    return {part: PartScore(drift=drift, floor=drift if is_noise_run else None) for part, drift in drifts.items()}


def _get_targeted_parts(settings: Mapping[str, Any]) -> tuple[Part, ...]:
    attack = settings.get("attack")
    return () if attack == "none" else PARTS if attack == "noise" else ("body",)


class Format1Summarizer(Summarizer):
    """Reproduces the metrics that format 1 stored, which cover all stretches together. It applies no limit."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__({**config, "max_drift": None})
        self._whole_run = ScoreAccumulator()
        self._event_count = 0
        # By stretch index: the floor phase's frames by status, and under "changed" those that carried noise.
        self._floor_phase_counts: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def add(self, record: FrameRecord) -> None:
        if isinstance(record, FloorPhaseRecord):
            counts = self._floor_phase_counts[record.stretch.index]
            counts[record.status] += 1
            counts["changed"] += record.psnr_db is not None
            record = record.model_copy(update={"error_control_mm": None, "error_perturbed_mm": None})
        super().add(record)
        self._whole_run.add(record)
        self._event_count += record.event is not None

    def compute_summary(self) -> RunSummary:
        summary = super().compute_summary()
        stretches: list[StretchSummary] = []
        for stretch in summary.stretches:
            metrics = _subtract_floor_phase(stretch, self._floor_phase_counts[stretch.index])
            stretches.append(summarize_stretch(metrics, previous=stretches[-1] if stretches else None))
        return replace(
            _subtract_floor_phase(summary, sum(self._floor_phase_counts.values(), Counter())),
            **get_field_values(self._whole_run.compute_metrics(Stretch())),
            format=1,
            verdict=compute_run_verdict(stretches, self.complete) if stretches else summary.verdict,
            events=self._event_count,
            stretches=tuple(stretches),
        )


def _subtract_floor_phase[Metrics: StreamMetrics](metrics: Metrics, counts: Counter[str]) -> Metrics:
    return replace(
        metrics,
        status_under_attack={status: count - counts[status] for status, count in metrics.status.items()},
        changed_frames=metrics.changed_frames - counts["changed"],
    )


def borrow_floor(summary: RunSummary, noise_summary: RunSummary) -> RunSummary | None:
    """Return `summary` with the floors of a `noise` run, and its verdict recomputed.

    Returns:
        None unless `summary` lacks a floor, both runs have one stretch, and their `FLOOR_SETTINGS` are equal.
    """
    if has_floor(summary) or not has_floor(noise_summary) or noise_summary.attack != "noise":
        return None
    if len(summary.stretches) != 1 or len(noise_summary.stretches) != 1:
        return None
    noise_settings = noise_summary.stretches[0].settings
    if any(summary.stretches[0].settings.get(key) != noise_settings.get(key) for key in FLOOR_SETTINGS):
        return None
    stretch = summarize_stretch(_replace_floors(summary.stretches[0], noise_summary))
    verdict = compute_run_verdict([stretch], summary.complete)
    return replace(_replace_floors(summary, noise_summary), stretches=(stretch,), verdict=verdict)


def has_floor(summary: RunSummary) -> bool:
    return summary.all_parts["body"].floor.mean is not None


def _replace_floors[Metrics: ScoreMetrics](metrics: Metrics, source: ScoreMetrics) -> Metrics:
    all_parts = {part: replace(metrics.all_parts[part], floor=source.all_parts[part].floor) for part in PARTS}
    return replace(metrics, all_parts=all_parts, parts={part: all_parts[part] for part in metrics.parts})


def read_recorded_poses(
    directory: Path, records: Iterator[FrameRecord], frame_indices: Container[int] | None
) -> Iterator[StoredFrame]:
    """Yield the poses in poses.npz: the body's joints, and the control stream's hands and face in pixels.

    Args:
        directory: A run that was made with `--record`.
        records: All its records.
        frame_indices: The frames to read. None: every scored frame.
    """
    with np.load(directory / POSE_ARRAYS_FILE) as file:
        arrays = dict(file)
    joint_names = tuple(arrays["joint_names"].tolist())

    def build_pose(stream: str, video_index: int) -> Pose | None:
        if not np.isfinite(joints := arrays[stream][video_index]).any():
            return None
        pixels = {name: arrays[name][video_index] for name in ("hands_px", "face_px") if stream == "control"}
        detected = {name: points for name, points in pixels.items() if np.isfinite(points).any()}
        return Pose(joint_names, joints, np.ones(len(joint_names), bool), Box(0, 0, 0, 0), Crop(0, 0, 0, 0), **detected)

    with suppress(IndexError):  # the arrays may lack the last received frames
        for video_index, record in enumerate(record for record in records if record.status != "dropped"):
            if record.status in SCORED and (frame_indices is None or record.frame in frame_indices):
                poses = {stream: build_pose(stream, video_index) for stream in STORED_STREAMS}
                yield StoredFrame(record.frame, record.time_s, video_index, poses, {stream: {} for stream in poses})
