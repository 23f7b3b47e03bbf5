"""Measures the wall time of whole commands, each in its own process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import psutil

from streamer.bench.measurement import Measurement, Timing, summarize_durations
from streamer.errors import UserError
from streamer.runtime.devices import count_cores

VERDICT_FRAME_COUNT = 100
SWEEP_FRAME_COUNT = 30
SWEEP_DEFENSES = "none", "jpeg", "median"
SWEEP_PSNRS_DB = 44, 47.15, 50
LOCKSTEP_OPTIONS = "--every-frame", "--headless", "--loop", "--fps", "30"


def measure_verdict(source: str, frame_count: int = VERDICT_FRAME_COUNT) -> Measurement:
    """Time a lockstep run with `--goal body` on all cores and, where CPU affinity can be set, on one core."""
    command = "run", source, *LOCKSTEP_OPTIONS, "--frames", frame_count, "--goal", "body"
    name = f"a body verdict with its floor, {frame_count} frames, {count_cores()} cores"
    row = Measurement(name, "", "one core", time_commands([command]))
    if hasattr(psutil.Process, "cpu_affinity") and count_cores() > 1:
        with restrict_to_one_core():
            row.baseline = time_commands([command])
    return row


def measure_sweep(source: str) -> Measurement:
    """Time one `eval` over a grid of defenses and budgets, against one `run` for each combination."""
    sweep = ["eval", source, "--first", SWEEP_FRAME_COUNT, "--fps", 30, "--attack", "stream", "--way", "received"]
    sweep += [f"--defense={defense}" for defense in SWEEP_DEFENSES]
    sweep += [f"--psnr={psnr_db}" for psnr_db in SWEEP_PSNRS_DB]
    runs = [
        ("run", source, *LOCKSTEP_OPTIONS, "--frames", SWEEP_FRAME_COUNT, "--defense", defense, "--psnr", psnr_db)
        for defense, psnr_db in product(SWEEP_DEFENSES, SWEEP_PSNRS_DB)
    ]
    name = f"3 defences by 3 budgets, {SWEEP_FRAME_COUNT} frames"
    return Measurement(name, "", "nine separate runs", time_commands([sweep]), time_commands(runs))


@contextmanager
def restrict_to_one_core() -> Iterator[None]:
    """Restrict this process to one core inside the context. Child processes inherit the restriction."""
    process = psutil.Process()
    cores = process.cpu_affinity() or []
    process.cpu_affinity(cores[:1])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


def time_commands(commands: Sequence[Sequence[object]]) -> Timing:
    """Run `posedrift` with each argument list in sequence, and return the total wall time as a single sample.

    Raises:
        UserError: If a command fails.
    """
    package_parent = str(Path(__file__).parents[2])
    script = f"import sys; sys.path.insert(0, {package_parent!r}); from streamer.cli.main import main; main()"
    start_s = time.perf_counter()
    for arguments in commands:
        with tempfile.TemporaryDirectory() as output_directory:
            command = [sys.executable, "-c", script, *map(str, arguments), "--out", output_directory]
            process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise UserError(f"`posedrift {arguments[0]}` failed in the benchmark: {process.stderr.strip()[-300:]}")
    return summarize_durations([1000 * (time.perf_counter() - start_s)])
