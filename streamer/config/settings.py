"""Every setting of a run. The command's options and the keys of a config file both come from here."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field, create_model

from streamer.attacks.registry import list_config_types

RECEIVER_SETTINGS = {
    "estimator",
    "defense",
    "alarm",
    "device",
    "headless",
    "host",
    "port",
    "out",
    "record",
    "trace",
    "max_drift",
    "vmc",
    "avatar",
}

# `metrics.limits.METRIC_NAMES`, whose module would make `--help` wait for OpenCV, and "all" for a bare number.
LimitName = Literal["all", "body", "hands", "face", "lip_gap", "lid_gap", "reach", "blendshape", "lost"]
MAX_LIMIT = 10**6


def _validate_named_limits(limits: dict[LimitName, float]) -> dict[LimitName, float]:
    for name, limit in limits.items():
        if name == "lost" and not 0 <= limit <= 1:
            raise ValueError("lost is a fraction from 0 to 1")
        if name != "lost" and not 0 < limit <= MAX_LIMIT:
            raise ValueError(f"{name} must be greater than 0 and at most {MAX_LIMIT}")
    return limits


DriftLimits = (
    Annotated[float, Field(gt=0, le=MAX_LIMIT)]
    | Annotated[dict[LimitName, float], AfterValidator(_validate_named_limits)]
)


if TYPE_CHECKING:  # a type checker cannot read the registry
    from streamer.attacks.diffusion.latent_attack import DiffusionConfig
    from streamer.attacks.stream.attack import StreamConfig
    from streamer.attacks.uba import UbaConfig

    class AttackSettings(StreamConfig, UbaConfig, DiffusionConfig): ...

else:  # the options of all attacks
    AttackSettings = create_model("AttackSettings", __base__=tuple(list_config_types()), __module__=__name__)


class Settings(AttackSettings):
    source: str = "demo"
    tls_ca: str | None = Field(
        None,
        description="For rtsps://: a PEM file of certificates to trust, or `insecure` for no check. "
        "Default: the system's.",
    )
    estimator: str = Field(
        "mediapipe",
        description="A name from `posedrift models`, FILE.onnx, FILE.tflite, FILE.task, a directory or FILE.py:Name.",
    )
    defense: str = Field(
        "none",
        description="jpeg, median, blur, bit-depth, jitter, temporal, coring, guard, best, none or FILE.py:Name.",
    )
    alarm: bool = Field(False, description="Watch the perturbed stream for signs of an attack. It misses many.")
    bitrate: int = Field(2_500_000, ge=50_000, le=100_000_000, description="Of each stream, such as 2.5M or 800k.")
    max_side: int = Field(1280, ge=64, le=4096, description="Larger frames are scaled down to this.")
    fps: float | None = Field(None, ge=0.1, le=1000, description="Drop frames down to this rate, from 0.1 to 1000.")
    every_frame: bool = Field(False, description="Run in lockstep: nothing is dropped, and a seed gives one result.")
    max_delay_ms: float = Field(
        200, ge=0, le=2000, description="Live on a CPU: the longest that a frame is held for its perturbation, in ms."
    )
    frames: int | None = Field(None, ge=1, le=10**9, description="Stop after this many frames.")
    seconds: float | None = Field(None, gt=0, le=10**8, description="Stop after this much video.")
    loop: bool = Field(False, description="Start a file again at its end.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto, cpu or cuda.")
    headless: bool = Field(False, description="Serve no monitor.")
    host: str = Field("127.0.0.1", description="Where the monitor listens. Beyond loopback it needs the run's token.")
    port: int | None = Field(None, ge=0, le=65535, description="The monitor's port. Default: any free one.")
    out: Path | None = Field(None, description="The run directory. Default: a new one under runs/.")
    record: bool = Field(False, description="Store the videos and poses in the run directory.")
    trace: bool = Field(False, description="Write trace.json, a timeline for ui.perfetto.dev.")
    max_drift: DriftLimits | None = Field(
        None,
        description="Exit with status 1 above these limits, in mm: body=40,hands=15,face=2, or N for "
        "body=N,hands=N/2,face=N/10. Also lip_gap, lid_gap, reach, blendshape and lost, as in 40,lost=0.1.",
    )
    vmc: tuple[str, ...] = Field(
        (), max_length=2, description="Send the perturbed pose to HOST:PORT by VMC. A second address gets the control."
    )
    avatar: Path | None = Field(None, description="A VRM file for the monitor's avatars and for --vmc.")
