"""The GPU benchmark: `python -m streamer.bench.gpu`. It needs no network access, WebRTC or monitor.

With `--rehearse` the same code runs on the CPU, with a small VAE image and two repetitions.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import cv2
import numpy as np
import torch

from streamer.arrays import Rgb
from streamer.attacks.attacker import Attacker
from streamer.attacks.autoencoder import Autoencoder
from streamer.attacks.vae import Vae, select_vae_dtype
from streamer.attacks.vae_files import find_vae
from streamer.bench import direct_port
from streamer.bench.agreement import compare_frame_with_cpu, compute_cosine, has_mediapipe_weights
from streamer.bench.measurement import (
    FRAME_SIZES,
    TABLE_HEADER,
    Measurement,
    describe_hardware,
    resize_and_pad,
    summarize_durations,
    time_interleaved,
)
from streamer.bench.operations import measure_longest_path
from streamer.bench.random_models import RandomSmplerX, build_random_vae
from streamer.config.settings import AttackSettings
from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator
from streamer.estimators.wholebody.checkpoints import random_regressor
from streamer.estimators.wholebody.network import create_inference_function
from streamer.sources.demo import DemoSource

# Each row's measure, size and baseline.
FRAME_ROW = "GPU: a whole frame, with the VAE and 3 queries", "720p", "direct port"
FRAME_WITHOUT_TRACKER_ROW = "GPU: the same, less the tracker", "720p", "direct port"
REGRESSOR_ROWS = {name: (f"GPU: {name}, batch 1", "", "eager float32") for name in ("smpler-x-s", "smpler-x-h")}
DEMO_FRAME_COUNT = 30
MIN_VAE_COSINE = 0.98
ATTENTION_NAMES_IN_FILE = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}  # by diffusers'


def list_unmeasured_rows() -> list[Measurement]:
    """Return the rows of `run_gpu_benchmarks` without timings, for a host that has no GPU."""
    rows = FRAME_ROW, FRAME_WITHOUT_TRACKER_ROW, *REGRESSOR_ROWS.values()
    return [Measurement(*row, note="no GPU") for row in rows]


def run_gpu_benchmarks(device: str, repeat_count: int = 200) -> Iterator[Measurement]:
    """Yield each row, timed `repeat_count` times. On a CPU the large regressor is omitted."""
    yield from measure_frame(device, repeat_count)
    for name in list(REGRESSOR_ROWS)[: None if device == "cuda" else 1]:
        yield _measure_regressor(name, device, repeat_count)


def compare_vae_with_cpu(device: str) -> float:
    """Return the cosine between the VAE's residual on `device` and on the CPU, for the demo's first frame."""
    settings = _create_settings(device)
    module = _load_vae_module()
    image = cv2.resize(next(iter(DemoSource().frames())).rgb, settings.vae_shape[::-1])
    return compute_cosine(*(_convert_vae(module, settings, name).compute_residual(image) for name in (device, "cpu")))


def measure_frame(device: str, repeat_count: int) -> Iterator[Measurement]:
    """Time a frame from host memory to host memory: with the tracker, which the baseline lacks, and without it."""
    settings = _create_settings(device)
    estimator, frames = load_workload(device)
    module = _load_vae_module()
    vae = _convert_vae(module, settings, device)
    attacker = Attacker(settings, estimator, device=device, vae=vae, live=device == "cuda")
    network = estimator.network()
    pose = estimator.tracker()(frames[0], 0.0)
    assert network and pose
    module = module.to(device)
    residual_counts = []
    attack_durations_ms = []

    def run_direct_port(index: int) -> None:
        direct_port.perturb(frames[index % len(frames)], pose.box, module, network, settings.vae_shape, device)

    def run_attack(index: int) -> None:
        observation = attacker.observe_frame(frames[index % len(frames)], index / 30)
        assert observation
        start_s = time.perf_counter()
        residual_counts.append(attacker.perturb_observation(observation).stats.vae_seeds)
        attack_durations_ms.append(1000 * (time.perf_counter() - start_s))

    # Not interleaved, because the VAE's stream would then run during the baseline's time.
    (baseline,) = time_interleaved([run_direct_port], range(repeat_count))
    (frame_timing,) = time_interleaved([run_attack], range(repeat_count))
    weights = "random weights" if isinstance(estimator, RandomSmplerX) else "MediaPipe's real weights, all parts"
    note = (
        f"{weights}; a new VAE residual on {sum(residual_counts)} of {repeat_count} frames; "
        "the target is a p95 under 8 ms, and 4x"
    )
    yield Measurement(*FRAME_ROW, frame_timing, baseline, _get_peak_mb(device), note)
    yield Measurement(
        *FRAME_WITHOUT_TRACKER_ROW, summarize_durations(attack_durations_ms[1:]), baseline, _get_peak_mb(device)
    )


def load_workload(device: str) -> tuple[Estimator, list[Rgb]]:
    """Return MediaPipe and a loop of 720p demo frames or, without its weights, a random regressor and noise."""
    if not has_mediapipe_weights():
        return RandomSmplerX(device), [np.random.default_rng(0).integers(0, 256, (*FRAME_SIZES["720p"], 3), np.uint8)]
    frames = [
        resize_and_pad(frame.rgb, FRAME_SIZES["720p"]) for frame in islice(DemoSource().frames(), DEMO_FRAME_COUNT)
    ]
    return load_estimator("mediapipe", device), frames + frames[::-1]


def _create_settings(device: str) -> AttackSettings:
    return AttackSettings(reseed_every=1, vae_size="256x192" if device == "cuda" else "32x32")


def _load_vae_module() -> Any:
    """Return diffusers' VAE, with random weights if the trained ones are absent. Its running time is the same."""
    return direct_port.load_diffusers_vae() if find_vae() else build_random_vae().eval().requires_grad_(False)


def _convert_vae(module: Any, settings: AttackSettings, device: str) -> Vae:
    weights = module.state_dict()
    for diffusers_name, file_name in ATTENTION_NAMES_IN_FILE.items():
        weights = {name.replace(diffusers_name, file_name): value for name, value in weights.items()}
    return Vae(settings, device, Autoencoder(weights, device, select_vae_dtype(device)))


@torch.no_grad()
def _measure_regressor(name: str, device: str, repeat_count: int) -> Measurement:
    regressor = random_regressor(name).to(device)
    crops = torch.rand(1, 3, 256, 192, device=device)
    jobs = [
        lambda _, run=run: next(iter(run(crops))).cpu()
        for run in (create_inference_function(regressor, device), regressor)
    ]
    captured, eager = time_interleaved(jobs, range(repeat_count))
    return Measurement(*REGRESSOR_ROWS[name], captured, eager, _get_peak_mb(device), "random weights")


def _get_peak_mb(device: str) -> float | None:
    return torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    device = "cpu" if parser.parse_args().rehearse else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU here. --rehearse runs the benchmark on the CPU.")
    print(
        describe_hardware()
        + ("" if device == "cuda" else ". A rehearsal on the CPU: its times say nothing about a GPU.")
    )
    vae_cosine = compare_vae_with_cpu(device)
    print(f"VAE residual: cosine to the CPU's {vae_cosine:.5f} (minimum {MIN_VAE_COSINE})")
    is_acceptable = vae_cosine >= MIN_VAE_COSINE
    rows = []
    if has_mediapipe_weights():
        agreement = compare_frame_with_cpu(device)
        print(f"One frame: {agreement}")
        is_acceptable &= agreement.is_acceptable
        rows.append(measure_longest_path(load_workload("cpu")[1][0]))
    print(TABLE_HEADER, *rows, sep="\n")
    for row in run_gpu_benchmarks(device, 200 if device == "cuda" else 2):
        print(row, flush=True)
    if not is_acceptable:
        sys.exit("The GPU's results differ from the CPU's by more than the limits printed above.")


if __name__ == "__main__":
    main()
