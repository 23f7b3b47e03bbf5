"""An in-process relay for one stream: the link's codec without the network, which changes no pixel."""

from streamer.arrays import Rgb
from streamer.relay.codec import Decoder, Encoder
from streamer.relay.colour import convert_to_yuv_frame, to_rgb
from streamer.relay.label import FrameLabel, add_label


class LocalRelay:
    """Encodes and decodes one stream at `bitrate` bits per second and a nominal `fps`."""

    def __init__(self, bitrate: int, fps: float) -> None:
        self._bitrate = bitrate
        self._fps = fps
        self._serial = 0
        self._encoder: Encoder | None = None
        self._decoder = Decoder()

    def __call__(self, rgb: Rgb) -> Rgb:
        """Return the stream's next frame `rgb`, (height, width, 3) uint8, as a `Receiver` would decode it."""
        frame = convert_to_yuv_frame(rgb)
        self._encoder = self._encoder or Encoder((frame.height, frame.width), self._bitrate, self._fps)
        unit, keyframe = self._encoder.encode(frame, keyframe=False)
        self._serial += 1
        decoded = self._decoder.decode(add_label(unit, FrameLabel(self._serial, self._serial, keyframe, b"")))
        assert decoded  # no packet can be lost in process
        return to_rgb(decoded[1])
