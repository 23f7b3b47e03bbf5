"""Runs the pipeline in one process, in lockstep: no frame is dropped, and a seed gives one result."""

import time
from collections.abc import Generator, Hashable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from streamer.attacks.attacker import Attacker
from streamer.attacks.frames import PerturbedFrame
from streamer.config.settings import AttackSettings, Settings
from streamer.defenses.alarm import Alarm
from streamer.defenses.registry import load_defense, select_known_defense
from streamer.estimators.registry import load_estimator
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.components import Components
from streamer.pipeline.frames import CapturedFrame, OutgoingFrames, ProcessedFrame
from streamer.pipeline.provenance import get_attack_provenance
from streamer.pipeline.receiver import ReceiverStage
from streamer.pipeline.sender import Perturber, SenderStage, create_stretch
from streamer.pipeline.stage_cache import StageCache, Step, StepKeys
from streamer.pipeline.threads import prefetch_items, set_torch_threads
from streamer.pipeline.transports import CodecTransport, IdentityTransport, Transport
from streamer.runtime.devices import resolve_device
from streamer.sources.base import Frame

NO_COMPONENTS = Components()


class LocalPerturber(Perturber):
    """Calls an attacker in this process. `step_keys` shares the step "attack" with the other pipelines of a sweep."""

    def __init__(self, attacker: Attacker, stretch: Stretch, step_keys: StepKeys) -> None:
        def create_attack() -> Step[Frame, PerturbedFrame]:
            return lambda frame, time_s: attacker.perturb(frame.rgb, time_s, frame.truth)

        self._attack = step_keys.get_step("attack", create_attack)
        self._stretch = stretch

    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        return self._attack(frame, frame.time_s), self._stretch


class LockstepScheduler:
    """Runs both stages on every frame of one video, under one set of settings.

    Args:
        settings: The settings.
        fps: The video's frame rate.
        components: Objects that replace those named in `settings`.
        relay: False uses the identity transport instead of the codec.
        shared: Schedulers with the same cache run each attack, noise, codec and tracker once for all of them whose
            settings agree on what it depends on.
        threads: Overrides torch's thread count.
    """

    def __init__(
        self,
        settings: Settings,
        fps: float,
        components: Components = NO_COMPONENTS,
        *,
        relay: bool = True,
        shared: StageCache | None = None,
        threads: int | None = None,
    ) -> None:
        self.settings = settings
        self._fps = fps
        self._components = components
        self._threads = threads
        self._device = resolve_device(settings.device)
        # To run on two threads, the stages need separate estimators and defenses, which a user's object is not.
        has_common_estimator = components.estimator and not components.attacked
        has_common_defense = settings.adaptive and components.defense
        self._stages_overlap = self._device == "cpu" and not (has_common_estimator or has_common_defense)
        self._cache = shared or StageCache()
        self._estimator_key = "estimator", id(components.estimator), settings.estimator, self._device
        self._defense_key = "defense", id(components.defense), settings.defense, settings.seed
        self._defense = load_defense(components.defense or settings.defense, seed=settings.seed)
        load = partial(load_estimator, settings.estimator, self._device)
        self.estimator = components.estimator or self._cache.get_or_create(self._estimator_key, load)
        self._attacked = self.estimator
        if self._stages_overlap:
            self._attacked = components.attacked or self._cache.get_or_create(("attacked", self._estimator_key), load)
        self._build_receiver(self._build_sender(), relay=relay)
        self._frame_count = 0
        self._first_read_at = 0.0

    def process_frame(self, frame: Frame) -> ProcessedFrame:
        """Run both stages on the video's next frame."""
        return self._receive_frame(self._send_frame(frame))

    def run(self, frames: Iterable[Frame]) -> Generator[ProcessedFrame]:
        """Yield `process_frame` of each frame. If possible, the next frame is attacked while this one is scored."""
        with closing(self.run_together([self], frames)) as results:
            yield from (processed for (processed,) in results)

    @staticmethod
    def run_together(
        schedulers: Sequence[LockstepScheduler], frames: Iterable[Frame]
    ) -> Generator[list[ProcessedFrame]]:
        """Yield, for each frame, the result of each scheduler of a sweep."""
        batches = ([scheduler._send_frame(frame) for scheduler in schedulers] for frame in frames)
        if all(scheduler._stages_overlap for scheduler in schedulers):
            batches = prefetch_items(batches)
        with closing(batches):
            for batch in batches:
                yield [scheduler._receive_frame(sent) for scheduler, sent in zip(schedulers, batch, strict=True)]

    def get_provenance(self) -> dict[str, Any]:
        """Return what config.yaml stores about the attack and the estimator."""
        provenance = get_attack_provenance(self.attacker, self._device)
        return provenance | {"device": self.estimator.device, "checksums": self.estimator.checksums}

    def close(self) -> None:
        """Release the attacker. In a sweep, call this only after every scheduler has finished."""
        self.attacker.close()

    def _send_frame(self, frame: Frame) -> OutgoingFrames:
        set_torch_threads(threads=self._threads)
        read_at = time.perf_counter()
        self._first_read_at = self._first_read_at or read_at
        captured = CapturedFrame(frame, self._frame_count, read_at, read_at - self._first_read_at)
        self._frame_count += 1
        return self._sender.process_frame(captured, self._fps)

    def _receive_frame(self, outgoing: OutgoingFrames) -> ProcessedFrame:
        set_torch_threads(threads=self._threads)
        received = self._transport.transmit_frames(outgoing)
        record, poses = self._receiver.process_frame(received)
        return ProcessedFrame(record, poses, outgoing.source, outgoing.perturbed, received.images)

    def _build_sender(self) -> dict[str, Hashable]:
        """Build the sender stage. Return, for each stream, a key of everything that its frames depend on."""
        settings = self.settings
        components = self._components
        options = tuple(getattr(settings, name) for name in AttackSettings.model_fields)
        defense_key = (self._defense_key, settings.alarm) if settings.adaptive else None
        attack_key = "attack", self._estimator_key, options, id(components.goal), id(components.attack), defense_key
        noise_key = "floor", self._estimator_key, settings.person, settings.access, settings.psnr, settings.seed
        self.attacker = self._cache.get_or_create(("attacker", attack_key), self._create_attacker)
        self.stretch = create_stretch(settings, self.attacker, self.estimator)
        step_keys = StepKeys(self._cache, {"attack": attack_key, "meter": ("meter", attack_key), "noise": noise_key})
        perturber = LocalPerturber(self.attacker, self.stretch, step_keys)
        self._sender = SenderStage(perturber, seed=settings.seed, step_keys=step_keys)
        perturbed_key = {"none": "control", "noise": noise_key}.get(settings.attack, attack_key)
        return {"control": "control", "floor": noise_key, "perturbed": perturbed_key}

    def _create_attacker(self) -> Attacker:
        return Attacker(
            self.settings,
            self._attacked,
            device=self._device,
            goal=self._components.goal,
            attack=self._components.attack,
            defense=select_known_defense(self._defense, alarm=self.settings.alarm) if self.settings.adaptive else None,
        )

    def _build_receiver(self, stream_keys: dict[str, Hashable], *, relay: bool) -> None:
        """Build the transport and the receiver stage."""
        settings = self.settings
        link_key = (settings.bitrate, self._fps) if relay else None
        codec_keys = StepKeys(self._cache, {stream: ("relay", link_key, key) for stream, key in stream_keys.items()})
        self._transport: Transport = (
            CodecTransport(settings.bitrate, self._fps, codec_keys) if relay else IdentityTransport()
        )
        consumer_key = "consumer", link_key, self._estimator_key, self._defense_key, settings.person
        estimator = self._cache.get_or_create(consumer_key, partial(self.estimator.following, settings.person))
        tracker_keys = StepKeys(self._cache, {stream: (consumer_key, key) for stream, key in stream_keys.items()})
        self._receiver = ReceiverStage.from_estimator(
            estimator,
            self._defense,
            self.stretch,
            alarm=Alarm(estimator) if settings.alarm else None,
            step_keys=tracker_keys,
        )
