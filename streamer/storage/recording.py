"""The lossless videos that `--record` stores."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path

import av
import cv2

from streamer.arrays import Rgb
from streamer.storage.files import get_video_path, wrap_write_errors

SENDER_VIDEO_NAMES = ("source", "sent")
RECEIVER_VIDEO_NAMES = ("control", "perturbed")
VIDEO_NAMES = (*SENDER_VIDEO_NAMES, *RECEIVER_VIDEO_NAMES)
LOSSLESS_H264_OPTIONS = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency", "threads": "1", "g": "60"}
UNBUFFERED_MUXER_OPTIONS = {"cluster_size_limit": "0", "flush_packets": "1"}  # or a kill would leave an empty file
# Matroska stores uncompressed RGB only as Video for Windows, whose channel order is BGR. Checksums cost CPU time.
RAW_MUXER_OPTIONS = {"allow_raw_vfw": "1", "write_crc32": "0"}


class RunRecorder:
    """Records several videos of one run. Get one from `RunWriter.create_recorder`."""

    def __init__(self, directory: Path, names: tuple[str, ...], *, realtime: bool) -> None:
        self._paths = [get_video_path(directory, name) for name in names]
        self._realtime = realtime
        self._videos: list[VideoRecorder] = []

    @property
    def is_enabled(self) -> bool:
        return bool(self._paths)

    def add(self, images: Sequence[Rgb | av.VideoFrame], fps: float) -> None:
        """Append one frame to each video.

        Args:
            images: One for each of the recorder's names: (H, W, 3) uint8 RGB, or a decoded frame.
            fps: The videos' frame rate. The first call's value applies.
        """
        if not self.is_enabled:
            return
        if not self._videos:
            self._videos = [VideoRecorder(path, fps, realtime=self._realtime) for path in self._paths]
        for video, image in zip(self._videos, images, strict=True):
            video.add(image)

    def close(self) -> None:
        """Finalize every video, also if one of them fails."""
        with ExitStack() as stack:
            for video in self._videos:
                stack.enter_context(closing(video))


class VideoRecorder:
    """Writes a Matroska file that decodes to exactly the frames added, at a constant rate.

    The file is created with the first frame. Killing the process loses at most the last frame.

    Args:
        path: The file to create.
        fps: The frame rate.
        realtime: Store the frames uncompressed, which takes a tenth of the CPU time of lossless H.264 and five to
            seven times the disk space. A live run shares the CPU with the attack that it records.
    """

    def __init__(self, path: Path, fps: float, *, realtime: bool = False) -> None:
        self._path = path
        self._realtime = realtime
        self._rate = Fraction(fps).limit_denominator(1001)
        options = UNBUFFERED_MUXER_OPTIONS | (RAW_MUXER_OPTIONS if realtime else {})
        self._container = av.open(str(path.absolute()), "w", format="matroska", container_options=options)
        self._stream: av.VideoStream | None = None
        self._frame_count = 0

    def add(self, frame: Rgb | av.VideoFrame) -> None:
        """Append a frame. An (H, W, 3) uint8 array is stored as RGB, and a decoded frame in its own YUV format."""
        if not isinstance(frame, av.VideoFrame):
            pixels: Rgb = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if self._realtime else frame
            frame = av.VideoFrame.from_ndarray(pixels, format="bgr24" if self._realtime else "rgb24")
        self._stream = self._stream or self._open_stream(frame)
        original_pts = frame.pts
        original_time_base = frame.time_base
        frame.pts = self._frame_count
        frame.time_base = 1 / self._rate
        self._frame_count += 1
        with wrap_write_errors(self._path):
            self._container.mux(self._stream.encode(frame))
        frame.pts = original_pts  # the caller may still use the frame
        frame.time_base = original_time_base or frame.time_base

    def _open_stream(self, frame: av.VideoFrame) -> av.VideoStream:
        codec = "rawvideo" if self._realtime else "libx264rgb" if frame.format.is_rgb else "libx264"
        stream = self._container.add_stream(codec, self._rate, {} if self._realtime else LOSSLESS_H264_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.cctx.width = frame.width
        stream.cctx.height = frame.height
        stream.cctx.pix_fmt = frame.format.name
        if not frame.format.is_rgb:  # or the same YUV values would decode to other colors
            stream.cctx.colorspace = frame.colorspace
            stream.cctx.color_range = frame.color_range
        return stream

    def close(self) -> None:
        stream = self._stream
        self._stream = None
        with wrap_write_errors(self._path), self._container:
            if stream:
                self._container.mux(stream.encode())
