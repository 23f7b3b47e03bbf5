"""The paper's attack (Algorithm 1) and its three ablations (Table 3). docs/paper.md lists the choices made."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from streamer.attacks.config import AttackConfig, GoalConfig, PerFrameConfig, VaeConfig
from streamer.attacks.paper_attack import PaperAttack

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.objective import Objective

LATENT_STEP_RMS = 0.2  # of a latent step, at `step` 1


class LatentNoiseConfig(GoalConfig, VaeConfig):
    """The options of `uba-b`."""


class LatentUbaConfig(PerFrameConfig, LatentNoiseConfig):
    """The options of `uba-c`."""

    step: float = Field(1.0, gt=0, le=1000, description="Length of each of UBA's steps, in budgets.")


class UbaConfig(LatentUbaConfig):
    """The options of `uba` and `uba-a`."""

    penalty: float = Field(0.5, ge=0, le=10**6, description="UBA's weight on pixel change (lambda).")


class Uba(PaperAttack):
    """Starts from the VAE's residual, and takes one penalized gradient step per query."""

    config_type: type[AttackConfig] = UbaConfig

    def uses_vae(self, config: Any) -> bool:
        return True

    def initialize_change(self, objective: Objective[UbaConfig]) -> Tensor:
        """Return the initial perturbation (3, h, w) in 8-bit levels."""
        from streamer.runtime.tensors import upload

        vae = objective.context.vae
        objective.context.threat_model.counter.stats.vae_seeds += 1
        return upload(vae.compute_residual(vae.crop_person(objective.observation)), objective.device)

    def change(self, objective: Objective[UbaConfig]) -> Tensor:
        config = objective.settings
        change = self.initialize_change(objective)
        for _ in range(config.queries):
            gradient = objective.gradient(change)
            change = (1 - config.penalty) * change  # Eq. 20
            if gradient is not None:
                change += config.step * objective.rms * _normalize_rms(gradient)
        return change


class PixelNoiseUba(Uba):
    """Ablation A: starts from pixel noise."""

    def uses_vae(self, config: Any) -> bool:
        return False

    def initialize_change(self, objective: Objective[UbaConfig]) -> Tensor:
        return 255 * objective.settings.eta * objective.noise()


class LatentNoiseOnly(Uba):
    """Ablation B: takes no step."""

    config_type = LatentNoiseConfig
    is_guided = False

    def change(self, objective: Objective[UbaConfig]) -> Tensor:
        return self.initialize_change(objective)


class LatentUba(Uba):
    """Ablation C: each step is backpropagated through the decoder (Eq. 14)."""

    config_type = LatentUbaConfig

    def change(self, objective: Objective[UbaConfig]) -> Tensor:
        vae = objective.context.vae
        crop = vae.crop_person(objective.observation)
        latent = vae.sample_noisy_latent(crop)
        image = vae.upload_image(crop)
        objective.context.threat_model.counter.stats.vae_seeds += 1
        for _ in range(objective.settings.queries):
            gradient = objective.gradient(latent.requires_grad_(), (vae.decode(latent) - image)[0])
            if gradient is not None:
                latent = latent.detach() + LATENT_STEP_RMS * objective.settings.step * _normalize_rms(gradient)
        return (vae.decode(latent.detach()) - image)[0]


def _normalize_rms(values: Tensor) -> Tensor:
    return values / values.square().mean().sqrt()
