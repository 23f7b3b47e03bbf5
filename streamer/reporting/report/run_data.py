"""Loads the data that the report shows of a run, in one pass over its records."""

from array import array
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.metrics.frame_record import ADDITIVE_LATENCY_STAGES, SCORED, FrameRecord, PartScore, Readings, Status
from streamer.metrics.stored_verdicts import restore_stored_verdicts
from streamer.metrics.summary import RunSummary
from streamer.metrics.verdict import StretchSummary, Verdict
from streamer.pose import PARTS
from streamer.storage.files import FRAMES_FILE, POSE_ARRAYS_FILE
from streamer.storage.migrations import format1
from streamer.storage.run_reader import StoredRun
from streamer.storage.run_writer import RunWriter

STATUSES: tuple[str, ...] = get_args(Status)
LATENCY_STAGES = (*ADDITIVE_LATENCY_STAGES, "total", "avatar")
COLUMNS = (
    "status",  # an index into STATUSES
    "video_index",
    *("stretch", "frame", "time_s", "alarm", "flipped", "error_control", "error_perturbed"),
    *(f"measure_{stream}" for stream in Readings._fields),
    *(f"{part}_{metric}" for part in PARTS for metric in ("drift", "floor", "lost")),
    *(f"latency_{stage}" for stage in LATENCY_STAGES),
)
ABSENT_PART = PartScore(found=0)


@dataclass
class RunData:
    stored: StoredRun
    summary: RunSummary
    scored_frames: Array  # a structured array of COLUMNS; NaN: the metric does not apply
    notes: list[str]  # on the state of the run directory

    @property
    def verdict(self) -> Verdict:
        """The run's verdict, with `notes` appended to its own."""
        return self.summary.verdict.model_copy(update={"notes": self.summary.verdict.notes + self.notes})

    @property
    def deciding_metrics(self) -> StretchSummary | RunSummary:
        """The stretch that the verdict is based on, or the summary if the run has no frame."""
        return self.summary.deciding_stretch or self.summary

    @property
    def badges(self) -> list[str]:
        """How this run differs from a complete one with constant settings."""
        badges = []
        if self.stored.stored_summary is None:
            badges.append("killed, or still going")
        elif self.summary.complete is False:
            badges.append("cut short")
        if len(self.summary.stretches) > 1:
            badges.append(f"settings changed: {len(self.summary.stretches)} stretches")
        return badges

    def get_status_mask(self, *statuses: str) -> Array:
        """Return a boolean mask of the `scored_frames` that have any of `statuses`."""
        return np.isin(self.scored_frames["status"], [STATUSES.index(status) for status in statuses])


class NamedRun(NamedTuple):
    name: str
    data: RunData


def load_run_data(path: Path) -> RunData:
    """Read the run at `path`. If a recorded run was killed before it wrote poses.npz, that file is recovered."""
    stored = StoredRun(path)
    summarizer = stored.create_summarizer()
    values = array("d")
    received_count = 0
    for record in stored.read_records():
        summarizer.add(record)
        if record.status in SCORED:
            values.extend([nan if value is None else value for value in _get_column_values(record, received_count)])
        received_count += record.status != "dropped"
    summary, verdict_note = restore_stored_verdicts(summarizer.compute_summary(), stored.stored_summary)
    if stored.corrupt_line_count > 1 and not summary.frames.read:
        raise UserError(f"{stored.path / FRAMES_FILE} holds no rows that posedrift can parse. Give a run directory.")
    has_pose_arrays = stored.stored_summary and (stored.path / POSE_ARRAYS_FILE).exists()
    if stored.format > 1 and stored.config.get("record") and not has_pose_arrays:
        with suppress(UserError):  # such as a read-only directory
            RunWriter.recover_pose_arrays(stored.path, received_count)
    scored_frames = np.frombuffer(values, [(name, float) for name in COLUMNS])
    return RunData(stored, summary, scored_frames, [*filter(None, [verdict_note]), *_list_notes(stored, summary)])


def _list_notes(stored: StoredRun, summary: RunSummary) -> list[str]:
    notes = []
    if stored.stored_summary is None:
        notes.append("This run was killed or is still going. The figures cover the frames written so far.")
    notes.extend(stored.list_integrity_warnings())
    if stored.format == 1 and len(summary.stretches) > 1:
        notes.append(format1.SETTING_CHANGES_NOTE)
    return notes


def _get_column_values(record: FrameRecord, video_index: int) -> list[float | None]:
    scores = (record.parts.get(part, ABSENT_PART) for part in PARTS)
    return [
        *(STATUSES.index(record.status), video_index, record.stretch.index, record.frame, record.time_s),
        *(record.alarm, record.flipped, record.error_control_mm, record.error_perturbed_mm),
        *(record.measure or (None, None, None)),
        *(value for score in scores for value in (score.drift, score.floor, score.lost)),
        *(None if record.warm_up else record.latency_ms.get(stage) for stage in LATENCY_STAGES),
    ]
