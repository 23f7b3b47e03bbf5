"""Wraps a source to give it a constant even frame size, a capped frame rate, and optional looping."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from streamer.geometry import Box, Size
from streamer.runtime.files import escape_control_characters
from streamer.sources.base import Frame, Source
from streamer.sources.decoded_frame import DecodedFrame, PictureSource, RgbConverter

MAX_LOOP_CACHE_BYTES = 100_000_000
DEFAULT_MAX_FPS = 60.0  # the highest rate of live streams; above it, each frame would get too few bits


def _scale_size(size: Size, scale: float) -> Size:
    return max(round(size[0] * scale), 2), max(round(size[1] * scale), 2)


def _round_down_to_even(size: Size) -> Size:
    return size[0] // 2 * 2, size[1] // 2 * 2


class NormalizedSource(Source):
    """A source whose frames the codec accepts.

    Args:
        source: The source to wrap.
        max_side: Frames are scaled down until neither side exceeds this, in pixels.
        fps: The maximum frame rate, or None for DEFAULT_MAX_FPS.
        loop: Whether to repeat `source`, with increasing timestamps. Ignored for a live source.
    """

    def __init__(self, source: Source, *, max_side: int, fps: float | None, loop: bool) -> None:
        self.source = source
        self.name = escape_control_characters(source.name)
        self.live = source.live
        self.offer_handlers = source.offer_handlers
        self._max_side = max_side
        self._requested_fps = fps
        self._loop = loop and not source.live
        self._closed = False

    @property
    def fps(self) -> float:  # type: ignore[override]
        return min(self.source.fps, self._max_fps or self.source.fps)

    @property
    def notice(self) -> str:  # type: ignore[override]
        notice = self.source.notice
        if self._max_fps != self._requested_fps:
            notice += (
                f" The video's {self.source.fps:.0f} fps are reduced to {DEFAULT_MAX_FPS:.0f}; --fps sets another rate."
            )
        return escape_control_characters(notice.strip())

    @property
    def _max_fps(self) -> float | None:
        return self._requested_fps or (DEFAULT_MAX_FPS if round(self.source.fps) > DEFAULT_MAX_FPS else None)

    def frames(self) -> Iterator[Frame]:
        loop_start_s = 0.0
        cache: list[Frame] = []
        while True:
            frame = None
            for frame in cache or self._decode_frames(cache):
                if self._closed:
                    return
                yield replace(frame, time_s=loop_start_s + frame.time_s)
            if frame is None or not self._loop:
                return
            loop_start_s += frame.time_s + 1 / self.fps

    def end_session(self) -> None:
        self.source.end_session()

    def close(self) -> None:
        self._closed = True
        self.source.close()

    def _decode_frames(self, cache: list[Frame]) -> Iterator[Frame]:
        """Yield one iteration of the source. If it loops and fits in MAX_LOOP_CACHE_BYTES, also fill `cache`."""
        source = self.source
        converter = RgbConverter()
        first_size = None
        remaining_bytes = MAX_LOOP_CACHE_BYTES if self._loop else 0
        decoded_frames = (
            source.read_decoded_frames()
            if isinstance(source, PictureSource)
            else map(DecodedFrame.from_frame, source.frames())
        )
        for decoded_frame in self._limit_frame_rate(decoded_frames):
            first_size = first_size or decoded_frame.display_size
            frame = self._resize_frame(decoded_frame, first_size, converter)
            remaining_bytes -= frame.rgb.nbytes
            cache.append(frame)
            if remaining_bytes < 0:
                cache.clear()
            yield frame

    def _limit_frame_rate(self, decoded_frames: Iterator[DecodedFrame]) -> Iterator[DecodedFrame]:
        next_time_s = 0.0
        for decoded_frame in decoded_frames:
            # Recomputed for each frame, because a publisher's frame rate is known only once it sends.
            period_s = 1 / self._max_fps if self._max_fps else 0.0
            tolerance_s = min(period_s, 1 / self.source.fps) / 4  # for rounded timestamps and camera jitter
            if decoded_frame.time_s >= next_time_s - tolerance_s:
                next_time_s = max(next_time_s + period_s, decoded_frame.time_s + period_s / 2)
                yield decoded_frame

    def _resize_frame(self, decoded_frame: DecodedFrame, first_size: Size, converter: RgbConverter) -> Frame:
        """Return the frame at the output size that `first_size` determines, letterboxed if its aspect ratio differs."""
        display_size = decoded_frame.display_size
        scale = min(self._max_side / max(first_size), 1)
        height, width = _round_down_to_even(_scale_size(first_size, scale))
        if display_size != first_size:
            scaled_size = _scale_size(display_size, min(height / display_size[0], width / display_size[1]))
        elif scale == 1:
            scaled_size = _scale_size(display_size, 1)  # cropping an odd row or column avoids resampling
        else:
            scaled_size = (height, width)
        rgb = decoded_frame.to_rgb(scaled_size, converter)[:height, :width]
        padding_y = height - rgb.shape[0]
        padding_x = width - rgb.shape[1]
        top = padding_y // 2
        left = padding_x // 2
        if padding_y or padding_x:
            rgb = cv2.copyMakeBorder(rgb, top, padding_y - top, left, padding_x - left, cv2.BORDER_CONSTANT)
        box_scale = np.tile((scaled_size[1] / display_size[1], scaled_size[0] / display_size[0]), 2)
        truth = tuple(
            replace(person, box=Box(*(box_scale * person.box + (left, top) * 2).tolist()))
            for person in decoded_frame.truth
        )
        return Frame(np.ascontiguousarray(rgb), decoded_frame.time_s, truth)
