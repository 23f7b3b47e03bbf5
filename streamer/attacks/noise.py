"""Gaussian noise that uses the whole budget. The floor stream needs it on every frame, so it is fast and torch-free."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.attacks.budget import MAX_CHANGE, Budget, compute_rms_levels
from streamer.attacks.executor import AttackExecutor, AttackSetup
from streamer.attacks.frames import Observation
from streamer.attacks.keyframes import Perturbation
from streamer.geometry import Box
from streamer.metrics.visibility import compute_squared_error

TABLE_SIZE = 1 << 22  # precomputed noise values
TARGET_BUDGET_FRACTION = 0.985
MAX_ATTEMPT_COUNT = 3


def add_noise(rgb: Rgb, box: Box, psnr_db: float, random: np.random.Generator) -> Rgb:
    """Return `rgb` (H, W, 3) with Gaussian noise over `box`, at `psnr_db`.

    The noise is stationary, so no window comes near its limit.
    """
    source = rgb[box.slices]
    limit = source.size * compute_rms_levels(psnr_db) ** 2
    offset = random.integers(TABLE_SIZE)
    boost = 0  # tenths of a dB, to compensate for clipping at black and white
    for _ in range(MAX_ATTEMPT_COUNT):
        table = _build_noise_table(psnr_db - boost / 10)[offset:]
        noise = table[: source.size] if source.size <= TABLE_SIZE else np.resize(table[:TABLE_SIZE], source.size)
        noisy = cv2.add(source, noise.reshape(source.shape), dtype=cv2.CV_8U)
        energy = compute_squared_error(noisy, source)
        if not energy or energy > limit:
            break
        deficit = round(100 * math.log10(TARGET_BUDGET_FRACTION * limit / energy))
        if deficit < 2:
            break
        boost += min(deficit, 30)
    if energy > limit:
        is_over = np.square(noisy.astype(np.int32) - source).cumsum().reshape(source.shape) > limit
        noisy[is_over] = source[is_over]
    perturbed = rgb.copy()
    perturbed[box.slices] = noisy
    return perturbed


@lru_cache(maxsize=8)
def _build_noise_table(psnr_db: float) -> Array:
    """Return TABLE_SIZE integer levels, repeated once, whose mean square matches `psnr_db`."""
    values = np.random.default_rng(0).standard_normal(TABLE_SIZE, np.float32)
    sample = values[: TABLE_SIZE // 16]
    target = TARGET_BUDGET_FRACTION * compute_rms_levels(psnr_db) ** 2
    low, high = 0.0, 100.0
    for _ in range(24):
        gain = (low + high) / 2
        low, high = (gain, high) if np.square(_quantize(gain * sample)).mean() <= target else (low, gain)
    return np.tile(_quantize(low * values).astype(np.int8), 2)


def _quantize(values: Array) -> Array:
    return np.rint(values).clip(-MAX_CHANGE, MAX_CHANGE)


class NoisePerturbation(NamedTuple):
    """A `Perturbation` that draws fresh noise for each frame."""

    random: np.random.Generator

    def render(self, rgb: Rgb, box: Box, psnr_db: float, neighbour: Perturbation | None, fraction: float) -> Rgb:
        return add_noise(rgb, box, psnr_db, self.random)


class NoiseExecutor(AttackExecutor):
    """Runs `--attack noise`."""

    def __init__(self, setup: AttackSetup) -> None:
        super().__init__(setup.parts)
        self._psnr_db = setup.config.psnr
        self._random = np.random.default_rng(setup.config.seed)

    def perturb_frame(self, observation: Observation, budget: Budget) -> tuple[Rgb, None]:
        return add_noise(observation.rgb, observation.box, self._psnr_db, self._random), None

    def compute_perturbation(self, observation: Observation, budget: Budget) -> Perturbation:
        return NoisePerturbation(*self._random.spawn(1))
