"""Reads a source within a run's limits, and at the source's frame rate if the run is live."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from streamer.config.settings import Settings
from streamer.pipeline.frames import CapturedFrame
from streamer.pipeline.limits import limit_frames
from streamer.pipeline.realtime.queues import DropOldestQueue
from streamer.sources.base import Source

MAX_BACKLOG_FRAMES = 4  # absorbs a short stall of the relay; beyond it, frames are dropped
MAX_CATCH_UP_S = 0.25  # after a longer stall, a file continues from its current position


class SourceReader:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._source = source
        self._settings = settings
        self.exhausted = False  # the source or a limit ended the stream, rather than `stop`
        self.stopped = threading.Event()

    def stop(self) -> None:
        self.stopped.set()
        self._source.close()

    def read_frames(self, on_read: Callable[[CapturedFrame], None], max_delay_s: float) -> Generator[CapturedFrame]:
        """Yield the source's frames. A live run's clock starts when the second frame is requested.

        Args:
            on_read: Called with each frame as soon as it is read, before any queueing.
            max_delay_s: How long the caller may hold a frame back on purpose. The queue has room for that.
        """
        frames = self._pace_frames(on_read)
        # The first frame initializes the attack and the encoders, so no frame is read until it is done.
        yield from frames if self._settings.every_frame else islice(frames, 1)
        queue = DropOldestQueue[CapturedFrame](MAX_BACKLOG_FRAMES + math.ceil(max_delay_s * self._source.fps))
        with ThreadPoolExecutor(1, "reader") as executor:
            reading = executor.submit(_fill_queue, queue, frames)
            try:
                yield from queue
            finally:
                self._source.close()
            reading.result()

    def _pace_frames(self, on_read: Callable[[CapturedFrame], None]) -> Iterator[CapturedFrame]:
        live = not self._settings.every_frame
        first_read_at = origin = 0.0
        for index, frame in enumerate(limit_frames(self._source.frames(), self._settings)):
            now = time.perf_counter()
            if index == 0 or (live and index == 1):
                first_read_at = origin = now - frame.time_s
            elif now - origin - frame.time_s > MAX_CATCH_UP_S:
                origin = now - frame.time_s
            if self.stopped.wait(origin + frame.time_s - now if live and not self._source.live else 0):
                return
            now = time.perf_counter()
            captured = CapturedFrame(frame, index, now, now - first_read_at)
            on_read(captured)
            yield captured
        self.exhausted = not self.stopped.is_set()


def _fill_queue(queue: DropOldestQueue[CapturedFrame], frames: Iterator[CapturedFrame]) -> None:
    try:
        for captured in frames:
            queue.put(captured)
    finally:
        queue.close()
