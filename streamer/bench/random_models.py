"""The real architectures with random weights, for timing on a host that lacks the trained weights."""

from typing import Any

import numpy as np
import torch

from streamer.arrays import Rgb
from streamer.estimators.base import Estimator, Network, Outputs, Tracker
from streamer.estimators.wholebody.checkpoints import random_regressor
from streamer.estimators.wholebody.network import create_inference_function
from streamer.geometry import Box, Crop
from streamer.pose import LIMBS, Pose
from streamer.runtime.tensors import upload


def build_random_vae() -> Any:
    """Return diffusers' module for the paper's VAE, with seeded random weights."""
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

    torch.manual_seed(0)
    blocks: dict[str, Any] = {
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
    }
    return AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2)


class RandomSmplerX(Estimator):
    """Always detects a person at the frame's center, and reports its first twelve rotations as joints."""

    name = family = "smpler-x-s"
    joint_names = LIMBS
    size = 256, 192
    repeat_edge = False

    def __init__(self, device: str) -> None:
        self.device = device
        self.checksums = {}
        self._regressor = random_regressor(self.name).to(device)
        self._infer = create_inference_function(self._regressor, device)

    def __call__(self, crops: torch.Tensor, /) -> Outputs:
        return Outputs(self._regressor(crops).rotations[:, : len(LIMBS)])

    def network(self) -> Network:
        return self

    def tracker(self, *, body_only: bool = False) -> Tracker:
        return lambda rgb, _: self.estimate_at_center(rgb)

    def estimate_at_center(self, rgb: Rgb) -> Pose:
        return self.estimate(rgb, self.locate(rgb, Box(0, 0, 0, 0)))

    def locate(self, rgb: Rgb, box: Box) -> Crop:
        height, width = rgb.shape[:2]
        return Crop(width / 2, height / 2, 0.75 * height, height)

    @torch.no_grad()
    def estimate(self, rgb: Rgb, crop: Crop) -> Pose:
        pixels = upload(crop.cut(rgb, self.size, repeat_edge=False), self.device)
        rotations, *_ = self._infer(pixels.permute(2, 0, 1)[None] / 255)
        box = Box(crop.x - crop.width / 3, 0, crop.x + crop.width / 3, crop.height).clip_to_frame(
            (rgb.shape[0], rgb.shape[1])
        )
        return Pose(LIMBS, rotations[0, : len(LIMBS)].cpu().numpy(), np.ones(len(LIMBS), bool), box, crop)
