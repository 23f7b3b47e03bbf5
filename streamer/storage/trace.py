"""trace.json: every frame's stages, in the Trace Event format that Perfetto opens."""

import json
from contextlib import closing
from pathlib import Path

from streamer.metrics.frame_record import FrameRecord
from streamer.storage.files import LineWriter

TRACED_STAGES = ("perturb", "relay", "estimate")


class TraceWriter:
    """Appends events to a JSON array. The format allows a missing closing bracket, so a killed run's trace opens."""

    def __init__(self, path: Path) -> None:
        self._file = LineWriter(path)
        metadata = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "posedrift"}}
        self._file.write(f"[{json.dumps(metadata)}".encode())

    def add(self, record: FrameRecord) -> None:
        events = []
        for stage in TRACED_STAGES:
            if stage not in record.started_ms:
                continue
            start_us = 1e6 * record.wall_s + 1000 * record.started_ms[stage]
            duration_ms = record.latency_ms[stage]
            if stage == "estimate" and "total" in record.latency_ms:  # its own latency covers only one image
                duration_ms = record.latency_ms["total"] - record.started_ms[stage]
            # Asynchronous events, because one frame's relay may overlap the next one's.
            event = {"name": stage, "cat": stage, "id": record.frame, "pid": 1, "args": {"frame": record.frame}}
            for phase, time_us in (("b", start_us), ("e", start_us + 1000 * duration_ms)):
                events.append(",\n" + json.dumps(event | {"ph": phase, "ts": round(time_us)}))
        self._file.write("".join(events).encode())

    def close(self) -> None:
        with closing(self._file):
            self._file.write(b"]\n")
