"""DiffAttack: AdamW on a lightly noised latent, through the denoising steps and their attention maps."""

from typing import TYPE_CHECKING

from streamer.attacks.diffusion.latent_attack import LatentAttack, Reward

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.diffusion.model import Inversion

LATENT_LEARNING_RATE = 0.01
POSE_WEIGHT = 10
WORD_WEIGHT = 10_000
STRUCTURE_WEIGHT = 100


class DiffAttack(LatentAttack):
    image_scale = 224 / 512
    schedule_length = 20
    inversion_depth = 5
    guidance_scale = 2.5
    learning_rate = 0.1

    def optimize_latent(
        self, inversion: Inversion, latent: Tensor, image: Tensor, reward: Reward, step_count: int
    ) -> Tensor:
        import torch

        from streamer.attacks.diffusion.attention import record_attention

        with torch.no_grad(), record_attention(inversion.model) as clean_maps:
            inversion.denoise(inversion.start)
        optimizer = torch.optim.AdamW([latent.requires_grad_()], LATENT_LEARNING_RATE)
        for _ in range(step_count):
            with record_attention(inversion.model) as maps:
                decoded = inversion.model.decode(inversion.denoise(latent))
            # Uniform attention to the word hides the person from the model; clean self-attention keeps the layout.
            word_loss = maps.average_word_maps().var()
            structure_loss = sum(map(torch.nn.functional.mse_loss, maps.structure, clean_maps.structure, strict=True))
            loss = WORD_WEIGHT * word_loss + STRUCTURE_WEIGHT * structure_loss - POSE_WEIGHT * reward(decoded)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return latent.detach()
