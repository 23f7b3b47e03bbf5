"""The sending end of the link."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import Any, NamedTuple

import av
from aiortc import MediaStreamTrack, RTCPeerConnection, RTCRtpSender

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.relay import internals
from streamer.relay.channel import Channel, Message
from streamer.relay.codec import X264, Encoder, open_encoders
from streamer.relay.colour import convert_to_yuv_frame
from streamer.relay.label import MAX_NOTE_BYTES, FrameLabel, add_label
from streamer.relay.peer import CONNECT_TIMEOUT_S, LOOPBACK, Peer, is_loopback

DEFAULT_STREAMS = ("control", "perturbed")  # "floor" may be inserted between them
RTP_CLOCK_HZ = 90_000
MAX_QUEUED_FRAMES = 30
IDLE_TIMEOUT_S = 0.25  # without a new frame, before asking the receiver whether the last one arrived
MAX_RESEND_COUNT = 8  # of one frame, before it is re-encoded as a keyframe
MAX_REPAIR_COUNT = 120  # of one frame, before the link is closed
# The delay after each packet grows by one step each time a frame is re-encoded as a keyframe.
PACING_STEP_S = 0.002
MAX_PACING_DELAY_S = 0.02


def add_h264_track(connection: RTCPeerConnection, track: MediaStreamTrack) -> RTCRtpSender:
    """Add `track` to `connection` as send-only H.264 with retransmission, and return its RTP sender."""
    codecs = RTCRtpSender.getCapabilities("video").codecs
    transceiver = connection.addTransceiver(track, "sendonly")
    transceiver.setCodecPreferences([codec for codec in codecs if codec.mimeType in ("video/H264", "video/rtx")])
    return transceiver.sender


class EncodedTrack(MediaStreamTrack):
    """A bounded queue of encoded frames.

    If the event loop stalls, the oldest frames are dropped. The receiver detects the gap and requests a keyframe.
    """

    kind = "video"

    def __init__(self) -> None:
        super().__init__()
        self.packets: deque[av.Packet[Any]] = deque(maxlen=MAX_QUEUED_FRAMES)
        self.packet_available = asyncio.Event()

    async def recv(self) -> av.Packet[Any]:
        while not self.packets:
            self.packet_available.clear()
            await self.packet_available.wait()
        return self.packets.popleft()


class OutgoingFrame(NamedTuple):
    frame_id: int
    note: bytes
    yuv_frames: list[av.VideoFrame]  # one per stream


class Sender:
    """Encodes and sends one to three streams. The methods are blocking and thread-safe.

    Args:
        bitrate: Of each stream, in bits per second.
        fps: The nominal frame rate, for rate control.
        address: The local IP address to bind.
        nvenc: Whether to use NVENC if it is available.
        on_message: Called with each message from `Receiver.tell`, on the link's thread. It must return quickly.
        streams: The streams to send, of `control`, `floor` and `perturbed`, in that order.
        channel: Whether to open the data channel. Pass False for a generic WHIP server.
        large_packets: Whether to send packets above the usual MTU on loopback.
    """

    def __init__(
        self,
        *,
        bitrate: int,
        fps: float,
        address: str = LOOPBACK,
        nvenc: bool = False,
        on_message: Callable[[Message], None] | None = None,
        streams: tuple[str, ...] = DEFAULT_STREAMS,
        channel: bool = True,
        large_packets: bool = True,
    ) -> None:
        self.encoder_name = X264  # the encoder in use, valid after the first frame
        self.keyframe_requests = 0
        self._large_packets = large_packets  # applies to loopback only
        self._bitrate = bitrate
        self._fps = fps
        self._nvenc = nvenc
        self._streams = streams
        self._encoder_lock = threading.Lock()
        self._encoders: list[Encoder] = []
        self._encoder_config: tuple[int, ...] = ()
        self._keyframe_requested = False
        self._last_frame: OutgoingFrame | None = None
        self._serial = self._resend_count = self._repair_count = self._rtp_timestamp = 0
        self._pacing_delay_s = 0.0
        self._ready = threading.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._tracks = [EncodedTrack() for _ in streams]
        self._encoder_pool = ThreadPoolExecutor(len(streams), "encoder")
        self._peer = Peer(address)
        self._channel = self._peer.run(self._create_tracks_and_channel(channel, on_message or (lambda _: None)))

    @property
    def connected(self) -> bool:
        return self._ready.is_set() and not self._peer.closed.is_set()

    def offer(self) -> str:
        """Return the SDP offer."""
        return self._peer.run(self._peer.create_local_description())

    def connect(self, answer: str) -> None:
        """Accept the SDP `answer` and wait for the link. Raises UserError after `CONNECT_TIMEOUT_S`."""
        self._peer.run(self._peer.accept_remote_description(answer, "answer"))
        deadline = time.perf_counter() + CONNECT_TIMEOUT_S
        while not self._ready.wait(0.05):
            if self._peer.closed.is_set() or time.perf_counter() > deadline:
                self._peer.close()
                raise UserError(
                    f"No WebRTC link came up from {self._peer.address}. "
                    "Check that the other end is running and that UDP passes between the two."
                )

    def send(
        self,
        frame_id: int,
        control_rgb: Rgb,
        perturbed_rgb: Rgb | av.VideoFrame,
        note: bytes = b"",
        *,
        floor_rgb: Rgb | None = None,
    ) -> None:
        """Encode one frame on each stream and queue it for sending. Returns once all are encoded.

        Args:
            frame_id: Must increase with each call.
            control_rgb: (height, width, 3) uint8, with even sides.
            perturbed_rgb: The same, or a yuv420p frame, which is encoded without conversion.
            note: Up to `MAX_NOTE_BYTES`, delivered as `Pair.note`.
            floor_rgb: The frame of the `floor` stream. Defaults to `control_rgb`.

        Raises:
            UserError: The link is closed.
            ValueError: `note` is too long, or `frame_id` does not increase.
        """
        if len(note) > MAX_NOTE_BYTES:
            raise ValueError(f"A note of {len(note)} bytes is above the limit of {MAX_NOTE_BYTES}")
        reference_images = {"control": control_rgb, "floor": control_rgb if floor_rgb is None else floor_rgb}
        images = [reference_images.get(name, perturbed_rgb) for name in self._streams]
        yuv_frames = [image if isinstance(image, av.VideoFrame) else convert_to_yuv_frame(image) for image in images]
        with self._encoder_lock:
            if not self.connected:
                raise UserError("The link to the receiver is closed. Check that the receiver is still running.")
            if self._last_frame and frame_id <= self._last_frame.frame_id:
                raise ValueError(f"frame_id {frame_id} cannot follow {self._last_frame.frame_id}: ids must increase")
            self._last_frame = OutgoingFrame(frame_id, note, yuv_frames)
            self._repair_count = 0
            self._pacing_delay_s = 0
            self._encode_frame(self._last_frame)

    def set_bitrate(self, bitrate: int) -> None:
        """Set each stream's bitrate, in bits per second. A change causes a keyframe."""
        self._bitrate = bitrate

    def restart_encoders(self, fps: float | None = None) -> None:
        """Reset all encoder state at the next frame, which becomes a keyframe. `fps` sets a new frame rate."""
        self._encoder_config = ()
        self._fps = fps or self._fps

    def tell(self, message: Message) -> None:
        """Send a JSON-serializable `message` to the receiver's `on_message`, without blocking."""
        if self._channel:
            self._channel.post_message("message", message)

    def close(self) -> None:
        """Close the link, after the receiver has read all messages."""
        (self._channel or self._peer).close()
        if not self._peer.is_loop_thread:  # on the loop, `_on_missing` calls this while it holds the lock
            with self._encoder_lock:
                self._encoder_pool.shutdown()

    def _encode_frame(self, frame: OutgoingFrame) -> None:
        size = (frame.yuv_frames[0].height, frame.yuv_frames[0].width)
        bitrate = self._bitrate
        if self._encoder_config != (*size, bitrate):
            self.encoder_name, self._encoders = open_encoders(len(self._tracks), size, bitrate, self._fps, self._nvenc)
            self._encoder_config = (*size, bitrate)
        force_keyframe = self._keyframe_requested
        self._keyframe_requested = False
        self._serial += 1
        self._resend_count = 0
        self._rtp_timestamp = max(self._rtp_timestamp + 1, round(time.perf_counter() * RTP_CLOCK_HZ))
        # Each encoder has one thread, so the streams are encoded in parallel.
        futures = [
            self._encoder_pool.submit(self._encode_stream, frame, index, force_keyframe)
            for index in range(1, len(self._tracks))
        ]
        self._encode_stream(frame, 0, force_keyframe)
        for future in futures:
            future.result()
        self._peer.call_soon(self._restart_idle_timer)

    def _encode_stream(self, frame: OutgoingFrame, index: int, force_keyframe: bool) -> None:
        unit, keyframe = self._encoders[index].encode(frame.yuv_frames[index], force_keyframe)
        label = FrameLabel(self._serial, frame.frame_id, keyframe, b"" if index else frame.note)
        packet: av.Packet[Any] = av.Packet(add_label(unit, label))
        packet.pts = self._rtp_timestamp
        packet.time_base = Fraction(1, RTP_CLOCK_HZ)
        self._tracks[index].packets.append(packet)
        self._peer.call_soon(self._tracks[index].packet_available.set)

    # The methods below run on the link's thread.

    async def _create_tracks_and_channel(self, channel: bool, on_message: Callable[[Message], None]) -> Channel | None:
        connection = self._peer.connection
        for track in self._tracks:
            internals.set_keyframe_request_handler(add_h264_track(connection, track), self._on_keyframe_request)
        if not channel:
            connection.on("connectionstatechange", self._on_state_change)
            return None
        return Channel(
            self._peer,
            {"message": on_message, "ping": self._on_ping, "ready": self._on_ready, "missing": self._on_missing},
        )

    def _on_state_change(self) -> None:
        if self._peer.connection.connectionState == "connected":
            self._ready.set()

    def _post_message(self, kind: str, body: object) -> None:
        if self._channel:
            self._channel.post_message(kind, body)

    def _on_ping(self, request_time_s: float) -> None:
        self._post_message("pong", [request_time_s, time.perf_counter()])

    def _on_ready(self, _: None) -> None:
        if self._large_packets and is_loopback(self._peer.address):
            for sender in self._peer.connection.getSenders():
                internals.send_large_packets(sender, self._peer.address)
        internals.install_packet_pacer(self._peer.connection.getSenders()[0].transport, self._pace_packet)
        self._ready.set()

    async def _pace_packet(self) -> None:
        """Delay the next packet of a repair: an unpaced burst would overflow the receiver's socket again."""
        if self._pacing_delay_s:
            self._restart_idle_timer()
            await asyncio.sleep(self._pacing_delay_s)

    def _on_keyframe_request(self) -> None:
        self._keyframe_requested = True
        self.keyframe_requests += 1

    def _restart_idle_timer(self) -> None:
        """Announce the last serial number after `IDLE_TIMEOUT_S`: without a later frame, a loss is undetectable."""
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(
            IDLE_TIMEOUT_S, self._post_message, "sent", self._serial
        )

    async def _resend_last_packets(self) -> None:
        for sender in self._peer.connection.getSenders():
            await internals.resend_last_packet(sender)

    def _on_missing(self, serial: int) -> None:
        """Repair the last frame by retransmission, which keeps its pixels, or else as a keyframe."""
        if serial != self._serial or not self._last_frame or not self._encoder_lock.acquire(blocking=False):
            return
        try:
            self._repair_count += 1
            if self._repair_count > MAX_REPAIR_COUNT:
                self.close()
            elif self._keyframe_requested or self._resend_count >= MAX_RESEND_COUNT:
                self._keyframe_requested = True
                self._pacing_delay_s = min(self._pacing_delay_s + PACING_STEP_S, MAX_PACING_DELAY_S)
                self._encode_frame(self._last_frame)
            else:
                self._resend_count += 1
                self._resend_task = asyncio.ensure_future(self._resend_last_packets())
                self._restart_idle_timer()
        finally:
            self._encoder_lock.release()
