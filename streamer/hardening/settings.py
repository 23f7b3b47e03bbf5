"""The options of `harden`."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamer.errors import UserError
from streamer.pose import Part
from streamer.relay.urls import is_url, redact_arguments

DEFAULT_STRENGTHS: dict[Part, float] = {"face": 0.4, "hands": 0.3, "body": 0.15}


class HardeningSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    clips: tuple[Path, ...]
    part: Part
    out: Path
    minutes: float = Field(20, gt=0, le=10_000)
    samples: int | None = Field(None, ge=1, le=10**9)  # overrides `minutes`
    estimator: str = "mediapipe"
    strength: float | None = Field(None, ge=0, le=10)  # the weight of the robustness loss, relative to distillation
    hold_out: tuple[Path, ...] = ()
    frames: int = Field(50, ge=2, le=10_000)  # selects the audit's preset
    seed: int = Field(0, ge=0, le=2**32 - 1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    overwrite: bool = False

    @classmethod
    def parse_options(cls, **options: Any) -> Self:
        """Validate `options`. None selects the default, and a single clip needs no list."""
        options = {name: value for name, value in options.items() if value is not None}
        for name in options.keys() & {"clips", "hold_out"}:
            options[name] = [
                *map(_expand_user, options[name] if isinstance(options[name], list | tuple) else [options[name]])
            ]
        options |= {name: _expand_user(options[name]) for name in options.keys() & {"out", "estimator"}}
        for path in (*options.get("clips", ()), *options.get("hold_out", ())):
            if isinstance(path, str) and is_url(path):
                raise UserError(redact_arguments(f"harden reads files, and {path} is a URL. Record it first.", [path]))
        try:
            return cls(**options)
        except ValidationError as error:
            first_error = error.errors()[0]
            option = str(first_error["loc"][0]).replace("_", "-")
            raise UserError(f"--{option}: {first_error['msg']}.") from None

    @property
    def training_strength(self) -> float:
        return DEFAULT_STRENGTHS[self.part] if self.strength is None else self.strength


def _expand_user(path: object) -> object:
    return os.path.expanduser(path) if isinstance(path, str | os.PathLike) else path  # noqa: PTH111
