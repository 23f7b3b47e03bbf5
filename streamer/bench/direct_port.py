"""The baseline: a direct implementation of the paper's algorithm, with diffusers and eager float32 torch."""

from typing import Any

import cv2
import torch

from streamer.arrays import Array, Rgb
from streamer.attacks.vae_files import fetch_vae
from streamer.estimators.base import Network
from streamer.geometry import Box

ETA = 0.05  # the standard deviation of the latent noise
PENALTY = 0.5  # on the perturbation's squared norm
STEP_COUNT = 3


def load_diffusers_vae() -> Any:
    """Return the paper's VAE as diffusers' own module."""
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

    return AutoencoderKL.from_pretrained(fetch_vae(), low_cpu_mem_usage=False)


def perturb(rgb: Rgb, box: Box, vae: Any, network: Network, size: tuple[int, int], device: str) -> Array:
    """Return the perturbed crop of `box` as (3, height, width) of `size`, nominally from 0 to 1.

    It does no tracking, budget projection or relaying, which biases each comparison in its favor.
    """
    image = torch.from_numpy(cv2.resize(rgb[box.slices], size[::-1])).to(device).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        latent = vae.encode(2 * image - 1).latent_dist.sample()
        perturbation = (vae.decode(latent + ETA * torch.randn_like(latent)).sample + 1) / 2 - image
        clean_joints = _predict_joints(network, image)
    for _ in range(STEP_COUNT):
        joints = _predict_joints(network, image + perturbation.requires_grad_())
        perturbation = (
            (1 - PENALTY) * perturbation + torch.autograd.grad((joints - clean_joints).square().sum(), perturbation)[0]
        ).detach()
    result: Array = (image + perturbation)[0].cpu().numpy()
    return result


def _predict_joints(network: Network, image: torch.Tensor) -> torch.Tensor:
    joints = network(torch.nn.functional.interpolate(image, network.size)).joints
    assert joints is not None
    return joints
