"""Runs every benchmark of `posedrift bench`."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import cv2
import torch

from streamer.arrays import Rgb
from streamer.bench import commands, direct_port, gpu, networks, operations, streaming
from streamer.bench.measurement import FRAME_SIZES, Measurement, Timing, resize_and_pad, time_interleaved
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator
from streamer.runtime.devices import count_network_threads, resolve_device
from streamer.sources.registry import open_source

FRAME_COUNT = 40
DIRECT_PORT_CPU_FRAME_COUNT = 3  # each takes seconds on a CPU


def run_benchmarks(
    source: str,
    sizes: list[str],
    seconds: float,
    groups: Collection[str],
    stock_python: Path | None,
) -> Iterator[Measurement]:
    """Yield the rows of `groups`, each as soon as it is measured.

    Args:
        source: A source specification, with a person in its first frame.
        sizes: Keys of `FRAME_SIZES`.
        seconds: The duration of each live run.
        groups: Members of `ROW_GROUPS`.
        stock_python: An interpreter that has `mediapipe`, for the estimate's baseline.
    """
    originals = [frame.rgb for frame in islice(open_source(source, max_side=1920, fps=30).frames(), FRAME_COUNT)]
    estimator = load_estimator("mediapipe", "cpu")
    device = resolve_device("auto")
    if not estimator.tracker(body_only=True)(originals[0], 0.0):
        raise UserError("The benchmark needs a person in the source's first frame. Give another source.")
    if "verdict" in groups:
        yield commands.measure_verdict(source)
    if "sweep" in groups:
        yield commands.measure_sweep(source)
    port = _time_direct_port(load_estimator("mediapipe", device), originals, device) if "live" in groups else {}
    torch.set_num_threads(count_network_threads())
    cv2.setNumThreads(1)
    for size in sizes:
        frames = [resize_and_pad(rgb, FRAME_SIZES[size]) for rgb in originals]
        if "networks" in groups and size == sizes[0]:  # a network's input size is fixed
            yield networks.measure_estimate(estimator, frames, size, stock_python)
            yield from networks.measure_gradient_steps(estimator, frames, size)
        if "relay" in groups:
            yield from streaming.measure_relay(size, round(30 * seconds / 2))
        if "live" in groups:
            yield from streaming.measure_live_runs(frames, size, seconds, device, port)
    if "gpu" in groups:
        yield operations.measure_longest_path(resize_and_pad(originals[0], FRAME_SIZES["720p"]))
        yield from gpu.run_gpu_benchmarks(device) if device == "cuda" else gpu.list_unmeasured_rows()


def _time_direct_port(estimator: Estimator, frames: list[Rgb], device: str) -> Timing:
    """Time the baseline on all cores. Its crop has a fixed size, so one timing applies to every frame size."""
    network = estimator.network()
    pose = estimator.tracker(body_only=True)(frames[0], 0.0)
    assert network and pose
    vae = direct_port.load_diffusers_vae().to(device)
    shape = AttackSettings().vae_shape
    frame_count = DIRECT_PORT_CPU_FRAME_COUNT if device == "cpu" else FRAME_COUNT
    (timing,) = time_interleaved(
        [lambda rgb: direct_port.perturb(rgb, pose.box, vae, network, shape, device)], frames[:frame_count]
    )
    return timing
