"""The two ends of the WebRTC transport."""

import threading
import time
from collections import deque
from contextlib import ExitStack, closing
from typing import NamedTuple

import av
from pydantic import ValidationError

from streamer.arrays import Rgb
from streamer.attacks.frames import PerturbedFrame
from streamer.errors import UserError
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.frames import Delivery, OutgoingFrames, ReceivedFrames, list_distinct_streams
from streamer.pipeline.metadata import MAX_PEOPLE, CompactTruth, FrameMetadata
from streamer.pipeline.realtime import messages
from streamer.pipeline.realtime.messages import EndMessage, HelloMessage
from streamer.relay.channel import Message
from streamer.relay.colour import to_rgb, wrap_yuv_planes
from streamer.relay.receiver import Pair, Receiver
from streamer.relay.sender import Sender
from streamer.storage.recording import RunRecorder

MAX_QUEUED_DELIVERIES = 10_000
POLL_INTERVAL_S = 0.05
LAST_FRAME_TIMEOUT_S = 1.0  # how long after the end message the last frame may still arrive


class WebRtcTransmitter:
    """The sending end. Each stretch restarts the encoders."""

    def __init__(self, link: Sender) -> None:
        self._link = link
        self._stretch_index: int | None = None
        self._last_metadata: str | None = None

    def send_frames(self, outgoing: OutgoingFrames) -> None:
        """Encode and send the streams' next frames, with the metadata inside the control stream."""
        metadata = outgoing.metadata
        self._configure_encoders(metadata.sent.stretch, metadata.fps)
        if truth := outgoing.source.truth:
            people = [CompactTruth.from_truth(person) for person in truth[:MAX_PEOPLE]]
            metadata = metadata.model_copy(update={"people": people})
        self._last_metadata = metadata.model_dump_json(exclude_defaults=True)
        self._link.send(
            metadata.sent.frame,
            outgoing.images["control"],
            _get_encoder_input(outgoing.perturbed),
            self._last_metadata.encode(),
            floor_rgb=outgoing.images.get("floor"),
        )

    def publish_frame(self, frame_index: int, perturbed: PerturbedFrame, stretch: Stretch, fps: float) -> None:
        """Send only the perturbed frame, without metadata, as a media server expects it."""
        self._configure_encoders(stretch, fps)
        self._link.send(frame_index, perturbed.rgb, _get_encoder_input(perturbed))

    def end_stream(self, *, complete: bool) -> None:
        end = EndMessage(complete=complete, encoder=self._link.encoder_name, last_metadata=self._last_metadata)
        self._link.tell({messages.END: end.model_dump()})

    def _configure_encoders(self, stretch: Stretch, fps: float) -> None:
        if stretch.index != self._stretch_index:
            self._stretch_index = stretch.index
            self._link.set_bitrate(stretch.settings["bitrate"])
            self._link.restart_encoders(fps)


class Arrivals(NamedTuple):
    """What `ReceiveQueue` received since it was last polled."""

    deliveries: list[Delivery]
    newest: Pair | None  # the decoded frames of the last delivery
    ended: bool = False
    lost_last: FrameMetadata | None = None  # at the end: the metadata of a last frame that never arrived


class ReceiveQueue:
    """The receiving end. It keeps every frame's metadata, but only the newest frame's images."""

    def __init__(self, address: str) -> None:
        self.end_message: EndMessage | None = None
        self.recorder: RunRecorder | None = None  # of the control and the perturbed stream
        self._hello: HelloMessage | None = None
        self._changed = threading.Condition()
        self._deliveries: deque[Delivery] = deque(maxlen=MAX_QUEUED_DELIVERIES)
        self._newest: Pair | None = None
        self._last_received_index = -1
        self._last_sent: FrameMetadata | None = None
        self._ended_at: float | None = None
        self._error: UserError | None = None
        self.link = Receiver(
            address=address, on_pair=self._on_frames, on_message=self._on_message, on_close=self._mark_ended
        )

    def poll_hello(self) -> HelloMessage | None:
        """Wait for `POLL_INTERVAL_S`, and return the hello message of a remote sender if it has arrived."""
        time.sleep(POLL_INTERVAL_S)
        if self._error or (self._ended_at and not self._hello):
            raise self._error or UserError("The sender disconnected before its first frame. See its own message.")
        return self._hello

    def poll_frames(self) -> Arrivals:
        """Wait up to `POLL_INTERVAL_S` for a frame, and empty the queue."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest, POLL_INTERVAL_S)
            arrivals = Arrivals(list(self._deliveries), self._newest)
            self._deliveries.clear()
            self._newest = None
            last_sent = self._last_sent
            missing = last_sent if last_sent and last_sent.sent.frame > self._last_received_index else None
        if self._error:
            raise self._error
        if arrivals.newest or self._ended_at is None:
            return arrivals
        if missing and time.perf_counter() < self._ended_at + LAST_FRAME_TIMEOUT_S:
            return arrivals
        return Arrivals([], None, ended=True, lost_last=missing)

    def close(self) -> None:
        with ExitStack() as stack:
            if self.recorder:
                stack.enter_context(closing(self.recorder))
            self.link.close()

    # The remaining methods run on the link's thread.

    def _on_frames(self, frames: Pair) -> None:
        try:
            metadata = FrameMetadata.model_validate_json(frames.note)
            if self.recorder:
                self.recorder.add((frames.control, frames.perturbed), metadata.fps)
        except (ValidationError, UserError) as error:
            self._store_error(error)
            return
        if metadata.sent.frame != frames.frame_id:  # only the link's frame IDs are known to increase
            sent = metadata.sent.model_copy(update={"frame": frames.frame_id})
            metadata = metadata.model_copy(update={"sent": sent})
        with self._changed:
            self._deliveries.append(Delivery(metadata, metadata.ready_at, frames.decoded_at))
            self._newest = frames
            self._last_received_index = frames.frame_id
            self._changed.notify()

    def _on_message(self, message: Message) -> None:
        try:
            if messages.HELLO in message:
                self._hello = HelloMessage.model_validate(message[messages.HELLO])
            elif messages.END in message:
                self.end_message = EndMessage.model_validate(message[messages.END])
                if self.end_message.last_metadata:
                    self._last_sent = FrameMetadata.model_validate_json(self.end_message.last_metadata)
                self._mark_ended()
        except ValidationError as error:
            self._store_error(error)

    def _mark_ended(self) -> None:
        self._ended_at = self._ended_at or time.perf_counter()

    def _store_error(self, error: ValidationError | UserError) -> None:
        if isinstance(error, ValidationError):
            details = error.errors()[0]
            field = ".".join(map(str, details["loc"])) or "the message"
            error = UserError(
                f"Invalid {error.title} from the sender: {field!r:.100}: {details['msg']}. "
                "Use the same version of posedrift on both hosts."
            )
        self._error = error


def convert_frames(frames: Pair, delivery: Delivery) -> ReceivedFrames:
    """Convert the decoded frames to RGB. This is done only for the frames that are scored."""
    metadata = delivery.metadata
    decoded = {"control": frames.control, "floor": frames.floor, "perturbed": frames.perturbed}
    streams = list_distinct_streams(metadata.sent.stretch)
    images = {stream: to_rgb(frame) for stream in streams if (frame := decoded[stream])}
    return ReceivedFrames(images, delivery, [person.to_truth() for person in metadata.people])


def _get_encoder_input(perturbed: PerturbedFrame) -> Rgb | av.VideoFrame:
    """A GPU has already converted the frame to YUV."""
    return perturbed.rgb if perturbed.yuv is None else wrap_yuv_planes(perturbed.yuv)
