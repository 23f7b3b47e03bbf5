"""Groups of options that several attacks read. Each attack's own config inherits the groups that it needs."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

PERSON_PATTERN = re.compile(r"largest|centre|left|right|[0-9]{1,3}|(0?\.[0-9]+|[01](\.0*)?),(0?\.[0-9]+|[01](\.0*)?)")

AccessLevel = Literal["white", "transfer", "query"]


class AttackConfig(BaseModel):
    """Options that hold for every attack, `none` included."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    attack: str = Field(
        "stream", description="stream, uba, uba-a, -b, -c, fgsm, pgd, apgd, noise, none or FILE.py:Name."
    )
    seed: int = Field(0, ge=0, le=2**32 - 1, description="Seed of every random choice.")
    person: str | None = Field(
        None,
        description="Whom to follow: largest, centre, left, right, X,Y (a point, 0 to 1) or a 3DPW person's number.",
    )

    @field_validator("person")
    @classmethod
    def _validate_person(cls, text: str | None) -> str | None:
        text = text and text.lower().replace(" ", "").replace("center", "centre")
        if text is not None and not PERSON_PATTERN.fullmatch(text):
            raise ValueError("it is not a rule, a point or a person's number")
        return text


class BudgetConfig(AttackConfig):
    """Options of an attack that changes the frame."""

    psnr: float = Field(47.15, ge=20, le=100, description="The budget: least PSNR in the person box, in dB.")


class GoalConfig(BudgetConfig):
    """Options of an attack whose result is reported for the parts of a goal."""

    goal: str = Field(
        "all",
        description="all, body, hands, face, open-mouth, shut-eyes, fist, open-hand, hide-hands, raise-left-hand, "
        "raise-right-hand, a subgoal such as body-up or hands-away, or FILE.py:Name.",
    )


class GuidedConfig(GoalConfig):
    """Options of an attack that uses gradients or queries."""

    access: AccessLevel = Field("white", description="white, transfer or query.")
    surrogates: str | None = Field(None, description="Estimators whose gradients stand in, with commas between them.")
    queries: int = Field(3, ge=0, le=1000, description="Most perturbed images shown to the estimator a frame (t).")
    adaptive: bool = Field(False, description="Let the attack know the defence.")


class ResolutionConfig(BudgetConfig):
    """Options of an attack that works on the person box resized to a fixed resolution."""

    vae_size: str = Field(
        "256x192", description="HEIGHTxWIDTH of the crop that the VAE sees, and at which uba, fgsm, pgd and apgd work."
    )

    @field_validator("vae_size")
    @classmethod
    def _validate_vae_size(cls, text: str) -> str:
        sides = re.fullmatch(r"([0-9]{1,4})x([0-9]{1,4})", text)
        if not sides or any(int(side) % 8 or not 16 <= int(side) <= 2048 for side in sides.groups()):
            raise ValueError("each side must be a multiple of 8, from 16 to 2048")
        return text

    @property
    def vae_shape(self) -> tuple[int, int]:
        """`vae_size` as (height, width) in pixels."""
        height, width = map(int, self.vae_size.split("x"))
        return height, width


class PerFrameConfig(GuidedConfig, ResolutionConfig):
    """Options that `Objective` reads."""


class VaeConfig(ResolutionConfig):
    """Options of an attack that is initialized from the VAE's residual."""

    eta: float = Field(0.05, ge=0, le=1000, description="Size of the noise added to the VAE's latent.")
    vae_cache: Path | None = Field(None, description="A directory that keeps VAE results, and so traces of the video.")
