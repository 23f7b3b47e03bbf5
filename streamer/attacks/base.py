"""The attack contract.

The command line imports every built-in attack to list its options. So that `--help` stays fast, this module and those
that define an attack import torch and numpy only inside functions.
"""

from typing import TYPE_CHECKING, Any

from streamer.attacks.config import AttackConfig
from streamer.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.context import AttackContext, Planner
    from streamer.attacks.executor import AttackExecutor, AttackSetup
    from streamer.attacks.frames import Observation
    from streamer.attacks.objective import Objective


class Attack:
    """Turns gradients or query results into a perturbation, which the budget then scales.

    A stateless attack overrides `change`. One that carries state from frame to frame overrides `create_planner`.

    Attributes:
        config_type: The options that the attack reads. None stands for the options of all attacks.
        is_guided: Whether the attack uses gradients, so that the access level matters.
    """

    config_type: type[AttackConfig] | None = None
    is_guided = True

    def change(self, objective: Objective[Any]) -> Tensor:
        """Return a perturbation (3, h, w) in 8-bit levels, of any size. It is resized to the person box."""
        raise NotImplementedError(f"{type(self).__name__} must override change or create_planner")

    def create_objective(self, context: AttackContext[Any], observation: Observation) -> Objective[Any]:
        """Return the function that `change` maximizes on this frame: by default, the goal's score."""
        from streamer.attacks.objective import Objective

        return Objective(context, observation)

    def create_planner(self, context: AttackContext[Any]) -> Planner:
        """Return a planner with fresh state, for one stream."""
        import torch

        from streamer.attacks.context import FramePlan

        def plan_frame(observation: Observation) -> FramePlan | None:
            objective = self.create_objective(context, observation)
            if self.is_guided and not objective.predictions:
                return None
            change = torch.as_tensor(self.change(objective), device=objective.device).detach().float().contiguous()
            if change.ndim != 3 or len(change) != 3 or not change.numel():
                raise UserError(f"{type(self).__name__}.change gave the shape {tuple(change.shape)}. Give (3, h, w).")
            return FramePlan([objective.create_grid(change)], [change[None]])

        return plan_frame

    def create_executor(self, setup: AttackSetup) -> AttackExecutor:
        """Return the executor for one stream. Only attacks that need no torch override this."""
        from streamer.attacks.device_executor import DeviceExecutor

        return DeviceExecutor(self, setup)

    def uses_vae(self, config: Any) -> bool:
        """Return whether the attack needs the VAE's weights under `config`."""
        return False

    def is_bounded(self, config: Any) -> bool:
        """Return False only for a baseline that runs without the budget, as it was published."""
        return True
