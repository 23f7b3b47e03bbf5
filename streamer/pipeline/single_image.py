"""The pipeline as the paper evaluates it: independent images, a given crop, and no codec."""

import time
from dataclasses import replace

from streamer.arrays import Rgb
from streamer.attacks.attacker import Attacker
from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.stats import AttackStats
from streamer.config.settings import Settings
from streamer.estimators.base import Estimator
from streamer.estimators.person import PersonChoice
from streamer.geometry import Box, Crop
from streamer.metrics.frame_record import FrameRecord, Stretch
from streamer.pipeline.frames import STREAMS, CapturedFrame, ProcessedFrame, Stream
from streamer.pipeline.receiver import ReceiverStage
from streamer.pipeline.sender import Perturber, SenderStage, create_stretch
from streamer.pipeline.transports import IdentityTransport
from streamer.pose import Pose
from streamer.sources.base import Frame

# These compare consecutive frames, or describe a stream's link and timing.
VIDEO_ONLY_FIELDS = {"flicker", "motion", "link_psnr_db", "estimate_cpu_ms", "warm_up", "latency_ms", "started_ms"}
NOMINAL_FPS = 1.0  # the metadata needs a rate, which nothing reads without a codec


class _FixedCrop(Perturber):
    """Perturbs and estimates the current image in one given crop."""

    def __init__(self, estimator: Estimator, attacker: Attacker, stretch: Stretch) -> None:
        self._estimator = estimator
        self._attacker = attacker
        self._stretch = stretch

    def set_image(self, rgb: Rgb, crop: Crop | None, box: Box | None) -> None:
        self._rgb = rgb
        self._crop = crop
        self._box = box
        self._control = self._estimator.estimate(rgb, crop) if crop else None

    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        if self._control is None:
            return PerturbedFrame(frame.rgb, None, AttackStats()), self._stretch
        return self._attacker.perturb(frame.rgb, truth=frame.truth, crop=self._crop, box=self._box), self._stretch

    def estimate_pose(self, rgb: Rgb, _time_s: float) -> Pose | None:
        if rgb is self._rgb or not (self._control and self._crop):
            return self._control
        pose = self._estimator.estimate(rgb, self._crop)
        # A fixed crop holds no other person, so a pose is never `swapped`, however far it moves.
        return pose and replace(pose, box=self._control.box)


class SingleImagePipeline:
    """Both stages around the identity transport. The attack keeps only to the budget over the person box."""

    def __init__(self, settings: Settings, estimator: Estimator, attacker: Attacker) -> None:
        self.stretch = create_stretch(settings, attacker, estimator)
        self._fixed_crop = _FixedCrop(estimator, attacker, self.stretch)
        with_floor = settings.attack not in ("none", "noise")
        streams: tuple[Stream, ...] = STREAMS if with_floor else ("control", "perturbed")
        self._sender = SenderStage(self._fixed_crop, seed=settings.seed, with_floor=with_floor)
        self._receiver = ReceiverStage(dict.fromkeys(streams, self._fixed_crop.estimate_pose), PersonChoice())

    def process_image(self, index: int, frame: Frame, crop: Crop | None, box: Box | None) -> ProcessedFrame:
        """Attack and score one person in one image.

        Args:
            index: The record's `frame`.
            frame: The image, with that person's ground truth if there is any.
            crop: Used by the attack and by every estimate. None if nobody was found.
            box: The person box that the budget refers to. None uses the estimated one.
        """
        self._fixed_crop.set_image(frame.rgb, crop, box)
        outgoing = self._sender.process_frame(CapturedFrame(frame, index, time.perf_counter(), 0), NOMINAL_FPS)
        received = IdentityTransport().transmit_frames(outgoing)
        record, poses = self._receiver.process_frame(received)
        fields = {name: value for name, value in vars(record).items() if name not in VIDEO_ONLY_FIELDS}
        return ProcessedFrame(FrameRecord(**fields), poses, frame, outgoing.perturbed, received.images)
