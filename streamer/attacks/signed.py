"""FGSM and PGD. Their L-infinity bound is the budget's RMS change."""

from typing import TYPE_CHECKING

from streamer.attacks.config import PerFrameConfig
from streamer.attacks.paper_attack import PaperAttack

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.objective import Objective

FGSM_START_LEVELS = 0.255  # the distance from the clean estimate has no gradient at the clean frame itself
PGD_TOTAL_STEP = 2.5  # the sum of all step sizes, in bounds: enough to cross from one side of the box to the other


class Fgsm(PaperAttack):
    """One signed gradient step."""

    config_type = PerFrameConfig

    def change(self, objective: Objective[PerFrameConfig]) -> Tensor:
        start = FGSM_START_LEVELS * objective.noise()
        gradient = objective.gradient(start) if objective.settings.queries else None
        return objective.rms * (start if gradient is None else gradient).sign()


class Pgd(PaperAttack):
    """One projected signed gradient step per query, from a uniform random start."""

    config_type = PerFrameConfig

    def change(self, objective: Objective[PerFrameConfig]) -> Tensor:
        step_count = objective.settings.queries
        bound = objective.rms
        change = bound * (objective.noise() / 2**0.5).erf()
        for _ in range(step_count):
            if (gradient := objective.gradient(change)) is not None:
                change = (change + PGD_TOTAL_STEP * bound / step_count * gradient.sign()).clamp(-bound, bound)
        return change
