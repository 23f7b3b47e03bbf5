"""The two reference attacks, which use no model: Gaussian noise, and no perturbation."""

from typing import TYPE_CHECKING

from streamer.attacks.base import Attack
from streamer.attacks.config import AttackConfig, BudgetConfig

if TYPE_CHECKING:
    from streamer.attacks.executor import AttackExecutor, AttackSetup


class Noise(Attack):
    """Fresh Gaussian noise on each frame. With the same seed, these are the frames of the floor stream."""

    config_type = BudgetConfig
    is_guided = False

    def create_executor(self, setup: AttackSetup) -> AttackExecutor:
        from streamer.attacks.noise import NoiseExecutor

        return NoiseExecutor(setup)


class NoAttack(Attack):
    """Leaves every frame unchanged."""

    config_type = AttackConfig
    is_guided = False

    def create_executor(self, setup: AttackSetup) -> AttackExecutor:
        from streamer.attacks.executor import AttackExecutor

        return AttackExecutor()
