"""A video file as a source."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from streamer.errors import UserError
from streamer.sources.decoded_frame import DecodedFrame, PictureSource
from streamer.sources.limits import (
    DECODER_LIMIT_OPTIONS,
    DEFAULT_FPS,
    MAX_FRAME_GAP_S,
    check_frame_size,
    select_plausible_fps,
)

TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render these text files as video
TS_PACKET_SIZES = (188, 192, 204)  # bytes
MAX_SINGLE_THREAD_PIXELS = 1920 * 1080  # up to this frame size, decoder threads only add CPU time
DURATION_TOLERANCE_S = 0.25  # between a complete file's declared duration and the end of its last packet


def _measure_fps(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the mean frame rate of the first 120 packets, for a file that declares no plausible rate."""
    timestamps: list[int] = []
    with suppress(av.FFmpegError):
        timestamps.extend(packet.pts for packet in islice(container.demux(stream), 120) if packet.pts is not None)
    gaps_s = np.diff(sorted(timestamps)) * float(stream.time_base or 0)
    gaps_s = gaps_s[gaps_s <= MAX_FRAME_GAP_S]
    return float(1 / gaps_s.mean()) if gaps_s.any() else DEFAULT_FPS


def _get_stream_priority(stream: av.VideoStream) -> tuple[int, ...]:
    """Return a sort key that prefers, as players do: multiple frames, then the default disposition, then size."""
    decoder = stream.cctx
    if decoder is None:
        return ()
    return stream.frames != 1, Disposition.default in stream.disposition, decoder.width * decoder.height


class PixelAspectTracker:
    """Tracks the pixel aspect ratio of each frame. PyAV exposes only the decoder's, which leads by a few frames."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._decoder = stream.cctx
        self._declared_ratio = float(stream.sample_aspect_ratio or 1)
        self._declared_size = (self._decoder.width, self._decoder.height)
        self._is_set_by_container = self._declared_ratio != float(self._decoder.sample_aspect_ratio or 1)
        self._ratio = self._declared_ratio

    def update_ratio(self, image: av.VideoFrame) -> float:
        """Return the pixel aspect ratio of `image`, which must be the stream's next decoded frame."""
        size = (image.width, image.height)
        if not self._is_set_by_container and image.key_frame and size == (self._decoder.width, self._decoder.height):
            fallback_ratio = self._declared_ratio if size == self._declared_size else 1
            self._ratio = float(self._decoder.sample_aspect_ratio or fallback_ratio)
        return self._ratio


class VideoSource(PictureSource):
    """The constructor decodes the first frame, and raises `UserError` if `path` is not a usable video."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = Path(path).absolute()  # so that FFmpeg does not parse a colon in the name as a protocol
        self._closed = False
        with self._open_container() as container:
            stream = self._select_stream(container)
            self.fps = select_plausible_fps(stream.guessed_rate, stream.average_rate) or _measure_fps(container, stream)
        with closing(self.read_decoded_frames()) as decoded_frames:
            first_frame = next(decoded_frames, None)
        if first_frame is None:
            raise UserError(f"{self.name} contains no frame that can be decoded. Copy or export the video again.")
        check_frame_size(self.name, first_frame.image.width, first_frame.image.height)
        self.notice = first_frame.color_notice or self.notice

    def read_decoded_frames(self) -> Generator[DecodedFrame]:
        with self._open_container() as container:
            stream = self._select_stream(container)
            aspect_tracker = PixelAspectTracker(stream)
            offset_s = None  # the stream's timestamp minus `time_s`
            time_s = -1 / self.fps
            for image in self._decode_stream(container, stream):
                ticks = image.dts if container.format.name == "avi" else image.pts  # AVI stores no pts
                timestamp_s = None if ticks is None or not stream.time_base else float(ticks * stream.time_base)
                if (
                    timestamp_s is not None
                    and offset_s is not None
                    and 0 < timestamp_s - offset_s - time_s <= MAX_FRAME_GAP_S
                ):
                    time_s = timestamp_s - offset_s
                else:  # the first frame, an elementary stream, or a discontinuity in concatenated files
                    time_s += 1 / self.fps
                    offset_s = None if timestamp_s is None else timestamp_s - time_s
                yield DecodedFrame(image, time_s, pixel_aspect_ratio=aspect_tracker.update_ratio(image))

    def close(self) -> None:
        self._closed = True

    def _open_container(self) -> InputContainer:
        try:
            if not self._path.stat().st_size:
                raise UserError(f"{self.name} is empty. Copy or record the video again.")
            return av.open(str(self._path), "r", options=DECODER_LIMIT_OPTIONS | {"pattern_type": "none"})
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(f"Cannot read {self.name}: {error.strerror}. Check the path and its permissions.") from None
        except av.FFmpegError:
            raise UserError(
                f"{self.name} is not a video, or was truncated before its index was written. Check that it plays."
            ) from None

    def _select_stream(self, container: InputContainer) -> av.VideoStream:
        """Return the video stream that a player would select. Cover art is excluded."""
        streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
        if not streams or container.format.name in TEXT_FORMATS:
            cause = "contains only audio" if container.streams.audio else "is not a video"
            raise UserError(f"{self.name} {cause}. Pass a video file or a directory of images.")
        stream = max(streams, key=_get_stream_priority)
        decoder = stream.cctx
        if decoder is None:
            raise UserError(f"{self.name} uses a codec for which FFmpeg has no decoder. Convert it to H.264.")
        check_frame_size(self.name, decoder.width, decoder.height)
        if decoder.width * decoder.height > MAX_SINGLE_THREAD_PIXELS:
            decoder.thread_type = "AUTO"
        return stream

    def _decode_stream(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Yield every decodable frame of `stream`, and report corruption or truncation in `notice`."""
        end_s = 0.0
        is_truncated = False
        pending_packet = None  # decoded one packet late, because the last packet of a truncated file is incomplete
        try:
            for packet in container.demux():
                if self._closed:
                    return
                if packet.pts is not None and packet.time_base:
                    end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream and packet.size:
                    if pending_packet is not None:
                        yield from self._decode_packet(stream, pending_packet)
                    pending_packet = packet
                    is_truncated = packet.is_corrupt
        except av.FFmpegError:
            is_truncated = True
        if container.format.name == "mpegts":  # MPEG-TS declares no duration
            is_truncated = is_truncated or all((container.size or 0) % size for size in TS_PACKET_SIZES)
        if pending_packet is not None and not is_truncated:
            yield from self._decode_packet(stream, pending_packet)
        yield from self._decode_packet(stream, None)
        declared_duration_s = (container.duration or 0) / av.time_base
        if is_truncated or 0 < end_s < declared_duration_s - max(DURATION_TOLERANCE_S, 2 / self.fps):
            self.notice = f"The file is truncated: it ends after {end_s:.1f} s."

    def _decode_packet(self, stream: av.VideoStream, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        try:
            images = stream.decode(packet)
        except av.FFmpegError:
            self.notice = "The file is corrupt or truncated: some frames were skipped."
            return []
        if any(image.is_corrupt for image in images):
            self.notice = "The file is corrupt or truncated: some frames are incomplete."
        return images
