"""Reads a run directory of any format, whether the run finished, was killed or is in progress."""

import json
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import yaml
from pydantic import TypeAdapter
from pydantic_core import from_json

from streamer.config.yaml_files import read_yaml_mapping
from streamer.errors import UserError
from streamer.metrics.frame_record import FrameRecord, Stretch
from streamer.metrics.limits import Limits
from streamer.metrics.summary import CURRENT_FORMAT, Summarizer, SummaryJson
from streamer.relay.urls import redact_arguments
from streamer.storage import integrity
from streamer.storage.files import (
    CONFIG_FILE,
    FRAMES_FILE,
    PARSE_ERRORS,
    POSE_ARRAYS_FILE,
    POSES_FILE,
    STRETCHES_FILE,
    SUMMARY_FILE,
    read_lines,
)
from streamer.storage.migrations import format1
from streamer.storage.poses import StoredFrame, read_pose_lines

MAX_LINE_BYTES = 64 * 1024
LIMITS_ADAPTER: TypeAdapter[Limits | None] = TypeAdapter(Limits | None)


class StoredRun:
    """A run directory. `path` may also be its config.yaml, frames.jsonl or summary.json."""

    def __init__(self, path: Path) -> None:
        path = path.expanduser()
        self.path = path.parent if path.name in (CONFIG_FILE, FRAMES_FILE, SUMMARY_FILE) else path
        self.corrupt_line_count = 0  # skipped by the latest `read_records`
        self._integrity_warnings: list[str] = []
        try:
            self._reject_special_files()
            (self.path / FRAMES_FILE).open("rb").close()
            self.config = self._read_config()
            self.stored_summary = self._read_summary()  # None: the run was killed, or is in progress
            self.format = CURRENT_FORMAT if (self.path / STRETCHES_FILE).exists() else 1
        except OSError as error:
            remedy = "Give a directory that `posedrift run` wrote."
            with suppress(OSError):
                if any(self.path.glob(f"*/{FRAMES_FILE}")):
                    remedy = f"Give one of the runs in that directory, or {self.path / '*'} to compare them all."
            message = f"Cannot read {error.filename or self.path}: {error.strerror}. {remedy}"
            raise UserError(redact_arguments(message, [str(path)])) from None  # `path` may be a camera's URL
        if self.stored_summary and self.stored_summary.get("format") != self.format:
            raise UserError(
                f"{self.path} has format {self.stored_summary.get('format')!r:.20}, but not the files that this "
                f"version expects of it. Restore its {STRETCHES_FILE}, or upgrade posedrift."
            )

    def read_records(self) -> Iterator[FrameRecord]:
        """Yield one record for each frame that the run read, converted to the current format.

        Rows that do not parse or have impossible values are skipped. At the end, integrity warnings are logged once.
        """
        digest = integrity.FramesDigest()
        self.corrupt_line_count = 0
        stretches = self._read_stretches()
        previous_stretch = stretches.get(0, Stretch())
        for text in read_lines(self.path / FRAMES_FILE, MAX_LINE_BYTES):
            record: FrameRecord
            digest.add_line(text)
            try:
                line = from_json(text)
                integrity.check_finite_numbers(line)
                if self.format == 1:
                    record = format1.convert_record(line, previous_stretch)
                else:
                    if line["stretch"] not in stretches:  # a run in progress has started a new stretch
                        stretches = self._read_stretches()
                    record = FrameRecord.model_validate(line | {"stretch": stretches[line["stretch"]]})
                integrity.check_record_ranges(record)
            except PARSE_ERRORS:
                self.corrupt_line_count += 1
                continue
            previous_stretch = record.stretch
            yield record
        warnings = integrity.list_integrity_warnings(
            digest, self.corrupt_line_count, self.stored_summary, self.config["provenance"]
        )
        if warnings != self._integrity_warnings:
            for warning in warnings:
                logging.getLogger(__name__).warning("%s: %s", self.path, warning)
        self._integrity_warnings = warnings

    def list_integrity_warnings(self) -> list[str]:
        """Return a sentence for each fault in frames.jsonl that the latest complete `read_records` found."""
        return list(self._integrity_warnings)

    def read_poses(self, frame_indices: Container[int] | None = None) -> Iterator[StoredFrame]:
        """Yield the poses of each scored frame, or of those in `frame_indices`. Format 1 needs a recorded run."""
        try:
            if self.format == 1:
                yield from format1.read_recorded_poses(self.path, self.read_records(), frame_indices)
            else:
                yield from read_pose_lines(self.path, frame_indices)
        except (OSError, EOFError, BadZipFile, *PARSE_ERRORS) as error:
            name = POSE_ARRAYS_FILE if self.format == 1 else POSES_FILE
            hint = "Format 1 stores poses only with --record. " if self.format == 1 else ""
            cause = error.strerror if isinstance(error, OSError) else "the file is corrupt"
            raise UserError(f"Cannot read {self.path / name}: {cause}. {hint}Repeat the run.") from error

    def create_summarizer(self) -> Summarizer:
        """Return an empty summarizer that, given `read_records`, reproduces the metrics that this run stored."""
        summarizer = format1.Format1Summarizer(self.config) if self.format == 1 else Summarizer(self.config)
        summarizer.complete = self.stored_summary.get("complete") if self.stored_summary else False
        return summarizer

    def _reject_special_files(self) -> None:
        """Refuse a pipe or a link to a device, which would block the reader or never end."""
        for name in (CONFIG_FILE, FRAMES_FILE, STRETCHES_FILE, POSES_FILE, POSE_ARRAYS_FILE, SUMMARY_FILE):
            if (path := self.path / name).exists() and not path.is_file():
                raise UserError(f"{path} is not a regular file. Give a directory that `posedrift run` wrote.")

    def _read_config(self) -> dict[str, Any]:
        if not (path := self.path / CONFIG_FILE).exists():
            return {"provenance": {}}
        read_yaml_mapping(path)  # raises a `UserError` unless the file is a small mapping without aliases
        try:
            config: dict[str, Any] = json.loads(json.dumps(yaml.safe_load(path.read_bytes()), default=str))
            config.setdefault("provenance", {})
            config["max_drift"] = LIMITS_ADAPTER.validate_python(config.get("max_drift"))
            format1.build_first_stretch(config)  # validates the provenance
        except (yaml.YAMLError, *PARSE_ERRORS) as error:
            raise UserError(
                f"{path} is not as posedrift wrote it: its YAML, max_drift or provenance is invalid. Restore or "
                "remove it."
            ) from error
        return config

    def _read_summary(self) -> SummaryJson | None:
        with suppress(FileNotFoundError, ValueError, RecursionError):
            summary = json.loads((self.path / SUMMARY_FILE).read_bytes())
            return summary if isinstance(summary, dict) else None
        return None

    def _read_stretches(self) -> dict[int, Stretch]:
        if self.format == 1:
            return {0: format1.build_first_stretch(self.config)}
        stretches = {}
        for text in read_lines(self.path / STRETCHES_FILE, MAX_LINE_BYTES):
            with suppress(ValueError, RecursionError):
                stretch = Stretch.model_validate(json.loads(text))
                stretches[stretch.index] = stretch
        return stretches
