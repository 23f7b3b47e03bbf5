"""Low-latency H.264 at a fixed bitrate: one frame in, one frame out."""

from contextlib import suppress
from fractions import Fraction
from functools import cache

import av
import numpy as np
from av.video.frame import PictureType

from streamer.geometry import Size
from streamer.relay.colour import convert_to_yuv_frame
from streamer.relay.label import FrameLabel, read_label

X264 = "libx264"
NVENC = "h264_nvenc"
BUFFER_S = 0.25
KEYFRAME_INTERVAL = 250  # frames
OPTIONS = {
    X264: {"preset": "ultrafast", "tune": "zerolatency"},
    NVENC: {"preset": "p1", "tune": "ull", "rc": "cbr", "delay": "0", "zerolatency": "1", "no-scenecut": "1"},
}


class Encoder:
    """A constant-bitrate encoder for one stream.

    Args:
        size: The frame's (height, width).
        bitrate: In bits per second.
        fps: The nominal frame rate.
        name: `X264` or `NVENC`.
    """

    def __init__(self, size: Size, bitrate: int, fps: float, name: str = X264) -> None:
        context = av.CodecContext.create(name, "w")
        assert isinstance(context, av.VideoCodecContext)
        context.height, context.width = size
        context.pix_fmt = "yuv420p"
        context.framerate = rate = Fraction(fps).limit_denominator(1001)
        context.time_base = 1 / rate
        context.bit_rate = bitrate
        context.gop_size = KEYFRAME_INTERVAL
        context.max_b_frames = 0
        context.thread_count = 1  # with more, x264's rate control depends on timing
        rate_limits = {"maxrate": str(bitrate), "bufsize": str(round(bitrate * BUFFER_S))}
        context.options = {**OPTIONS[name], **rate_limits, "profile": "baseline", "forced-idr": "1"}
        context.open()
        self._context = context
        self._frame_index = 0

    def encode(self, frame: av.VideoFrame, keyframe: bool) -> tuple[bytes, bool]:
        """Encode one frame.

        Args:
            frame: In yuv420p. Its timestamp and picture type are overwritten.
            keyframe: Whether to force a keyframe.

        Returns:
            An Annex B access unit, and whether it is a keyframe.
        """
        frame.pts = self._frame_index
        frame.time_base = self._context.time_base
        frame.pict_type = PictureType.I if keyframe else PictureType.NONE
        self._frame_index += 1
        (packet,) = self._context.encode(frame)
        return bytes(packet), packet.is_keyframe


def open_encoders(count: int, size: Size, bitrate: int, fps: float, nvenc: bool) -> tuple[str, list[Encoder]]:
    """Return a codec name and `count` identical `Encoder`s.

    With `nvenc`, NVENC is tried first. The fallback is x264, since a GPU may reject the size or a second session.
    """
    if nvenc and is_nvenc_available():
        with suppress(av.FFmpegError):
            return NVENC, [Encoder(size, bitrate, fps, NVENC) for _ in range(count)]
    return X264, [Encoder(size, bitrate, fps) for _ in range(count)]


@cache
def is_nvenc_available() -> bool:
    """Return whether NVENC can encode a test frame. FFmpeg lists the codec even without a GPU."""
    try:
        Encoder((256, 256), 1_000_000, 30, NVENC).encode(
            convert_to_yuv_frame(np.zeros((256, 256, 3), np.uint8)), keyframe=True
        )
    except av.FFmpegError, ValueError:
        return False
    return True


class Decoder:
    """Decodes a frame only if it and every frame since its keyframe arrived intact."""

    def __init__(self) -> None:
        self._context = av.CodecContext.create("h264", "r")
        self._context.thread_count = 1
        self._context.options = {"ec": "0"}  # no error concealment: the label's checksum keeps damaged frames out
        self._next_serial: int | None = None

    def decode(self, unit: bytes) -> tuple[FrameLabel, av.VideoFrame] | None:
        """Decode a labelled access unit. Returns its label and frame, or None if a keyframe is required."""
        expected_serial = self._next_serial
        self._next_serial = None
        label = read_label(unit)
        if label is None or not (label.keyframe or label.serial == expected_serial):
            return None
        try:
            frames = self._context.decode(av.Packet(unit))
        except av.FFmpegError:
            return None
        if len(frames) != 1 or frames[0].is_corrupt:
            return None
        self._next_serial = label.serial + 1
        return label, frames[0]
