"""Augments training samples: random framing, expressions, lighting and camera degradation."""

from collections.abc import Sequence

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.audit.expressions import MESH_SIZES, randomise_expression, randomise_finger_pose
from streamer.estimators.base import Network
from streamer.hardening.dataset import TrainingSample

JITTER_STD = np.array([0.03, 0.03, 0.07, 0.08])  # see `Crop.jitter`
MISS_PROBABILITY = 0.04  # of a crop that misses the part, so that the network still detects its absence
WARP_PROBABILITY = 0.5
MAX_PAIR_DISTANCE = 15  # in samples
MIN_RESOLUTION_SCALE = 0.35  # of the network's input size: the part's resolution in a distant camera


def sample_augmented_pair(samples: Sequence[TrainingSample], network: Network, rng: np.random.Generator) -> list[Rgb]:
    """Draw two crops with the same framing and lighting, between which the person may move, really or by a warp.

    Args:
        samples: The samples of one clip, in order.
        network: Gives the input size and edge mode.
        rng: The source of all random choices.

    Returns:
        Two uint8 images (*network.size, 3).
    """
    index = int(rng.integers(len(samples)))
    second_index = min(index + int(rng.integers(MAX_PAIR_DISTANCE)) * (rng.random() < 0.5), len(samples) - 1)
    camera_seed = rng.integers(2**32)
    return [
        _augment_sample(samples[sample_index], network, np.random.default_rng(camera_seed), rng)
        for sample_index in (index, second_index)
    ]


def _augment_sample(
    sample: TrainingSample, network: Network, camera_rng: np.random.Generator, warp_rng: np.random.Generator
) -> Rgb:
    is_miss = camera_rng.random() < MISS_PROBABILITY
    crop = sample.crop.jitter(camera_rng.normal(size=4) * JITTER_STD * (12 if is_miss else 1))
    crop = crop._replace(width=crop.width * np.exp(0.05 * camera_rng.normal()) * camera_rng.choice([-1, 1]))
    rgb = crop.cut(sample.rgb, network.size, repeat_edge=network.repeat_edge)
    if sample.landmarks is not None and not is_miss and warp_rng.random() < WARP_PROBABILITY:
        inverse = cv2.invertAffineTransform(crop.compute_affine_matrix(network.size))
        rgb = apply_synthetic_warp(rgb, sample.landmarks @ inverse[:, :2].T + inverse[:, 2], warp_rng)
    return _degrade_image(rgb, min(crop.height / network.size[0], 1), camera_rng)


def apply_synthetic_warp(rgb: Rgb, landmarks: Array, rng: np.random.Generator) -> Rgb:
    """Return `rgb` with a random expression or finger pose, if `landmarks` (N, 2) are a face mesh or a hand."""
    if len(landmarks) in MESH_SIZES:
        return randomise_expression(rgb, landmarks, rng)
    return randomise_finger_pose(rgb, landmarks, rng) if len(landmarks) == 21 else rgb


def _degrade_image(rgb: Rgb, source_scale: float, rng: np.random.Generator) -> Rgb:
    """Relight, downscale, add noise and compress. `source_scale` is the true resolution relative to `rgb`."""
    height, width = rgb.shape[:2]
    scale = rng.uniform(MIN_RESOLUTION_SCALE, 1.1)
    if scale < source_scale:
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    illumination = cv2.resize(rng.normal(1, 0.12, (3, 3)).astype(np.float32), rgb.shape[1::-1])[..., None]
    colour_matrix = np.eye(3) + rng.uniform(-0.15, 0.4) * (1 / 3 - np.eye(3))
    colour_matrix *= np.exp(rng.normal(-0.1, 0.22) + rng.normal(0, 0.05, (3, 1)))
    relit: Array = cv2.transform(rgb.astype(np.float32), colour_matrix) * illumination + rng.normal(0, 8)
    relit += rng.uniform(0, 2.5) * rng.standard_normal(illumination.shape, np.float32)
    rgb = relit.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 98))])
        rgb = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return cv2.resize(rgb, (width, height))
