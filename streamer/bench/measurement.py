"""Times alternative implementations of one job, and formats the result as a table row."""

import platform
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil

from streamer.arrays import Rgb
from streamer.geometry import Size
from streamer.runtime.devices import count_cores

FRAME_SIZES = {"480p": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920)}
ROW_GROUPS = ("verdict", "sweep", "networks", "relay", "live", "gpu")
TABLE_HEADER = (
    "| Measure | Size | Ours, ms: p50 / p95 / p99 | Baseline | Its ms | Faster: p50 / p95 | Peak MB | Note |\n"
    + "|---" * 8
    + "|"
)
Timing = dict[str, float]  # mean, p50, p95 and p99, in ms


@dataclass
class Measurement:
    """One row of the benchmark. The field names are the keys of `posedrift bench --json`.

    Attributes:
        measure: What was measured.
        size: A key of `FRAME_SIZES`, or empty.
        baseline_name: Empty for a row that holds only a count, in `note`.
        ours: This package's timing, or None if it was not measured.
        baseline: The baseline's timing, or None if it was not measured.
        peak_mb: Peak memory in MB.
        note: Conditions of the measurement.
    """

    measure: str
    size: str
    baseline_name: str
    ours: Timing | None = None
    baseline: Timing | None = None
    peak_mb: float | None = None
    note: str = ""

    def compute_speedup(self, statistic: str = "p50") -> float | None:
        """Return the baseline's time divided by ours, or None if either was not measured."""
        return self.baseline[statistic] / self.ours[statistic] if self.ours and self.baseline else None

    def to_dict(self) -> dict[str, Any]:
        speedups = {statistic: self.compute_speedup(statistic) for statistic in ("mean", "p50", "p95")}
        return asdict(self) | {"speedup": speedups}

    def __str__(self) -> str:
        speedups = filter(None, map(self.compute_speedup, ("p50", "p95")))
        cells = [
            self.measure,
            self.size,
            _format_timing(self.ours) if self.baseline_name else "",
            self.baseline_name,
            _format_timing(self.baseline) if self.baseline_name else "",
            " / ".join(dict.fromkeys(f"{speedup:.2f}x" for speedup in speedups)),
            f"{self.peak_mb:.0f}" if self.peak_mb else "",
            self.note,
        ]
        return f"| {' | '.join(cells)} |"


def _format_timing(timing: Timing | None) -> str:
    if timing is None:
        return "not measured"
    if timing["p50"] == timing["p99"]:  # a single sample
        return f"{timing['p50']:,.0f}"
    return "{p50:.1f} / {p95:.1f} / {p99:.1f}".format(**timing)


def summarize_durations(durations_ms: Sequence[float]) -> Timing:
    """Return the mean and the percentiles of `durations_ms`."""
    percentiles = {f"p{percent}": float(np.percentile(durations_ms, percent)) for percent in (50, 95, 99)}
    return {"mean": float(np.mean(durations_ms))} | percentiles


def time_interleaved(
    jobs: Sequence[Callable[[Any], object]], inputs: Iterable[Any], clock: Callable[[], float] = time.perf_counter
) -> list[Timing]:
    """Time `jobs` alternately on each input, so that a change of system load affects them all equally.

    Args:
        jobs: Functions of one input.
        inputs: The first is a warm-up, and is not counted.
        clock: Returns seconds.

    Returns:
        One timing per job.
    """
    durations_ms: list[list[float]] = [[] for _ in jobs]
    for job_input in inputs:
        for job, job_durations_ms in zip(jobs, durations_ms, strict=True):
            start_s = clock()
            job(job_input)
            job_durations_ms.append(1000 * (clock() - start_s))
    return [summarize_durations(job_durations_ms[1:]) for job_durations_ms in durations_ms]


def resize_and_pad(rgb: Rgb, size: Size) -> Rgb:
    """Return `rgb` scaled to fit `size` (height, width) at its own aspect ratio, and padded by edge replication."""
    scale = min(size[0] / rgb.shape[0], size[1] / rgb.shape[1])
    scaled = cv2.resize(rgb, None, fx=scale, fy=scale)
    bottom = size[0] - scaled.shape[0]
    left = (size[1] - scaled.shape[1]) // 2
    right = size[1] - scaled.shape[1] - left
    return cv2.copyMakeBorder(scaled, 0, bottom, left, right, cv2.BORDER_REPLICATE)


def get_resident_mb() -> float:
    """Return this process's resident memory in MB."""
    return float(psutil.Process().memory_info().rss / 1e6)


def describe_hardware() -> str:
    """Return one line with the CPU, the core count, the GPU and torch's version."""
    import torch

    cpu_info = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    cpu_name = next((line.partition(": ")[2] for line in cpu_info if line.startswith("model name")), platform.machine())
    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{cpu_name}, {count_cores()} cores, {gpu_name}, torch {torch.__version__}"
