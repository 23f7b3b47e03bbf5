"""The attack's process."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import cv2

from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.keyframes import Keyframe
from streamer.config.settings import Settings
from streamer.defenses.registry import load_defense, select_known_defense
from streamer.estimators.registry import load_estimator
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.provenance import get_attack_provenance
from streamer.pipeline.realtime.worker import lower_process_priority
from streamer.pipeline.sender import create_stretch
from streamer.pipeline.threads import set_torch_threads
from streamer.runtime.devices import count_network_threads, resolve_device
from streamer.sources.base import Frame

if TYPE_CHECKING:
    from streamer.attacks.attacker import Attacker

NICENESS = 10  # live on a CPU, the relay and the scoring take precedence


class AttackWorker:
    """Returns each result with its stretch, so that a frame carries the settings that produced it."""

    def __init__(self, settings: Settings) -> None:
        self._live = not settings.every_frame
        self._device = resolve_device(settings.device)
        cv2.setNumThreads(count_network_threads())
        self._estimator = self._following_estimator = load_estimator(settings.estimator, self._device)
        self._builder = ThreadPoolExecutor(1, "attack builder")
        self._pending: Future[tuple[Attacker, Stretch]] | None = None
        self._attacker, self._stretch = self._build_attacker(settings)
        set_torch_threads(live=self._live)
        if self._live and self._device == "cpu":
            lower_process_priority(NICENESS)

    def get_provenance(self) -> dict[str, Any]:
        return get_attack_provenance(self._attacker, self._device)

    def get_preparation_notice(self) -> str:
        """Return what the first frame waits for, or an empty string."""
        return self._attacker.preparation_notice

    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        return self._attacker.perturb(frame.rgb, frame.time_s, frame.truth), self._stretch

    def compute_keyframe(self, frame: Frame) -> tuple[Keyframe, Stretch]:
        return self._attacker.compute_keyframe(frame.rgb, frame.time_s, frame.truth), self._stretch

    def prepare_attacker(self, settings: Settings) -> None:
        """Start building another attacker. The current one keeps running meanwhile, so its stretch stays valid."""
        self._pending = self._builder.submit(self._build_attacker, settings)

    def switch_attacker(self, person_point: tuple[float, float] | None = None) -> bool:
        """Start the prepared attacker's stretch. Return False if it is not built yet, and raise its build error.

        `person_point` is where a clicked person is by now, in fractions of the frame's width and height.
        """
        if self._pending is None or not self._pending.done():
            return False
        attacker, stretch = self._pending.result()
        if person_point:
            attacker.estimator.person.point = person_point
        self._attacker.close()
        set_torch_threads(live=self._live)
        self._attacker = attacker
        self._stretch = stretch.model_copy(update={"index": self._stretch.index + 1})
        return True

    def start_stretch(self, name: str, value: object) -> None:
        """Start a stretch with a new value of the setting `name`, which the attack does not read."""
        settings = self._stretch.settings | {name: value}
        self._stretch = self._stretch.model_copy(update={"index": self._stretch.index + 1, "settings": settings})

    def _build_attacker(self, settings: Settings) -> tuple[Attacker, Stretch]:
        from streamer.attacks.attacker import Attacker  # the parent process imports this module too

        defense = None
        if settings.adaptive:
            defense = select_known_defense(load_defense(settings.defense, seed=settings.seed), alarm=settings.alarm)
        # With an unchanged choice, keep following a clicked person, who has moved since the click.
        if settings.person != self._following_estimator.person.choice:
            self._following_estimator = self._estimator.following(settings.person)
        attacker = Attacker(settings, self._following_estimator, device=self._device, defense=defense, live=self._live)
        return attacker, create_stretch(settings, attacker, self._estimator).model_copy(update={"live": self._live})
