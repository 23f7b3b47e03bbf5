"""The metrics and the verdict of a whole run: the input of summary.json, the terminal, the monitor and the report."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamer.metrics.accumulators import StreamAccumulator, StretchAccumulator
from streamer.metrics.frame_record import FrameRecord, Stretch
from streamer.metrics.limits import Limits
from streamer.metrics.setting_changes import describe_change
from streamer.metrics.stretch_metrics import ScoreMetrics, StreamMetrics, get_field_values
from streamer.metrics.verdict import StretchSummary, Verdict, compute_run_verdict, summarize_stretch

CURRENT_FORMAT = 2
SummaryJson = dict[str, Any]  # the content of summary.json


@dataclass(frozen=True, kw_only=True)
class RunSummary(ScoreMetrics, StreamMetrics):
    """The `StreamMetrics` of the whole run, and the `ScoreMetrics` of the stretch that its verdict is based on."""

    format: int
    verdict: Verdict
    complete: bool | None  # None while the run is in progress
    attack: str | None  # at the start
    access: str | None
    events: int  # changes of settings
    stretches: tuple[StretchSummary, ...]  # empty before the first frame

    @property
    def deciding_stretch(self) -> StretchSummary | None:
        """The stretch that the verdict is based on, or None before the first frame."""
        return next((stretch for stretch in self.stretches if stretch.index == self.verdict.stretch), None)

    def to_dict(self) -> SummaryJson:
        """Return the content of summary.json, with the verdict first and the stretches last."""
        values = super().to_dict()
        stretches = values.pop("stretches")
        return {"format": self.format, "verdict": values.pop("verdict"), **values, "stretches": stretches}


class Summarizer:
    """Aggregates frame records into a `RunSummary`. One thread may add records while another reads.

    Args:
        config: The run's config, as in config.yaml. Only the attack, the access and `max_drift` are read.
    """

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        config = config or {}
        self.complete: bool | None = None  # None while the run is in progress
        self._limits: Limits | None = config.get("max_drift")
        self._attack = config.get("attack")
        self._access = config.get("provenance", {}).get("access", config.get("access"))
        self._lock = threading.Lock()
        self._run = StreamAccumulator()
        self._finished: list[StretchSummary] = []
        self._current: StretchAccumulator | None = None

    def add(self, record: FrameRecord) -> None:
        with self._lock:
            if self._current is None:
                self._current = StretchAccumulator(record.stretch)
            elif record.stretch.index != self._current.stretch.index:
                self._finished.append(self._summarize_current_stretch())
                change = describe_change(self._current.stretch.settings, record.stretch.settings)
                self._current = StretchAccumulator(record.stretch, change)
            self._run.add(record)
            self._current.add(record)

    def compute_summary(self) -> RunSummary:
        """Return a snapshot of the records added so far."""
        with self._lock:
            stretches = (*self._finished, self._summarize_current_stretch())
            stream_metrics = self._run.compute_metrics()
        verdict = compute_run_verdict(stretches, self.complete)
        deciding_stretch = next(stretch for stretch in stretches if stretch.index == verdict.stretch)
        return RunSummary(
            **get_field_values(stream_metrics),
            **get_field_values(deciding_stretch, ScoreMetrics),
            format=CURRENT_FORMAT,
            verdict=verdict,
            complete=self.complete,
            attack=stretches[0].attack or self._attack,
            access=stretches[0].access or self._access,
            events=len(stretches) - 1,
            stretches=stretches if stream_metrics.frames.read else (),
        )

    def _summarize_current_stretch(self) -> StretchSummary:
        metrics = (self._current or StretchAccumulator(Stretch())).compute_metrics()
        return summarize_stretch(metrics, self._limits, self._finished[-1] if self._finished else None)
