"""The `stream` attack's options and entry point."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from streamer.attacks.base import Attack
from streamer.attacks.config import GuidedConfig, VaeConfig

if TYPE_CHECKING:
    from streamer.attacks.context import AttackContext, Planner


class StreamConfig(GuidedConfig, VaeConfig):
    """The options of `stream`."""

    start: Literal["vae", "noise"] = Field("vae", description="What `stream` starts from: vae or noise.")
    reseed_every: int | None = Field(
        None, ge=0, le=10**9, description="Frames between VAE seeds. Default: 1 on a GPU, else 0."
    )
    gradient_samples: int = Field(
        1, ge=1, le=100, description="Queries whose gradients `stream` averages in one step, against a random defence."
    )

    @property
    def sample_count(self) -> int:
        """The gradient samples in one step (EOT), which never exceed `queries`."""
        return max(min(self.gradient_samples, self.queries), 1)


class Stream(Attack):
    """Carries one perturbation per network from frame to frame, and refines it for what a receiver will see."""

    config_type = StreamConfig

    def uses_vae(self, config: StreamConfig) -> bool:
        return config.start == "vae"

    def create_planner(self, context: AttackContext[StreamConfig]) -> Planner:
        from streamer.attacks.stream.planner import StreamPlanner

        return StreamPlanner(context)
