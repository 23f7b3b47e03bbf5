"""Adversarial Content Attack: signed steps with momentum on a fully inverted latent."""

import math
from typing import TYPE_CHECKING

from streamer.attacks.diffusion.latent_attack import LatentAttack, Reward

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.diffusion.model import Inversion

STEP_SIZE = 0.04  # per latent value
MAX_LATENT_CHANGE = 0.1
FIDELITY_WEIGHT = 0.1  # of the change's L2 norm, scaled to an image of REFERENCE_VALUE_COUNT values
REFERENCE_VALUE_COUNT = 3 * 224**2


class Aca(LatentAttack):
    image_scale = 1.0
    schedule_length = 50
    inversion_depth = 50
    guidance_scale = 7.5
    learning_rate = 0.01

    def optimize_latent(
        self, inversion: Inversion, latent: Tensor, image: Tensor, reward: Reward, step_count: int
    ) -> Tensor:
        import torch

        momentum = torch.zeros_like(latent)
        bounds = inversion.start - MAX_LATENT_CHANGE, inversion.start + MAX_LATENT_CHANGE
        for _ in range(step_count):
            with torch.no_grad():
                denoised = inversion.denoise(latent)
            # The denoised latent's gradient stands in for the noisy one's, so the U-Net is never differentiated.
            decoded = inversion.model.decode(denoised.requires_grad_())
            distortion = (decoded - image).norm() * math.sqrt(REFERENCE_VALUE_COUNT / image.numel())
            (gradient,) = torch.autograd.grad(reward(decoded) - FIDELITY_WEIGHT * distortion, denoised)
            momentum += (gradient / gradient.abs().sum()).nan_to_num()
            latent = (latent + STEP_SIZE * momentum.sign()).clamp(*bounds)
        return latent
