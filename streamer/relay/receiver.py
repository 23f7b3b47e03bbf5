"""The receiving end of the link."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import av

from streamer.errors import UserError
from streamer.relay import internals
from streamer.relay.channel import Channel, Message
from streamer.relay.clock import RemoteClock
from streamer.relay.codec import Decoder
from streamer.relay.label import FrameLabel
from streamer.relay.peer import CONNECT_TIMEOUT_S, LOOPBACK, Peer, is_loopback

INITIAL_PING_COUNT = 5
MAX_UNPAIRED_FRAMES = 64  # a stream waits up to a second for a lost packet, while the others run ahead


@dataclass(frozen=True)
class Pair:
    """The decoded frames of all streams for one frame id."""

    frame_id: int
    note: bytes
    control: av.VideoFrame  # `colour.to_rgb` converts a frame to an array
    perturbed: av.VideoFrame  # from a sender of one stream, both are that stream's frame
    decoded_at: float  # on the sender's `time.perf_counter()`
    floor: av.VideoFrame | None = None  # from a sender of three streams


class Receiver:
    """Receives from one sender. The methods are blocking and thread-safe.

    The callbacks run on the link's thread and must return quickly.

    Args:
        address: The local IP address to bind.
        on_pair: Called with each `Pair`, in order of frame id.
        on_message: Called with each message from `Sender.tell`.
        on_close: Called once, whichever end closed the link.
    """

    def __init__(
        self,
        *,
        address: str = LOOPBACK,
        on_pair: Callable[[Pair], None],
        on_message: Callable[[Message], None] | None = None,
        on_close: Callable[[], None] | None = None,
    ) -> None:
        self._on_pair = on_pair
        self._clock = RemoteClock()
        self._decoders: list[Decoder] = []
        self._unpaired: list[dict[int, tuple[FrameLabel, av.VideoFrame]]] = []  # by stream, then serial
        self._paired_serial = 0
        self._delivered_id = -1
        self._ready = False
        self._peer = Peer(address, on_close)
        self._channel = self._peer.run(self._create_channel(on_message or (lambda _: None)))

    def answer(self, offer: str) -> str:
        """Return the SDP answer to a sender's `offer`. Raises UserError for an invalid or second offer."""
        return self._peer.run(self._answer_offer(offer))

    def sender_time(self) -> float:
        """Return the sender's current `time.perf_counter()`. The offset is measured before the first frame."""
        return self._clock.get_time()

    def tell(self, message: Message) -> None:
        """Send a JSON-serializable `message` to the sender's `on_message`, without blocking."""
        self._channel.post_message("message", message)

    def close(self) -> None:
        """Close the link, after the sender has read all messages."""
        self._channel.close()

    # The methods below run on the link's thread.

    async def _create_channel(self, on_message: Callable[[Message], None]) -> Channel:
        return Channel(
            self._peer, {"message": on_message, "beat": self._send_ping, "pong": self._on_pong, "sent": self._on_sent}
        )

    async def _answer_offer(self, offer: str) -> str:
        if self._decoders:
            raise UserError("This receiver already has a sender. Start another receiver.")
        if offer.count("m=video") not in (1, 2, 3) or "m=application" not in offer or "m=audio" in offer:
            raise UserError("The offer is not from posedrift's sender. Use `posedrift send` at the other end.")
        await self._peer.accept_remote_description(offer, "offer")
        for stream_index, receiver in enumerate(self._peer.connection.getReceivers()):
            self._decoders.append(Decoder())
            self._unpaired.append({})
            internals.intercept_encoded_frames(receiver, partial(self._decode_frame, stream_index))
            internals.skip_bandwidth_estimate(receiver)
            if not is_loopback(self._peer.address):
                internals.enlarge_jitter_buffer(receiver)
        asyncio.get_running_loop().call_later(CONNECT_TIMEOUT_S, self._close_unless_ready)
        return await self._peer.create_local_description()

    def _close_unless_ready(self) -> None:
        if not self._ready:
            self._peer.close()

    def _send_ping(self, _: None = None) -> None:
        self._channel.post_message("ping", time.perf_counter())

    def _on_pong(self, times: list[float]) -> None:
        self._clock.add_sample(times[0], times[1], time.perf_counter())
        if len(self._clock.samples) < INITIAL_PING_COUNT:
            self._send_ping()
        elif not self._ready:
            self._ready = True
            for receiver in self._peer.connection.getReceivers():
                internals.allow_large_packets(receiver)
                internals.route_retransmissions(receiver)
            self._channel.post_message("ready")

    def _on_sent(self, serial: int) -> None:
        if serial > self._paired_serial:
            self._channel.post_message("missing", serial)

    def _decode_frame(self, stream_index: int, _codec: str, unit: bytes) -> bool:
        """Decode one access unit, and deliver its pair if complete. Returns False to request a keyframe."""
        decoded = self._decoders[stream_index].decode(unit)
        if decoded is None:
            return False
        serial = decoded[0].serial
        unpaired = self._unpaired[stream_index]
        unpaired[serial] = decoded
        if all(serial in frames for frames in self._unpaired):
            self._deliver_pair(serial)
        elif len(unpaired) > MAX_UNPAIRED_FRAMES:
            del unpaired[min(unpaired)]
        return True

    def _deliver_pair(self, serial: int) -> None:
        label, control = self._unpaired[0][serial]
        _, perturbed = self._unpaired[-1][serial]
        floor = self._unpaired[1][serial][1] if len(self._unpaired) == 3 else None
        self._unpaired = [{key: frames[key] for key in frames if key > serial} for frames in self._unpaired]
        self._paired_serial = serial
        if label.frame_id > self._delivered_id:  # a repair may repeat a frame
            self._delivered_id = label.frame_id
            self._on_pair(Pair(label.frame_id, label.note, control, perturbed, self.sender_time(), floor))
