"""Base class of live sources: it keeps only the newest frame, timestamped on arrival."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace

import av

from streamer.sources.decoded_frame import HDR_NOTICE, DecodedFrame, PictureSource
from streamer.sources.limits import DEFAULT_FPS

MAX_FRAME_AGE_S = 0.5
IDLE_TIMEOUT_S = 2.0
MAX_UNDECODED_PACKETS = 30  # above any decoder's reordering delay
UNDECODED_NOTICE = (
    "Video is arriving, but no frame is being decoded. If this outlasts a keyframe interval, send H.264 at a lower "
    "resolution."
)


class LiveSource(PictureSource):
    """`idle_notice` is the notice before the first frame, and after IDLE_TIMEOUT_S without one."""

    live = True
    fps = DEFAULT_FPS

    def __init__(self, name: str, idle_notice: str) -> None:
        self.name = name
        self.notice = idle_notice
        self._idle_notice = idle_notice
        self._closed = threading.Event()
        self._condition = threading.Condition()
        self._latest_frame: DecodedFrame | None = None
        self._last_arrival_s = 0.0
        self._undecoded_packet_count = 0

    def read_decoded_frames(self) -> Iterator[DecodedFrame]:
        first_arrival_s = None
        while not self._closed.is_set():
            with self._condition:
                if not self._condition.wait_for(lambda: self._latest_frame or self._closed.is_set(), IDLE_TIMEOUT_S):
                    self._set_idle_notice()
                decoded_frame = self._latest_frame
                self._latest_frame = None
            if decoded_frame is not None and time.perf_counter() - decoded_frame.time_s < MAX_FRAME_AGE_S:
                if first_arrival_s is None:
                    first_arrival_s = decoded_frame.time_s
                yield replace(decoded_frame, time_s=decoded_frame.time_s - first_arrival_s)

    def close(self) -> None:
        self._closed.set()
        with self._condition:
            self._condition.notify_all()

    def _set_idle_notice(self) -> None:
        """Report the absence of frames, unless the notice already gives its cause."""
        if self.notice in ("", HDR_NOTICE):
            self.notice = self._idle_notice

    def _count_video_packet(self) -> None:
        """Call it for each packet received. After MAX_UNDECODED_PACKETS without a frame, the notice says so."""
        self._undecoded_packet_count += 1
        if self._undecoded_packet_count == MAX_UNDECODED_PACKETS:
            self.notice = UNDECODED_NOTICE

    def _publish_image(self, image: av.VideoFrame, decoder: av.VideoCodecContext) -> None:
        with self._condition:
            self._last_arrival_s = max(time.perf_counter(), self._last_arrival_s + 1e-4)
            pixel_aspect_ratio = float(decoder.sample_aspect_ratio or 1)
            self._latest_frame = DecodedFrame(image, self._last_arrival_s, pixel_aspect_ratio=pixel_aspect_ratio)
            self._undecoded_packet_count = 0
            self.notice = self._latest_frame.color_notice
            self._condition.notify_all()
