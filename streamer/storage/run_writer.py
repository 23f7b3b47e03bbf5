"""The only writer of a run directory."""

import json
import time
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_json, to_jsonable_python

from streamer.errors import UserError
from streamer.metrics.frame_record import FrameRecord, StreamPoses, Stretch
from streamer.metrics.setting_changes import describe_change
from streamer.metrics.summary import RunSummary, Summarizer
from streamer.runtime.files import write_text_atomically
from streamer.storage.files import (
    CONFIG_FILE,
    FRAMES_FILE,
    POSES_FILE,
    STRETCHES_FILE,
    SUMMARY_FILE,
    TRACE_FILE,
    LineWriter,
    wrap_write_errors,
)
from streamer.storage.integrity import CHECKSUM_KEY, FramesDigest
from streamer.storage.pose_arrays import write_pose_arrays
from streamer.storage.poses import PoseEncoder
from streamer.storage.recording import VIDEO_NAMES, RunRecorder
from streamer.storage.trace import TraceWriter

RUNS_DIRECTORY = Path("runs")


class RunWriter:
    """A sink that creates a run directory and writes all its files.

    Args:
        output_directory: A new or empty directory. None: a new one under `RUNS_DIRECTORY`.
        config: The settings and a `provenance` mapping, with no password. `record` enables the recordings, face meshes
            and poses.npz; `trace` enables trace.json.
    """

    def __init__(self, output_directory: Path | None, config: dict[str, Any]) -> None:
        self._config = _copy_as_json(config)
        self._summarizer = Summarizer(self._config)
        self._is_recorded = bool(config.get("record"))
        self._pose_encoder = PoseEncoder(is_recorded=self._is_recorded)
        self._stretch: Stretch | None = None
        self._received_count = 0
        self._digest = FramesDigest()
        self._is_closed = False
        with wrap_write_errors(output_directory or RUNS_DIRECTORY), ExitStack() as stack:
            self.path = _claim_directory(output_directory) if output_directory else _create_timestamped_directory()
            # frames.jsonl is first: it is created exclusively, so two runs cannot share a directory.
            self._frames_file = stack.enter_context(closing(LineWriter(self.path / FRAMES_FILE)))
            self._stretches_file = stack.enter_context(closing(LineWriter(self.path / STRETCHES_FILE)))
            self._poses_file = stack.enter_context(closing(LineWriter(self.path / POSES_FILE)))
            self._trace = None
            if config.get("trace"):
                self._trace = stack.enter_context(closing(TraceWriter(self.path / TRACE_FILE)))
            self._write_config()
            self._open_files = stack.pop_all()

    def create_recorder(self, names: tuple[str, ...] = VIDEO_NAMES) -> RunRecorder:
        """Return the recorder of some of this run's videos. It does nothing unless the config has `record`.

        Before its first frame a recorder can be pickled and sent to a worker process, which must then close its copy.
        The original is closed with this writer.

        Args:
            names: Which of `VIDEO_NAMES` it records, in the order of the images that it will be given.
        """
        is_realtime = not self._config.get("every_frame", True)
        recorder = RunRecorder(self.path.absolute(), names if self._is_recorded else (), realtime=is_realtime)
        return self._open_files.enter_context(closing(recorder))

    def add_provenance(self, provenance: dict[str, Any]) -> None:
        """Add to config.yaml what is known only after the start, such as the encoder actually used."""
        self._config["provenance"] = self._config.get("provenance", {}) | _copy_as_json(provenance)
        self._write_config()

    def add(self, record: FrameRecord, poses: StreamPoses | None = None) -> None:
        """Append one frame. `poses` is None unless it was scored."""
        if self._stretch is None or record.stretch.index != self._stretch.index:
            if self._stretch:
                event = describe_change(self._stretch.settings, record.stretch.settings)
                record = record.model_copy(update={"event": event})
            self._stretch = record.stretch
            self._stretches_file.write(json.dumps(record.stretch.model_dump(), default=_encode_value).encode() + b"\n")
        if poses:
            self._poses_file.write(self._pose_encoder.encode_line(record, self._received_count, poses))
        line = record.model_dump(exclude={"stretch"}) | {"stretch": record.stretch.index}
        encoded_line = to_json(line, inf_nan_mode="null") + b"\n"
        self._frames_file.write(encoded_line)
        self._digest.add_line(encoded_line)
        self._received_count += record.status != "dropped"
        self._summarizer.add(record)
        if self._trace:
            self._trace.add(record)

    def compute_summary(self) -> RunSummary:
        """Return the summary of the frames so far; after `close`, the one in summary.json."""
        return self._summarizer.compute_summary()

    def finish(self, *, complete: bool) -> None:
        """Close the run. `complete` is False if it ended before its source or its limit did."""
        if not self._is_closed:
            self._summarizer.complete = complete
        self.close()

    def close(self) -> None:
        """Close all files and write summary.json. A run that is closed without `finish` is incomplete."""
        if self._is_closed:
            return
        self._is_closed = True
        self._summarizer.complete = bool(self._summarizer.complete)
        self._open_files.close()
        summary_text = json.dumps(self.compute_summary().to_dict(), indent=2, default=_encode_value)
        write_text_atomically(self.path / SUMMARY_FILE, summary_text + "\n")
        self.add_provenance({CHECKSUM_KEY: self._digest.compute_checksum()})
        if self._is_recorded:
            write_pose_arrays(self.path, self._received_count)

    @staticmethod
    def recover_pose_arrays(directory: Path, received_count: int) -> None:
        """Write the poses.npz of a recorded run that was killed after `received_count` frames, before `close`."""
        write_pose_arrays(directory, received_count)

    def _write_config(self) -> None:
        text = yaml.safe_dump(self._config, sort_keys=False, allow_unicode=True)
        write_text_atomically(self.path / CONFIG_FILE, text)


def _copy_as_json(values: dict[str, Any]) -> dict[str, Any]:
    """Convert paths, tuples and the like to JSON types. pydantic's serializer would reject a Latin-1 file name."""
    return dict(json.loads(json.dumps(values, default=_encode_value)))


def _encode_value(value: object) -> Any:
    return str(value) if isinstance(value, Path) else to_jsonable_python(value)


def _claim_directory(directory: Path) -> Path:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(f"{directory} already exists, and a run never overwrites. Give --out a new or empty directory.")
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _create_timestamped_directory() -> Path:
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    suffixes = count(2)
    path = RUNS_DIRECTORY / timestamp
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        path = RUNS_DIRECTORY / f"{timestamp}_{next(suffixes)}"
