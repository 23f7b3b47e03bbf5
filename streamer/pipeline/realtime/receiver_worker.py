"""The consumer's process: the receiving end of the link, and the receiver stage behind it."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import cv2

from streamer.arrays import Rgb
from streamer.config.loading import parse_setting
from streamer.config.settings import Settings
from streamer.defenses.alarm import Alarm
from streamer.defenses.registry import load_defense
from streamer.estimators.person import ClickedPerson, PersonChoice
from streamer.estimators.registry import load_estimator
from streamer.metrics.frame_record import FrameRecord, StreamPoses, Stretch
from streamer.pipeline.frames import Delivery
from streamer.pipeline.metadata import FrameMetadata, create_dropped_records
from streamer.pipeline.realtime import messages
from streamer.pipeline.realtime.messages import EndMessage, HelloMessage
from streamer.pipeline.realtime.previews import encode_previews
from streamer.pipeline.realtime.rate_limit import (
    MIN_UNLIMITED_CORES,
    RateLimitedAlarm,
    RateLimiter,
    compute_scoring_period,
)
from streamer.pipeline.realtime.webrtc import ReceiveQueue, convert_frames
from streamer.pipeline.realtime.worker import lower_thread_priority
from streamer.pipeline.receiver import ReceiverStage
from streamer.pipeline.threads import set_torch_threads
from streamer.relay.receiver import Pair
from streamer.runtime.devices import count_cores, count_network_threads, resolve_device
from streamer.storage.recording import RunRecorder

RATE_LIMITED_NICENESS = 2  # below the relay, and above the attack


class RecordBatch(NamedTuple):
    records: list[FrameRecord]  # of consecutive frames
    poses: StreamPoses | None  # of the last record, if it was scored
    ended: bool


class ReceiverWorker:
    """The parent calls `start_stream`, and then `process_arrivals` until the stream has ended."""

    def __init__(self, settings: Settings, address: str) -> None:
        cv2.setNumThreads(count_network_threads())
        self._settings = settings
        self._defense_name = settings.defense
        # A sender may only choose among the defenses named at this end, since a name can be a file of code.
        self._allowed_defenses = {settings.defense}
        self._estimator = load_estimator(settings.estimator, resolve_device(settings.device))
        self._following_estimator = self._estimator
        self._clicked_person: ClickedPerson | None = None  # until its stretch starts
        self._newest_control: tuple[Rgb, float] | None = None  # the last scored frame, and its source time
        self._stretch: Stretch | None = None
        self._previous_metadata: FrameMetadata | None = None
        self._rate_limiter = RateLimiter()
        self._queue = ReceiveQueue(address)

    def answer_offer(self, offer: str) -> str:
        return self._queue.link.answer(offer)

    def get_provenance(self) -> dict[str, Any]:
        return {"device": self._estimator.device, "checksums": self._estimator.checksums}

    def poll_hello(self) -> HelloMessage | None:
        return self._queue.poll_hello()

    def start_stream(self, recorder: RunRecorder, *, live: bool) -> None:
        """Tell the sender to start. `recorder` gets the control and the perturbed stream."""
        self._queue.recorder = recorder
        self._live = live
        self._is_rate_limited = live and count_cores() < MIN_UNLIMITED_CORES and self._estimator.device == "cpu"
        if self._is_rate_limited:
            lower_thread_priority(RATE_LIMITED_NICENESS)
        self._queue.link.tell({messages.NEXT: True})

    def allow_defense(self, name: str, *, notify_sender: bool) -> None:
        """Let the defense `name` run from the first frame of a stretch that names it."""
        load_defense(name)
        self._allowed_defenses.add(name)
        if notify_sender:
            self._queue.link.tell({messages.DEFENSE: name})

    def resolve_click(self, person: str | None) -> None:
        """If `person` is a point, track whoever is there from now on. Raises `UserError` if nobody is."""
        self._clicked_person = None
        choice = PersonChoice(person)
        if choice.point and self._newest_control:
            tracker = self._estimator.following(choice).tracker(body_only=True)
            self._clicked_person = ClickedPerson(choice, tracker, *self._newest_control)

    def get_clicked_point(self) -> tuple[float, float] | None:
        """Return where the clicked person is now, in fractions of the frame's width and height."""
        return self._clicked_person.choice.point if self._clicked_person else None

    def process_arrivals(self, *, with_previews: bool) -> RecordBatch:
        """Score the newest frame once it is due. The frames that arrived before it are `skipped`."""
        self._rate_limiter.wait_until_due()
        arrivals = self._queue.poll_frames()
        if arrivals.newest and not self._live:  # the next frame is encoded while this one is scored
            self._queue.link.tell({messages.NEXT: True})
        records: list[FrameRecord] = []
        poses = None
        for delivery in arrivals.deliveries:
            accepted = delivery._replace(metadata=self._accept_metadata(delivery.metadata, records))
            if arrivals.newest and delivery is arrivals.deliveries[-1]:
                record, poses = self._score_frames(arrivals.newest, accepted, with_previews=with_previews)
            else:
                record = self._stage.skip_frame(accepted)
            records.append(record)
        if self._live and poses and records[-1].frame == 0:  # it took several times as long as later frames will
            self._queue.link.tell({messages.NEXT: True})
        if arrivals.lost_last:
            metadata = self._accept_metadata(arrivals.lost_last, records)
            records.append(FrameRecord(**vars(metadata.sent), status="dropped"))
        return RecordBatch(records, poses, arrivals.ended)

    def get_end_message(self) -> EndMessage | None:
        """Return None if the link closed before the sender's end message."""
        return self._queue.end_message

    def close_link(self) -> None:
        self._queue.link.close()

    def close(self) -> None:
        self._queue.close()

    def _accept_metadata(self, metadata: FrameMetadata, records: list[FrameRecord]) -> FrameMetadata:
        """Return `metadata` with this end's stretch, and append the frames dropped before it to `records`."""
        if self._stretch is None or self._stretch.index != metadata.sent.stretch.index:
            self._stretch = self._start_stretch(metadata.sent.stretch)
        metadata = metadata.with_stretch(self._stretch)
        records += create_dropped_records(self._previous_metadata, metadata, warm_up=self._stage.is_warm_up(metadata))
        self._previous_metadata = metadata
        return metadata

    def _start_stretch(self, sent: Stretch) -> Stretch:
        """Restart the trackers and the alarm. Return the sender's stretch with this end's estimator and defense."""
        estimator = self._estimator
        if (requested := str(sent.settings.get("defense"))) in self._allowed_defenses:
            self._defense_name = requested
        settings = sent.settings | {"estimator": self._settings.estimator, "defense": self._defense_name}
        stretch = sent.model_copy(update={"settings": settings, "parts": estimator.parts, "unit": estimator.unit})
        if self._stretch is None or self._stretch.settings.get("person") != settings.get("person"):
            choice = PersonChoice(parse_setting("person", settings.get("person")))
            if self._clicked_person and self._clicked_person.choice.choice == choice.choice:
                choice = self._clicked_person.choice
                self._clicked_person = None
            self._following_estimator = estimator.following(choice)
        alarm_class = RateLimitedAlarm if self._is_rate_limited else Alarm
        self._stage = ReceiverStage.from_estimator(
            self._following_estimator,
            load_defense(self._defense_name, seed=parse_setting("seed", settings.get("seed"))),
            stretch,
            alarm=alarm_class(self._following_estimator) if self._settings.alarm else None,
            clock=self._queue.link.sender_time,
        )
        return stretch

    def _score_frames(
        self, frames: Pair, delivery: Delivery, *, with_previews: bool
    ) -> tuple[FrameRecord, StreamPoses]:
        started_at = time.perf_counter()
        cpu_started_s = time.thread_time()
        set_torch_threads(live=self._live)
        received = convert_frames(frames, delivery)
        record, poses = self._stage.process_frame(received)
        self._newest_control = (received.images["control"], record.time_s)
        if self._clicked_person:
            self._clicked_person.track_frame(*self._newest_control)
        if with_previews:
            poses = replace(poses, jpegs=encode_previews(received.images["control"], received.images["perturbed"]))
        if self._is_rate_limited:
            pixel_count = frames.control.width * frames.control.height
            period_s = compute_scoring_period(pixel_count, time.thread_time() - cpu_started_s, count_cores())
            self._rate_limiter.schedule_next(started_at, period_s)
        return record, poses
