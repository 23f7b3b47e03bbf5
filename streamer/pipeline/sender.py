"""The sender stage: one source frame in, the three streams' frames and their metadata out."""

import time
from abc import ABC, abstractmethod
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamer.arrays import Rgb
from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.noise import add_noise
from streamer.attacks.stats import AttackStats
from streamer.config.settings import Settings
from streamer.estimators.base import Estimator
from streamer.metrics.frame_record import SenderSection, Stretch
from streamer.metrics.link_quality import sample_luma
from streamer.metrics.visibility import (
    compute_flicker,
    compute_max_change,
    compute_psnr_db,
    compute_squared_error,
    compute_ssim,
    compute_window_psnr_db,
)
from streamer.pipeline.frames import CapturedFrame, OutgoingFrames, Stream, list_distinct_streams
from streamer.pipeline.metadata import FrameMetadata
from streamer.pipeline.provenance import dump_redacted_settings
from streamer.pipeline.stage_cache import UNSHARED, Step, StepKeys
from streamer.runtime.files import escape_undecodable_bytes
from streamer.sources.base import Frame

if TYPE_CHECKING:
    from streamer.attacks.attacker import Attacker

STRETCH_SETTINGS = (
    *("source", "max_side", "fps", "estimator", "person"),
    *("goal", "attack", "access", "queries", "psnr", "adaptive", "seed", "bitrate", "defense"),
)
MAX_SETTING_LENGTH = 300  # characters, since every frame's metadata contains the stretch


class Perturber(ABC):
    """How `SenderStage` reaches the attack: in this process, in a worker process, or through the delay buffer."""

    def hold_frame(self, captured: CapturedFrame) -> float:
        """Block until the frame is due to be perturbed. Return how long after its read it was due, in seconds."""
        return 0.0

    @abstractmethod
    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        """Return the perturbed frame, and the stretch whose settings produced it."""


class AttackedFrame(NamedTuple):
    """The result of the stage's first step. The timestamps are on `time.perf_counter()`."""

    captured: CapturedFrame
    perturbed: PerturbedFrame
    stretch: Stretch
    hold_s: float
    started_at: float
    ended_at: float


class SenderStage:
    """The only caller of an attack. Its two steps may run on two threads, each taking the frames in order.

    Args:
        perturber: Runs the attack.
        seed: Of the floor stream's noise, which restarts with each stretch.
        meter_period: SSIM and flicker are measured on one frame in this many.
        with_floor: False never builds the floor stream.
        step_keys: Shares the steps "noise" and "meter" with the other pipelines of a sweep.
    """

    def __init__(
        self,
        perturber: Perturber,
        *,
        seed: int,
        meter_period: int = 1,
        with_floor: bool = True,
        step_keys: StepKeys = UNSHARED,
    ) -> None:
        self._perturber = perturber
        self._seed = seed
        self._meter_period = meter_period
        self._with_floor = with_floor
        self._step_keys = step_keys
        self._stretch_index: int | None = None
        self._totals = AttackStats()

    def process_frame(self, captured: CapturedFrame, fps: float) -> OutgoingFrames:
        """Run both steps on the next frame of a source with `fps` frames a second."""
        return self.build_frames(self.attack_frame(captured), fps)

    def attack_frame(self, captured: CapturedFrame) -> AttackedFrame:
        """First step: wait for the attack, and perturb the frame."""
        hold_s = self._perturber.hold_frame(captured)
        started_at = time.perf_counter()
        perturbed, stretch = self._perturber.perturb_frame(captured.frame)
        return AttackedFrame(captured, perturbed, stretch, hold_s, started_at, time.perf_counter())

    def build_frames(self, attacked: AttackedFrame, fps: float) -> OutgoingFrames:
        """Second step: add the floor stream, measure the perturbation's visibility, and build the metadata."""
        captured, perturbed, stretch = attacked[:3]
        source = captured.frame
        if stretch.index != self._stretch_index:
            self._start_stretch(stretch, captured.frame_index)
        images: dict[Stream, Rgb] = {"control": source.rgb, "perturbed": perturbed.rgb}
        if self._with_floor and "floor" in list_distinct_streams(stretch):
            images["floor"] = self._add_floor_noise((source.rgb, perturbed), source.time_s)
        section = SenderSection(
            frame=captured.frame_index,
            time_s=source.time_s,
            wall_s=captured.wall_s,
            stretch=stretch,
            **asdict(perturbed.stats),
            **self._measure_visibility((source.rgb, perturbed), source.time_s),
        )
        metadata = FrameMetadata(
            sent=section,
            read_at=captured.read_at,
            hold_s=attacked.hold_s,
            perturb_started_at=attacked.started_at,
            perturb_ended_at=attacked.ended_at,
            fps=fps,
            stretch_start=self._stretch_start,
            previous_totals=self._totals,
            source_luma=sample_luma(source.rgb, captured.frame_index),
            ready_at=time.perf_counter(),
        )
        self._totals += perturbed.stats
        return OutgoingFrames(images, metadata, source, perturbed)

    def _start_stretch(self, stretch: Stretch, frame_index: int) -> None:
        self._stretch_index = stretch.index
        self._stretch_start = frame_index
        create_noise = partial(_create_floor_noise, self._seed, stretch.settings["psnr"])
        self._add_floor_noise = self._step_keys.get_step("noise", create_noise)
        self._measure_visibility = self._step_keys.get_step("meter", partial(_VisibilityMeter, self._meter_period))


def create_stretch(settings: Settings, attacker: Attacker, estimator: Estimator) -> Stretch:
    """Return the stretch, with index 0, of the frames that `attacker` perturbs under `settings`."""
    provenance = attacker.get_provenance()
    values = dump_redacted_settings(settings)
    texts = {
        name: escape_undecodable_bytes(value)[-MAX_SETTING_LENGTH:]
        for name, value in values.items()
        if isinstance(value, str)
    }
    return Stretch(
        settings={name: texts.get(name, values[name]) for name in STRETCH_SETTINGS},
        parts=estimator.parts,
        unit=estimator.unit,
        aimed=attacker.parts,
        measure=attacker.measure,
        **{name: provenance[name] for name in ("access", "guided", "surrogates", "surrogates_share_family")},
    )


def _create_floor_noise(seed: int, psnr_db: float) -> Step[tuple[Rgb, PerturbedFrame], Rgb]:
    """Return a step that spends the attack's budget on fresh noise in the attack's person box."""
    generator = np.random.default_rng(seed)  # gives exactly the frames of `--attack noise`

    def add_floor_noise(frames: tuple[Rgb, PerturbedFrame], _time_s: float) -> Rgb:
        source, perturbed = frames
        return add_noise(source, perturbed.box, psnr_db, generator) if perturbed.box else source

    return add_floor_noise


class _VisibilityMeter:
    """A step that returns the visibility fields of `SenderSection`. SSIM and flicker are slow, hence `period`."""

    def __init__(self, period: int) -> None:
        self._period = period
        self._frame_count = 0
        self._previous: tuple[Rgb, Rgb] | None = None

    def __call__(self, frames: tuple[Rgb, PerturbedFrame], _time_s: float) -> dict[str, Any]:
        source, perturbed = frames
        previous = self._previous
        self._previous = source, perturbed.rgb
        self._frame_count += 1
        box = perturbed.box
        squared_change = 0 if perturbed.rgb is source else compute_squared_error(source, perturbed.rgb)
        if not (box and squared_change):
            return {}
        fields: dict[str, Any] = {
            "psnr_db": compute_psnr_db(squared_change, box.area),
            "window_psnr_db": compute_window_psnr_db(source, perturbed.rgb),
            "max_change": compute_max_change(source, perturbed.rgb),
        }
        if (self._frame_count - 2) % self._period == 0:  # from the second frame on, since flicker needs two
            fields["ssim"] = compute_ssim(source[box.slices], perturbed.rgb[box.slices])
            fields["flicker"] = compute_flicker(previous, self._previous, box.area) if previous else None
        return fields
