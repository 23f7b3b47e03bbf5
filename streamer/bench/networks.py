"""Measures the CPU time of one estimate and of one gradient step."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch

from streamer.arrays import Rgb
from streamer.bench.measurement import Measurement, get_resident_mb, summarize_durations, time_interleaved
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Outputs
from streamer.estimators.gradients import FusedNetwork, VjpResult, compute_eager_vjp


def measure_estimate(estimator: Estimator, frames: list[Rgb], size: str, stock_python: Path | None) -> Measurement:
    """Time the tracker on each frame, alternating with stock MediaPipe Holistic.

    Args:
        estimator: The estimator whose tracker is timed.
        frames: Consecutive frames of a 30 fps video.
        size: The frames' key in `FRAME_SIZES`.
        stock_python: An interpreter that has `mediapipe`, or None to omit the baseline.
    """
    track = estimator.tracker()
    stock_durations_ms: list[float] = []
    jobs = [lambda index: track(frames[index], index / 30)]
    with ExitStack() as stack:
        if stock_python:
            frames_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "frames.npy"
            np.save(frames_path, frames)
            # -I keeps the script's directory off its module search path.
            script_path = Path(__file__).with_name("stock_holistic.py")
            command: list[str | Path] = [stock_python, "-I", script_path, frames_path]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
            )
            jobs.append(partial(_time_stock_frame, stack.enter_context(process), stock_durations_ms))
        timing = time_interleaved(jobs, range(len(frames)), time.process_time)[0]
    baseline = summarize_durations(stock_durations_ms[1:]) if stock_python else None
    note = "" if stock_python else "give --stock-python for the baseline"
    name = "whole-body estimate, processor time"
    return Measurement(name, size, "stock MediaPipe Holistic", timing, baseline, get_resident_mb(), note)


def _time_stock_frame(process: subprocess.Popen[bytes], durations_ms: list[float], frame_index: int) -> None:
    assert process.stdin and process.stdout
    try:
        process.stdin.write(f"{frame_index}\n".encode())
        durations_ms.append(float(process.stdout.readline()))
    except OSError, ValueError:
        raise UserError("--stock-python cannot run MediaPipe Holistic. Install mediapipe==0.10.21 for it.") from None


def measure_gradient_steps(estimator: Estimator, frames: list[Rgb], size: str) -> Iterator[Measurement]:
    """Yield, for each visible part, the time of its network's forward and backward pass: fused against autograd."""
    track = estimator.tracker()
    *_, pose = (track(rgb, index / 30) for index, rgb in enumerate(frames[:2]))
    assert pose
    crops = {"body": pose.crop, "hands": next(filter(None, pose.hand_crops), None), "face": pose.face_crop}
    for part, network in estimator.networks().items():
        if (crop := crops[part]) and isinstance(network, FusedNetwork):
            images = (crop.cut(rgb, network.size, repeat_edge=network.repeat_edge) for rgb in frames)
            inputs = [torch.from_numpy(image).permute(2, 0, 1)[None].contiguous() / 255 for image in images]
            jobs = partial(_compute_fused_vjp, network), partial(compute_eager_vjp, network, objective=_sum_keypoints)
            fused, eager = time_interleaved(jobs, inputs, time.process_time)
            yield Measurement(f"one step, {part}, processor time", size, "eager torch", fused, eager, get_resident_mb())


def _compute_fused_vjp(network: FusedNetwork, crops: torch.Tensor) -> VjpResult:
    return network.vjp(crops, _sum_keypoints, exact=True, heatmaps=False)


def _sum_keypoints(outputs: Outputs) -> torch.Tensor:
    return next(points for points in (outputs.joints, outputs.hands, outputs.face) if points is not None).sum()
