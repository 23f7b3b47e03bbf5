"""Runs the demo live for half an hour, with a slow estimator and a monitor tab, and looks for a trend.

Needs the `dev` extra and Chromium. Exits with status 1 if memory or a p95 latency grows by more than a tenth.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from scipy.stats import theilslopes

STAGES = ("perturb", "relay", "estimate", "total")
MAX_GROWTH = 0.1
WARM_UP_MINUTES = 1  # left out, since they contain the VAE's peak memory


def measure_memory_mb(process: psutil.Process) -> float:
    return sum(member.memory_info().rss for member in (process, *process.children(recursive=True))) / 1e6


def has_grown(minutes: list[float]) -> bool:
    """Test the Theil-Sen slope, which is robust to noisy minutes. Its confidence interval must be above zero."""
    trend = theilslopes(minutes)
    return trend.low_slope > 0 and trend.slope * (len(minutes) - 1) > MAX_GROWTH * np.median(minutes)


def run_soak_test(minutes: int, out: Path) -> list[dict[str, float]]:
    """Return each minute's peak memory and p95 latencies."""
    options = ["--estimator", "mediapipe-heavy", "--seconds", str(60 * minutes), "--out", out]
    command = [sys.executable, Path(__file__).parents[1] / "run_stream.py", *options]
    peaks = [0.0] * minutes
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as run, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"])
        browser.new_page().goto(run.stdout.readline().split()[1])
        started = time.monotonic()
        while run.poll() is None:
            minute = min(int((time.monotonic() - started) / 60), minutes - 1)
            with suppress(psutil.Error):
                peaks[minute] = max(peaks[minute], measure_memory_mb(run))
            time.sleep(2)
    if run.returncode:
        sys.exit(f"The run ended with status {run.returncode}.")
    latencies = [{stage: [] for stage in STAGES} for _ in peaks]
    for record in map(json.loads, (out / "frames.jsonl").read_text().splitlines()):
        for stage in record["latency_ms"].keys() & STAGES:
            latencies[int(record["time_s"] / 60)][stage].append(record["latency_ms"][stage])
    return [
        {"memory_mb": peak} | {stage: float(np.percentile(values, 95)) for stage, values in stages.items()}
        for peak, stages in zip(peaks, latencies, strict=True)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    with tempfile.TemporaryDirectory() as directory:
        metrics = run_soak_test(max(parser.parse_args().minutes, 6), Path(directory) / "run")
    for number, minute in enumerate(metrics, 1):
        print(f"minute {number}:", ", ".join(f"{name} {value:.0f}" for name, value in minute.items()))
    grown = [name for name in metrics[0] if has_grown([minute[name] for minute in metrics[WARM_UP_MINUTES:]])]
    sys.exit(f"Grew by more than a tenth over the run: {', '.join(grown)}" if grown else 0)
