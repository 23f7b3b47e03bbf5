"""The interface between `Attacker` and a running attack."""

from typing import TYPE_CHECKING, Any, NamedTuple

from streamer.arrays import Array, Rgb
from streamer.attacks.budget import Budget
from streamer.attacks.config import AccessLevel
from streamer.attacks.frames import Observation
from streamer.attacks.keyframes import Perturbation
from streamer.attacks.stats import QueryCounter
from streamer.defenses.base import Defense
from streamer.estimators.base import Estimator
from streamer.goals.base import Goal
from streamer.pose import Part

if TYPE_CHECKING:
    from streamer.attacks.vae import Vae


class AttackSetup(NamedTuple):
    """Everything from which an executor is built."""

    config: Any  # an instance of the attack's `config_type`
    estimator: Estimator
    access: AccessLevel
    device: str
    goal: Goal
    parts: tuple[Part, ...]  # the goal's parts that the estimator has
    allows_subset: bool  # whether parts without gradients may be left out
    defense: Defense | None  # the consumer's, if the attack is adaptive
    vae: Vae | None  # replaces the published VAE
    is_live: bool


class AttackExecutor:
    """Runs one attack on one stream. This base class perturbs nothing.

    Attributes:
        parts: The parts that are attacked.
        counter: The queries and steps of the current frame.
        surrogates: The estimators whose gradients stand in for the attacked one's.
        checksums: SHA-256 by file name, of the weights that only the attack loads.
        preparation_notice: Tells the user what the first frame waits for, if that takes long.
    """

    def __init__(self, parts: tuple[Part, ...] = ()) -> None:
        self.parts = parts
        self.counter = QueryCounter(0)
        self.surrogates: list[Estimator] = []
        self.checksums: dict[str, str] = {}
        self.preparation_notice = ""

    def perturb_frame(self, observation: Observation, budget: Budget) -> tuple[Rgb, Array | None]:
        """Return the perturbed frame (H, W, 3), and its YUV planes if the device computed them."""
        return observation.rgb, None

    def compute_perturbation(self, observation: Observation, budget: Budget) -> Perturbation | None:
        """Return this frame's perturbation in a form that can be rendered onto neighbouring frames."""
        return None
