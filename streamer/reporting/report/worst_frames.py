"""Selects a run's worst frames, and loads their poses and, if it was recorded, their images."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import av
import cv2
import numpy as np

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.metrics.checks import is_lost_beyond_floor
from streamer.metrics.formatting import format_length
from streamer.metrics.frame_record import Unit
from streamer.metrics.limits import PART_SCALES
from streamer.pose import PARTS, Part
from streamer.reporting.metric_labels import STATUS_LABELS
from streamer.reporting.report.run_data import STATUSES, RunData
from streamer.reporting.report.stick_figures import Projection, project_part
from streamer.storage.files import get_video_path
from streamer.storage.poses import STORED_STREAMS

MAX_FRAME_COUNT = 6
MAX_LOSS_COUNT = 2
MIN_SEPARATION_S = 1.0
MAX_IMAGE_SIDE = 480


@dataclass
class WorstFrame:
    video_index: int
    frame: int
    time_s: float
    part: Part
    description: str
    images: dict[str, str] = field(default_factory=dict)  # by stream: a JPEG in base64
    projections: dict[str, Projection] = field(default_factory=dict)  # by caption


def load_worst_frames(run: RunData) -> list[WorstFrame]:
    """Return up to `MAX_FRAME_COUNT` frames. Data that was not stored, or was truncated by a kill, is omitted."""
    worst_frames = _select_frames(run)
    for stream in STORED_STREAMS:
        with suppress(OSError, av.FFmpegError):
            _load_images(get_video_path(run.stored.path, stream), stream, worst_frames)
    with suppress(UserError):
        for stored in run.stored.read_poses({worst.frame for worst in worst_frames}):
            for worst in worst_frames:  # the peaks of two parts may share a frame
                if worst.frame == stored.frame:
                    worst.projections = project_part(stored.poses, worst.part, run.summary.unit)
    return worst_frames


def _select_frames(run: RunData) -> list[WorstFrame]:
    """Select each part's peak drift, then losses, then more drifts. Drifts are ranked relative to `PART_SCALES`.

    Drifts count in the targeted parts. Losses of a hand or the face count if they exceeded the floor's.
    """
    frames = run.scored_frames
    stretches = run.summary.stretches
    targeted_parts = {part for stretch in stretches for part in stretch.aimed}
    lost_parts = {"body"} | {
        part for stretch in stretches for part, metrics in stretch.parts.items() if is_lost_beyond_floor(metrics)
    }
    losses = [np.minimum(frames[f"{part}_lost"], 1) * PART_SCALES[part] * (part in lost_parts) for part in PARTS]
    drifts = [np.nan_to_num(frames[f"{part}_drift"]) / PART_SCALES[part] * (part in targeted_parts) for part in PARTS]
    separation_s = min(MIN_SEPARATION_S, (run.summary.end_s or 0) / MAX_FRAME_COUNT)
    is_available = np.ones(len(frames), bool)
    selected: list[WorstFrame] = []

    def select_frame(index: int, part_index: int, *, is_loss: bool) -> None:
        selected.append(_describe_frame(frames[index], PARTS[part_index], is_loss, run.summary.unit))
        is_available[np.abs(frames["time_s"] - frames["time_s"][index]) <= separation_s] = False

    peaks = [(drift.max(), int(drift.argmax()), part_index) for part_index, drift in enumerate(drifts) if drift.any()]
    for _, peak_index, peak_part_index in sorted(peaks, reverse=True):
        select_frame(peak_index, peak_part_index, is_loss=False)
    for severity, max_count in ((losses, len(peaks) + MAX_LOSS_COUNT), (drifts, MAX_FRAME_COUNT)):
        while len(selected) < max_count and (remaining := np.array(severity) * is_available).any():
            part_index, index = np.unravel_index(np.argmax(remaining), remaining.shape)
            select_frame(int(index), int(part_index), is_loss=severity is losses)
    return selected


def _describe_frame(row: np.void, part: Part, is_loss: bool, unit: Unit) -> WorstFrame:
    if is_loss:
        noun = "A hand" if part == "hands" else "The face"
        description = STATUS_LABELS.get(STATUSES[int(row["status"])]) or f"{noun} lost"
    else:
        flipped = ", flipped" if part == "body" and row["flipped"] == 1 else ""
        description = f"{part.capitalize()} drift of {format_length(row[f'{part}_drift'], unit)}{flipped}"
    return WorstFrame(int(row["video_index"]), int(row["frame"]), row["time_s"], part, description)


def _load_images(video_path: Path, stream: str, worst_frames: list[WorstFrame]) -> None:
    with av.open(str(video_path.absolute()), format="matroska") as container:
        for video in container.streams.video[:1]:
            assert video.guessed_rate and video.time_base
            for worst in worst_frames:
                start_s = (worst.video_index - 0.5) / float(video.guessed_rate)
                container.seek(max(int(start_s / float(video.time_base)), 0), stream=video)
                if frame := next((frame for frame in container.decode(video) if (frame.time or 0) >= start_s), None):
                    worst.images[stream] = _encode_jpeg_base64(frame.to_ndarray(format="bgr24"))


def _encode_jpeg_base64(bgr: Array) -> str:
    scale = min(MAX_IMAGE_SIDE / max(bgr.shape), 1)
    resized = cv2.resize(bgr, None, None, scale, scale, cv2.INTER_AREA)
    return base64.b64encode(cv2.imencode(".jpg", resized, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()).decode()
