"""The options of an audit. None of them selects or tunes an attack."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from streamer.config.settings import DriftLimits, Settings

PIPELINE_OPTIONS = ("estimator", "defense", "psnr", "bitrate", "person", "max_side", "fps", "device")


def _get_setting_field(name: str) -> Any:
    return Settings.model_fields[name]


class AuditOptions(BaseModel):
    """Those in `PIPELINE_OPTIONS` mean what they mean for `run`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    estimator: str = _get_setting_field("estimator")
    defense: str = _get_setting_field("defense")
    reference: str | None = Field(
        None, description="The original of a hardened estimator: the standard of clean fidelity, and a surrogate."
    )
    max_drift: DriftLimits | None = Field(
        None,
        description="The limits, as for `run`: 40, face=4 or 40,lost=0.1. A part without a limit is not audited. "
        "Default: 40 mm, which for a 2D estimator is scaled by the person's size.",
    )
    psnr: float = _get_setting_field("psnr")
    bitrate: int = _get_setting_field("bitrate")
    preset: Literal["quick", "standard"] = Field("standard", description="quick or standard.")
    out: Path | None = Field(None, description="The output directory. Default: one under audits/.")
    pictures: bool = Field(False, description="Show each part's worst frame on the page, and so the person.")
    person: str | None = _get_setting_field("person")
    max_side: int = _get_setting_field("max_side")
    fps: float | None = _get_setting_field("fps")
    device: Literal["auto", "cpu", "cuda"] = _get_setting_field("device")
    workers: int | None = Field(None, ge=1, le=4096, description="Concurrent jobs. Default: enough for all cores.")
    ray: str | None = Field(None, description="Run the jobs on Ray: local, auto or HOST:PORT.")

    def get_pipeline_options(self) -> dict[str, Any]:
        """Return the values of `PIPELINE_OPTIONS` by name."""
        return {name: getattr(self, name) for name in PIPELINE_OPTIONS}
