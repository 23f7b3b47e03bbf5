"""Decoded frames in their native pixel format, so that a dropped frame costs no RGB conversion."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from streamer.arrays import Rgb
from streamer.geometry import Size
from streamer.pose import GroundTruth
from streamer.sources.base import Frame, Source

FAST_CONVERSION_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p"}
HDR_TRANSFER_CHARACTERISTICS = {16, 18}  # PQ, HLG
HDR_NOTICE = "The video is HDR and is not tone-mapped, so its colours are desaturated."
# By the number of counterclockwise quarter turns.
ROTATE_CODES = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class RgbConverter:
    """Scales and converts frames by their own colour matrix and range, reusing FFmpeg's contexts between frames."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._color_converter = VideoReformatter()

    def convert_image(self, image: av.VideoFrame, height: int, width: int) -> Rgb:
        """Return `image` as a (height, width, 3) uint8 RGB array."""
        if (height, width) != (image.height, image.width):
            # Scaling the YUV planes first halves the time, because the conversion then takes FFmpeg's fast path.
            pixel_format = None if image.format.name in FAST_CONVERSION_FORMATS else "rgb24"
            image = self._scaler.reformat(
                image, width, height, pixel_format, interpolation=Interpolation.AREA, threads=1
            )
        return self._color_converter.reformat(image, format="rgb24", threads=1).to_ndarray()


@dataclass(frozen=True)
class DecodedFrame:
    """A `Frame` before scaling, rotation and RGB conversion."""

    image: av.VideoFrame
    time_s: float
    truth: tuple[GroundTruth, ...] = ()
    pixel_aspect_ratio: float = 1.0  # width / height of one stored pixel

    @classmethod
    def from_frame(cls, frame: Frame) -> DecodedFrame:
        return cls(av.VideoFrame.from_numpy_buffer(frame.rgb, format="rgb24"), frame.time_s, frame.truth)

    @property
    def display_size(self) -> Size:
        """(height, width) after rotation, in square pixels."""
        height = self.image.height
        width = max(round(self.image.width * self.pixel_aspect_ratio), 1)
        quarter_turns, _ = self._read_orientation()
        return (width, height) if quarter_turns % 2 else (height, width)

    @property
    def color_notice(self) -> str:
        """The notice for a frame whose colours `to_rgb` does not reproduce, or an empty string."""
        return HDR_NOTICE if self.image.color_trc in HDR_TRANSFER_CHARACTERISTICS else ""

    def to_rgb(self, size: Size, converter: RgbConverter) -> Rgb:
        """Scale, convert and rotate the image.

        Args:
            size: (height, width) of the result, in pixels.
            converter: The converter of this frame's stream.

        Returns:
            An upright (height, width, 3) uint8 array.
        """
        quarter_turns, is_flipped = self._read_orientation()
        rgb = converter.convert_image(self.image, *(size[::-1] if quarter_turns % 2 else size))
        if is_flipped:
            rgb = cv2.flip(rgb, 0)
        return cv2.rotate(rgb, ROTATE_CODES[quarter_turns]) if quarter_turns else rgb

    def _read_orientation(self) -> tuple[int, bool]:
        """Return the display matrix's counterclockwise quarter turns, and whether a vertical flip precedes them."""
        display_matrix = self.image.side_data.get("DISPLAYMATRIX")
        if display_matrix is None:
            return 0, False
        (a, b), (c, d) = np.frombuffer(bytes(display_matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        return round(math.atan2(-b, a) / (math.pi / 2)) % 4, a * d < b * c


class PictureSource(Source):
    """A source that can defer RGB conversion to its consumer."""

    @abstractmethod
    def read_decoded_frames(self) -> Iterator[DecodedFrame]:
        """Yield the same sequence as `frames`, without conversion."""

    def frames(self) -> Iterator[Frame]:
        converter = RgbConverter()
        for decoded_frame in self.read_decoded_frames():
            rgb = decoded_frame.to_rgb(decoded_frame.display_size, converter)
            yield Frame(np.ascontiguousarray(rgb), decoded_frame.time_s, decoded_frame.truth)
