"""The base class of the UBA paper's method and baselines."""

from typing import TYPE_CHECKING, Any

from streamer.attacks.base import Attack

if TYPE_CHECKING:
    from streamer.attacks.context import AttackContext
    from streamer.attacks.frames import Observation
    from streamer.attacks.objective import Objective


class PaperAttack(Attack):
    """A per-frame attack that maximizes the paper's loss (Eq. 19) in place of an untargeted goal's score."""

    def create_objective(self, context: AttackContext[Any], observation: Observation) -> Objective[Any]:
        from streamer.attacks.paper_loss import PaperLoss

        return PaperLoss(context, observation)
