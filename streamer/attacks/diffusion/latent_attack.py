"""What ACA and DiffAttack share: a search over the noisy latent, with the pose distance as its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import Field

from streamer.attacks.config import GuidedConfig
from streamer.attacks.paper_attack import PaperAttack

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.context import AttackContext, Planner
    from streamer.attacks.diffusion.model import Inversion
    from streamer.attacks.objective import Objective

START_NOISE = 1e-3  # on the first latent; without it, a bounded attack would start with no change to scale

type Reward = Callable[[Tensor], Tensor]  # one query: from a decoded image to a term with the pose distance's gradient


class DiffusionConfig(GuidedConfig):
    """The options of `aca` and `diffattack`."""

    diffusion_model: str | None = Field(
        None, description="For aca and diffattack: a Stable Diffusion name or directory."
    )
    unbounded: bool = Field(False, description="Run aca and diffattack without the budget, as published.")


class LatentAttack(PaperAttack, ABC):
    """Takes one step per query, and keeps the step with the largest distance.

    Attributes:
        image_scale: The image's side, as a fraction of the diffusion model's own.
        schedule_length: The number of steps in the DDIM schedule.
        inversion_depth: How many of those are inverted.
        guidance_scale: Of classifier-free guidance.
        learning_rate: Of the empty prompt's embedding during the inversion.
    """

    config_type = DiffusionConfig
    image_scale: float
    schedule_length: int
    inversion_depth: int
    guidance_scale: float
    learning_rate: float

    def is_bounded(self, config: DiffusionConfig) -> bool:
        return not config.unbounded

    def create_planner(self, context: AttackContext[DiffusionConfig]) -> Planner:
        from streamer.attacks.diffusion.model import load_diffusion

        load_diffusion(context.config.diffusion_model, context.threat_model.device)  # refuses a wrong name at once
        return super().create_planner(context)

    @abstractmethod
    def optimize_latent(
        self, inversion: Inversion, latent: Tensor, image: Tensor, reward: Reward, step_count: int
    ) -> Tensor:
        """Return the noisy latent after `step_count` steps from `latent`. `image` is (1, 3, H, W), from 0 to 1."""

    def change(self, objective: Objective[Any]) -> Tensor:
        import torch

        from streamer.attacks.diffusion.model import invert_image, load_diffusion
        from streamer.runtime.tensors import move_to_device

        observation = objective.observation
        model = load_diffusion(objective.settings.diffusion_model, objective.device)
        is_bounded = self.is_bounded(objective.settings)
        side = round(self.image_scale * model.side / model.stride) * model.stride
        person = move_to_device(observation.rgb[observation.box.slices], objective.device).permute(2, 0, 1)[None] / 255
        image = torch.nn.functional.interpolate(person, (side, side), mode="bilinear", antialias=True)
        inversion = invert_image(
            model, image, self.schedule_length, self.inversion_depth, self.guidance_scale, self.learning_rate
        )
        # The reconstruction error alone would use up the budget, so a bounded attack sends only what its steps add.
        with torch.no_grad():
            origin = model.decode(inversion.denoise(inversion.start)) if is_bounded else image
        distances: list[float] = []
        best_change = None

        def compute_reward(decoded: Tensor) -> Tensor:
            nonlocal best_change
            change = 255 * (decoded - origin)[0]
            gain = objective.rms / change.square().mean().sqrt().clamp(min=1e-12) if is_bounded else 1
            scaled_change = (gain * change).detach().requires_grad_()
            score = objective(scaled_change)
            distance = score.sqrt() if objective.context.goal.is_untargeted else score
            (gradient,) = torch.autograd.grad(distance, scaled_change)
            if not objective.count_step(gradient):
                return 0 * change.sum()
            distances.append(distance.item())
            if distances[-1] == max(distances):
                best_change = scaled_change.detach()
            return (change * gradient).sum() / abs(distances[0])  # of order one, like the cross-entropy it replaces

        noise = move_to_device(objective.context.random.standard_normal(inversion.start.shape), objective.device)
        start = inversion.start + START_NOISE * noise
        latent = self.optimize_latent(inversion, start, image, compute_reward, objective.settings.queries)
        if best_change is not None and distances[-1] < max(distances):
            return best_change
        with torch.no_grad():  # the distance is still rising, so the last step is taken without a query to check it
            return 255 * (model.decode(inversion.denoise(latent)) - origin)[0]
