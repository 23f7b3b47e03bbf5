"""The initial values of the `stream` attack's perturbations."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from streamer.arrays import Array
from streamer.attacks import image_ops
from streamer.attacks.context import AttackContext
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid, compute_crop_matrices, create_crop_over_box
from streamer.attacks.stream.attack import StreamConfig
from streamer.attacks.stream.universal import UniversalPerturbations
from streamer.geometry import Crop
from streamer.runtime.cuda import use_own_stream
from streamer.runtime.devices import count_cores

MIN_REALTIME_CPU_INTERVAL_S = 30  # between the residuals that scene cuts request, since each costs seconds


class PerturbationInitializer:
    """Computes the VAE's residual over the person box, from which each network's perturbation is initialized.

    In a live run the VAE has its own thread, and on a GPU its own stream, so that no frame waits for it.

    Attributes:
        residual_count: The number of residuals computed so far.
    """

    def __init__(self, context: AttackContext[StreamConfig]) -> None:
        device = context.threat_model.device
        reseed_every = context.config.reseed_every
        self._context = context
        self._period = int(device == "cuda") if reseed_every is None else reseed_every
        self._thread = ThreadPoolExecutor(1, "VAE", _lower_thread_priority, (device,)) if context.is_live else None
        self._is_realtime_cpu = context.is_live and device == "cpu"
        self._pending: tuple[Future[Array], Crop] | None = None
        self._latest: tuple[Array, Crop] | None = None
        self._frames_since_request = 0
        self._requested_at_s = -math.inf
        self._universal = UniversalPerturbations()
        self.residual_count = 0

    def advance_frame(self, observation: Observation) -> None:
        """Collect a finished residual, and request the next one if it is due."""
        self._frames_since_request += 1
        if observation.is_restart:
            self._latest = None
        self._collect_residual()
        elapsed_s = observation.time_s - self._requested_at_s
        is_throttled = self._is_realtime_cpu and 0 <= elapsed_s < MIN_REALTIME_CPU_INTERVAL_S
        is_due = (observation.is_restart and not is_throttled) or 0 < self._period <= self._frames_since_request
        if is_due and self._context.config.start == "vae" and not self._pending:
            self._request_residual(observation)
            self._collect_residual()

    def observe_values(self, grid: Grid, values: torch.Tensor) -> None:
        """In realtime CPU mode, learn from the refined `values` (N, 3, h, w) of a hand or face network."""
        if self._is_realtime_cpu and "body" not in grid.parts:
            self._universal.update_averages(grid, values.numpy())

    def sample_values(self, grid: Grid, is_new: Array) -> Array:
        """Return initial values (N, 3, h, w) for `grid`, at any scale. `is_new` (N,) marks its new crops."""
        values = self._sample_residual(grid)
        self._universal.replace_new_crops(grid, is_new, values)
        return values

    def _sample_residual(self, grid: Grid) -> Array:
        """Noise stands in until there is a residual. A little remains, so that the values are never all zero."""
        shape = len(grid.crops), 3, *grid.size
        # A GPU has a new residual on every frame, where noise for each cell would take the host milliseconds.
        is_per_cell = self._latest is None or self._context.threat_model.device == "cpu"
        noise = self._context.random.standard_normal(shape if is_per_cell else (*shape[:3], 1), np.float32)
        if self._latest is None:
            return noise
        residual, crop = self._latest
        frame_to_residual = np.linalg.inv(compute_crop_matrices([crop], residual.shape[1:]))
        matrices = torch.from_numpy((frame_to_residual @ compute_crop_matrices(grid.crops, grid.size))[:, :2])
        residuals = torch.from_numpy(residual).expand(len(noise), -1, -1, -1)
        values: Array = image_ops.warp_affine(residuals, matrices, grid.size).numpy() + 1e-3 * noise
        return values

    def _request_residual(self, observation: Observation) -> None:
        vae = self._context.vae
        person = vae.crop_person(observation)
        if self._thread:
            future = self._thread.submit(vae.compute_residual, person)
        else:
            future = Future()
            with _double_torch_threads():
                future.set_result(vae.compute_residual(person))
        self._pending = future, create_crop_over_box(observation.box, self._context.config.vae_shape)
        self._frames_since_request = 0
        self._requested_at_s = observation.time_s

    def _collect_residual(self) -> None:
        if self._pending and self._pending[0].done():
            future, crop = self._pending
            self._pending = None
            self._latest = future.result(), crop
            self.residual_count += 1
            self._context.threat_model.counter.stats.vae_seeds += 1


def _lower_thread_priority(device: str) -> None:
    """Use only the time that nothing else wants. Only Linux gives a thread its own scheduling policy."""
    use_own_stream(device)
    if device == "cpu" and sys.platform == "linux":
        os.sched_setscheduler(threading.get_native_id(), os.SCHED_IDLE, os.sched_param(0))


@contextmanager
def _double_torch_threads() -> Iterator[None]:
    """Use the receiver's cores too, which are idle while a lockstep frame waits for the VAE."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(min(2 * thread_count, count_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
