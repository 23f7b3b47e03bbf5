"""The relay's latency, and the rate of a whole live run."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import av
import psutil

from streamer.arrays import Rgb
from streamer.bench.measurement import FRAME_SIZES, Measurement, Timing, summarize_durations
from streamer.config.settings import Settings
from streamer.pipeline.realtime.commands import run_pipeline
from streamer.relay.bench import measure_link_latency
from streamer.storage.run_reader import StoredRun

REFERENCE_SIZE = "720p"


def measure_relay(size: str, frames: int) -> Iterator[Measurement]:
    """Yield the latency with loopback's 60 kB packets, which no real network carries, and with 1200-byte packets."""
    measure_latencies = partial(measure_link_latency, FRAME_SIZES[size], Settings().bitrate, frames)
    baseline = "stock aiortc H.264, same bitrate"
    stock = summarize_durations(measure_latencies("stock"))
    yield Measurement(
        "relay latency, loopback's packets", size, baseline, summarize_durations(measure_latencies("loopback")), stock
    )
    yield Measurement(
        "relay latency, 1200-byte packets", size, baseline, summarize_durations(measure_latencies("network")), stock
    )


def measure_live_runs(
    frames: list[Rgb], size: str, seconds: float, device: str, direct_port: Timing
) -> Iterator[Measurement]:
    """Yield the frame interval and step time of complete runs on `frames`, played forwards and backwards."""
    with tempfile.TemporaryDirectory() as directory:
        video = Path(directory) / "clip.mkv"
        _write_video(video, frames + frames[::-1], 60 if device == "cuda" else 30)
        run = partial(_measure_run, source=str(video), seconds=seconds, max_side=max(FRAME_SIZES[size]), device=device)
        default = run()
        yield Measurement(
            "live frame interval", size, "direct port", default.frame_ms, direct_port, default.peak_mb, default.note
        )
        if size == REFERENCE_SIZE:
            step_ms = default.step_ms, run(start="noise").step_ms
            yield Measurement("live time a step", size, "--start noise", *step_ms, default.peak_mb)
            body = run(goal="body")
            yield Measurement(
                "live frame interval, --goal body",
                size,
                "direct port",
                body.frame_ms,
                direct_port,
                body.peak_mb,
                body.note,
            )


class _LiveRun(NamedTuple):
    frame_ms: Timing  # from one received frame to the next
    step_ms: Timing
    peak_mb: float
    note: str


def _measure_run(**options: Any) -> _LiveRun:
    with tempfile.TemporaryDirectory() as out, _track_peak_memory() as peak:
        writer = run_pipeline(Settings.model_validate(options | {"loop": True, "headless": True, "out": out})).writer
        records = list(StoredRun(writer.path).read_records())
    summary = writer.compute_summary()
    gaps = [
        1000 * (b.wall_s - a.wall_s) for a, b in pairwise(record for record in records if record.status != "dropped")
    ]
    fps = summary.fps
    steps = summary.steps / options["seconds"]
    note = f"{fps.relay:.1f} of {fps.source:.0f} fps relayed, {fps.scored:.1f} scored, {steps:.1f} steps a second"
    body = summary.all_parts["body"]
    if body.drift.mean is not None and body.floor.mean is not None:
        note += f"; body drift {body.drift.mean:.0f} mm on a floor of {body.floor.mean:.0f}"
    return _LiveRun(summarize_durations(gaps), summarize_durations([1000 / max(steps, 1e-3)]), peak[0], note)


def _write_video(path: Path, frames: list[Rgb], fps: int) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "ultrafast", "crf": "20"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())


@contextmanager
def _track_peak_memory() -> Iterator[list[float]]:
    """Yield a one-element list with the peak RSS in MB: that of all children, plus this process's growth."""
    parent = psutil.Process()
    done = threading.Event()
    peak = [0.0]
    before = parent.memory_info().rss

    def sample_memory() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                used = sum(process.memory_info().rss for process in (parent, *parent.children(recursive=True)))
                peak[0] = max(peak[0], (used - before) / 1e6)

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
