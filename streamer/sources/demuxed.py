"""Base class of live streams that FFmpeg demuxes. Packets are decoded on arrival, and stale frames are dropped."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer

from streamer.errors import UserError
from streamer.sources.limits import DEFAULT_FPS, check_frame_size, select_plausible_fps
from streamer.sources.live import MAX_FRAME_AGE_S, LiveSource

# By default FFmpeg probes a second of video, which is stale by the time it is decoded.
MINIMAL_PROBE_OPTIONS = {"probesize": "32", "analyzeduration": "0"}
MAX_PUBLISH_BACKLOG_S = 0.2  # above it, frames are decoded but not published
MAX_DECODE_BACKLOG_S = 2.0  # above it, packets are discarded until a keyframe


class BacklogEstimator:
    """Estimates how far decoding lags behind the sender.

    A wait of normal length for a packet proves that the queue was empty, and resets the estimate. A slow sender, or
    one with a wrong clock, therefore adds no backlog.
    """

    def __init__(self) -> None:
        self.backlog_s = 0.0
        self._previous_timestamp_s: float | None = None

    def add_packet(self, wait_s: float, decode_s: float, timestamp_s: float | None) -> None:
        """Update `backlog_s`.

        Args:
            wait_s: Seconds spent waiting for the packet.
            decode_s: Seconds spent decoding it.
            timestamp_s: Its decoding timestamp in seconds, or None if it has none.
        """
        previous_s = self._previous_timestamp_s
        duration_s = 1 / DEFAULT_FPS if timestamp_s is None or previous_s is None else max(timestamp_s - previous_s, 0)
        stall_s = wait_s if wait_s > MAX_FRAME_AGE_S and previous_s is not None else 0
        queued_s = 0 if duration_s / 2 < wait_s <= MAX_FRAME_AGE_S and duration_s else self.backlog_s
        self.backlog_s = max(queued_s + stall_s + decode_s - duration_s, 0)
        self._previous_timestamp_s = timestamp_s


class DemuxedSource(LiveSource):
    def _decode_stream(self, container: InputContainer, fallback_fps: float | None = None) -> None:
        """Publish frames until the stream ends. `fallback_fps` applies if the bitstream declares no frame rate."""
        if not container.streams.video or container.streams.video[0].cctx is None:
            raise UserError(f"The stream has no video that can be decoded; choose H.264. Source: {self.name}")
        stream = container.streams.video[0]
        decoder = stream.cctx
        estimator = BacklogEstimator()
        has_keyframe = False  # HEVC decodes grey frames before the first keyframe
        is_discarding = False
        wait_start_s = time.perf_counter()
        for packet in self._read_packets(container, stream):
            arrival_s = time.perf_counter()
            if is_discarding and packet.is_keyframe and estimator.backlog_s < MAX_PUBLISH_BACKLOG_S:
                is_discarding = False
                decoder.flush_buffers()
            elif estimator.backlog_s > MAX_DECODE_BACKLOG_S:
                is_discarding = True
                self.notice = (
                    f"Decoding fell behind by over {MAX_DECODE_BACKLOG_S:g} s, and resumes at a keyframe. "
                    "If this recurs, send a lower resolution."
                )
            images = []
            with suppress(av.InvalidDataError):
                images = [] if is_discarding else stream.decode(packet)
            timestamp_s = None if packet.dts is None or not packet.time_base else float(packet.dts * packet.time_base)
            estimator.add_packet(arrival_s - wait_start_s, time.perf_counter() - arrival_s, timestamp_s)
            wait_start_s = time.perf_counter()
            has_keyframe = has_keyframe or any(image.key_frame for image in images)
            if images and has_keyframe and estimator.backlog_s < MAX_PUBLISH_BACKLOG_S:
                check_frame_size(self.name, images[-1].width, images[-1].height)
                self.fps = select_plausible_fps(decoder.framerate, fallback_fps, stream.average_rate) or DEFAULT_FPS
                self._publish_image(images[-1], decoder)

    def _read_packets(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet[Any]]:
        while True:
            try:
                for packet in container.demux(stream):
                    if self._closed.is_set():
                        return
                    if packet.size:
                        yield packet
                return
            except BlockingIOError:  # AVFoundation has no frame yet
                if self._closed.wait(0.002):
                    return
