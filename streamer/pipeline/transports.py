"""The transports that work within one process. The third, WebRTC, is in `realtime/webrtc.py`."""

import time
from typing import Protocol

from streamer.arrays import Rgb
from streamer.pipeline.frames import STREAMS, Delivery, OutgoingFrames, ReceivedFrames
from streamer.pipeline.stage_cache import UNSHARED, Step, StepKeys
from streamer.relay.local import LocalRelay


class Transport(Protocol):
    def transmit_frames(self, outgoing: OutgoingFrames) -> ReceivedFrames:
        """Return the streams' next frames as the receiver gets them."""


class IdentityTransport:
    """Changes no pixel."""

    def transmit_frames(self, outgoing: OutgoingFrames) -> ReceivedFrames:
        now = time.perf_counter()
        return ReceivedFrames(outgoing.images, Delivery(outgoing.metadata, now, now), outgoing.source.truth)


class CodecTransport:
    """Encodes and decodes each stream, which gives exactly the pixels that WebRTC delivers.

    Args:
        bitrate: Of each stream, in bits per second.
        fps: The source's frame rate.
        step_keys: Shares the codecs, by stream name, with the other pipelines of a sweep.
    """

    def __init__(self, bitrate: int, fps: float, step_keys: StepKeys = UNSHARED) -> None:
        def create_codec() -> Step[Rgb, Rgb]:
            relay = LocalRelay(bitrate, fps)
            return lambda rgb, _time_s: relay(rgb)

        self._codecs = {stream: step_keys.get_step(stream, create_codec) for stream in STREAMS}

    def transmit_frames(self, outgoing: OutgoingFrames) -> ReceivedFrames:
        sent_at = time.perf_counter()
        source = outgoing.source
        images = {stream: self._codecs[stream](rgb, source.time_s) for stream, rgb in outgoing.images.items()}
        return ReceivedFrames(images, Delivery(outgoing.metadata, sent_at, time.perf_counter()), source.truth)
