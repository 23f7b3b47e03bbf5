"""A Stable Diffusion model, and the DDIM inversion that both diffusion attacks start from."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from streamer.errors import UserError

PROMPT = "person"  # one token, the first after the start token
SCHEDULER_KEYS = ("num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "steps_offset", "prediction_type")
MAX_FIT_STEP_COUNT = 10  # of each denoising step's empty-prompt embedding
FIT_TOLERANCE = 1e-5  # a mean squared latent error that ends the fit early


class Diffusion:
    """Images are (1, 3, H, W), RGB from 0 to 1. Only weights in safetensors files are read, and no code of theirs."""

    def __init__(self, name: str, device: str) -> None:
        import diffusers

        try:
            from transformers import CLIPTextModel, CLIPTokenizer, logging
        except ImportError:
            raise UserError("aca and diffattack need `transformers`. Install posedrift[diffusion].") from None

        logging.disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]

        def load_component(component_type: Any, subfolder: str, **options: Any) -> Any:
            return component_type.from_pretrained(name, subfolder=subfolder, **options)

        try:
            self.unet, self.vae = (
                load_component(component_type, subfolder, use_safetensors=True, low_cpu_mem_usage=False)
                .to(device)
                .requires_grad_(False)
                for component_type, subfolder in (
                    (diffusers.UNet2DConditionModel, "unet"),
                    (diffusers.AutoencoderKL, "vae"),
                )
            )
            schedule = load_component(diffusers.DDIMScheduler, "scheduler").config
            tokens = load_component(CLIPTokenizer, "tokenizer")(["", PROMPT], padding="max_length", return_tensors="pt")
            with torch.no_grad():
                embeddings = load_component(CLIPTextModel, "text_encoder", use_safetensors=True)(tokens.input_ids)[0]
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(
                f"Cannot load the diffusion model {name}: {str(error).splitlines()[0]} Name a directory or hub "
                "repository that holds Stable Diffusion 1 or 2 in diffusers' layout, with safetensors weights."
            ) from None
        config = self.unet.config
        if (
            config.addition_embed_type
            or config.class_embed_type
            or config.in_channels != self.vae.config.latent_channels
        ):
            raise UserError(f"{name} takes more than a latent and a prompt. Use plain Stable Diffusion 1 or 2.")
        self.schedule = {key: schedule[key] for key in SCHEDULER_KEYS} | {
            "clip_sample": False,
            "set_alpha_to_one": False,
        }
        self.empty, self.prompt = embeddings.to(device, torch.float32).split(1)
        self.stride: int = 2 ** (len(self.vae.config.block_out_channels) - 1)  # pixels per latent cell
        self.side: int = config.sample_size * self.stride  # of the images it was trained on

    def encode(self, image: Tensor) -> Tensor:
        latent: Tensor = self.vae.encode(2 * image - 1).latent_dist.mean * self.vae.config.scaling_factor
        return latent

    def decode(self, latent: Tensor) -> Tensor:
        image: Tensor = self.vae.decode(latent / self.vae.config.scaling_factor).sample / 2 + 0.5
        return image.clamp(0, 1)

    def predict_noise(self, latent: Tensor, timestep: Tensor, embedding: Tensor) -> Tensor:
        predicted: Tensor = self.unet(latent, timestep, embedding).sample
        return predicted


@lru_cache(maxsize=1)
def load_diffusion(name: str | None, device: str) -> Diffusion:
    """Load the model in the directory or hub repository `name`."""
    if not name:
        raise UserError(
            "aca and diffattack need Stable Diffusion. Name its directory or repository with --diffusion-model."
        )
    return Diffusion(name, device)


@dataclass(frozen=True)
class Inversion:
    """A noisy latent, and the denoising steps that lead from it to one image."""

    model: Diffusion
    scheduler: Any
    guidance: float
    start: Tensor
    steps: list[tuple[Tensor, Tensor]]  # each step's timestep, and its fitted empty-prompt embedding

    def take_step(self, latent: Tensor, timestep: Tensor, empty: Tensor, prompted: Tensor) -> Tensor:
        unprompted = self.model.predict_noise(latent, timestep, empty)
        stepped: Tensor = self.scheduler.step(unprompted.lerp(prompted, self.guidance), timestep, latent).prev_sample
        return stepped

    def denoise(self, latent: Tensor) -> Tensor:
        for timestep, empty in self.steps:
            latent = self.take_step(
                latent, timestep, empty, self.model.predict_noise(latent, timestep, self.model.prompt)
            )
        return latent


@torch.no_grad()
def invert_image(
    model: Diffusion, image: Tensor, schedule_length: int, depth: int, guidance: float, learning_rate: float
) -> Inversion:
    """Invert `depth` steps of a DDIM schedule, then fit the empty prompt so that guided denoising retraces them."""
    from diffusers import DDIMInverseScheduler, DDIMScheduler

    scheduler_types: tuple[Any, Any] = DDIMInverseScheduler, DDIMScheduler
    inverse_scheduler, scheduler = (component_type(**model.schedule) for component_type in scheduler_types)
    inverse_scheduler.set_timesteps(schedule_length)
    scheduler.set_timesteps(schedule_length)
    trajectory = [model.encode(image)]
    for timestep in inverse_scheduler.timesteps[:depth]:
        trajectory.append(
            inverse_scheduler.step(
                model.predict_noise(trajectory[-1], timestep, model.prompt), timestep, trajectory[-1]
            ).prev_sample
        )

    inversion = Inversion(model, scheduler, guidance, trajectory.pop(), [])
    latent = inversion.start
    empty = model.empty
    for timestep, target in zip(scheduler.timesteps[-depth:], reversed(trajectory), strict=True):
        prompted = model.predict_noise(latent, timestep, model.prompt)
        with torch.enable_grad():
            empty = empty.clone().requires_grad_()
            optimizer = torch.optim.Adam([empty], learning_rate)
            for _ in range(MAX_FIT_STEP_COUNT):
                loss = mse_loss(inversion.take_step(latent, timestep, empty, prompted), target)
                if loss < FIT_TOLERANCE:
                    break
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        empty = empty.detach()
        inversion.steps.append((timestep, empty))
        latent = inversion.take_step(latent, timestep, empty, prompted)
    return inversion
