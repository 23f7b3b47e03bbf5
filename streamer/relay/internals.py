"""Every use of aiortc's and aioice's private attributes. Each patch affects one connection only."""

import queue
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import pylibsrtp
from aioice import stun
from aioice.ice import get_host_addresses
from aiortc import RTCDtlsTransport, RTCPeerConnection, RTCRtpReceiver, RTCRtpSender
from aiortc.jitterbuffer import JitterBuffer
from aiortc.rtp import is_rtcp
from OpenSSL import SSL

SOCKET_BUFFER_BYTES = 4 << 20  # a keyframe is sent in one burst; the system may grant less
LARGE_PACKET_BYTES = (60_000, 9000)  # tried in order; macOS allows no datagram above 9216
SRTP_TRAILER_BYTES = 160  # space that libsrtp requires after a packet
DTLS_1_2 = 0xFEFD


def _get_private(owner: object, name: str) -> Any:
    return getattr(owner, name)


def _replace_private(owner: object, name: str, value: object) -> None:
    """Set an existing attribute. Unlike plain assignment, this fails if a new aiortc has renamed it."""
    getattr(owner, name)
    setattr(owner, name, value)


def bind_to_address(connection: RTCPeerConnection, address: str) -> None:
    """Gather ICE candidates on `address` only, or on all for 0.0.0.0. Call before setting the local description."""
    addresses = [*get_host_addresses(True, False), "127.0.0.1"] if address in ("0.0.0.0", "::") else [address]
    transports = {transceiver.sender.transport for transceiver in connection.getTransceivers()}
    for transport in transports | ({connection.sctp.transport} if connection.sctp else set()):
        _bind_ice(_get_private(transport.transport, "_connection"), addresses)


def _bind_ice(ice: Any, bind_addresses: list[str]) -> None:
    gather = _get_private(ice, "_gather_host_candidates")

    async def gather_on_bind_addresses(component: int, addresses: list[str]) -> None:
        await gather(component, bind_addresses)
        for protocol in ice._protocols:
            _tune_socket(protocol)

    _replace_private(ice, "_gather_host_candidates", gather_on_bind_addresses)


def _tune_socket(protocol: Any) -> None:
    transport = protocol.transport
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)

    async def send_or_drop(data: bytes, address: tuple[str, int]) -> None:
        if transport.get_write_buffer_size() < SOCKET_BUFFER_BYTES:  # asyncio would queue without limit
            transport.sendto(data, address)

    _replace_private(protocol, "send_data", send_or_drop)


def limit_to_dtls_1_2(transport: RTCDtlsTransport) -> None:
    """Offer at most DTLS 1.2.

    With 1.3, the ClientHello takes two datagrams, which ffmpeg on GnuTLS answers only after 3 s of its 5 s timeout.
    """
    certificate = _get_private(transport, "_RTCDtlsTransport__local_certificate")
    create = _get_private(certificate, "_create_ssl_context")

    def create_limited(**arguments: object) -> SSL.Context:
        context: SSL.Context = create(**arguments)
        context.set_max_proto_version(DTLS_1_2)
        return context

    _replace_private(certificate, "_create_ssl_context", create_limited)


def enable_ice_lite(transport: RTCDtlsTransport) -> None:
    """Answer the peer's connectivity checks and send none, as media servers do (RFC 8445 section 2.5).

    A candidate pair then passes its check, and later its consent checks, while packets arrive on it. ffmpeg 8.0
    requires this: its checks have no PRIORITY attribute, and once connected it answers none of ours.
    """
    ice = _get_private(transport.transport, "_connection")
    check_incoming = _get_private(ice, "_check_incoming")
    previous_counts: dict[int, int] = {}

    def check_with_default_priority(message: stun.Message, *origin: object) -> None:
        message.attributes.setdefault("PRIORITY", 1)
        check_incoming(message, *origin)

    async def check_passively(pair: Any, request: stun.Message, consent: bool = False) -> tuple[stun.Message, object]:
        received_count = pair.stats.requests_received + pair.stats.packets_received
        if received_count == previous_counts.get(id(pair), 0):
            raise stun.TransactionTimeout
        previous_counts[id(pair)] = received_count
        return request, pair.remote_addr

    _replace_private(ice, "_check_incoming", check_with_default_priority)
    _replace_private(ice, "_pair_request", check_passively)


def allow_large_packets(owner: RTCRtpSender | RTCRtpReceiver) -> None:
    """Let a connected transport encrypt and decrypt packets above 1500 bytes."""
    ffi = _get_private(pylibsrtp, "ffi")
    for name in ("_tx_srtp", "_rx_srtp"):
        session = _get_private(owner.transport, name)
        _replace_private(session, "_cdata", ffi.new("char[]", max(LARGE_PACKET_BYTES) + SRTP_TRAILER_BYTES))
        _replace_private(session, "_buffer", ffi.buffer(session._cdata))


def send_large_packets(sender: RTCRtpSender, address: str) -> None:
    """Send the largest packets that the loopback `address` carries, since aiortc's cost is per packet.

    The remote peer must have called `allow_large_packets` first.
    """
    size = next((size for size in LARGE_PACKET_BYTES if _can_send_datagram(address, size + SRTP_TRAILER_BYTES)), None)
    if size:
        allow_large_packets(sender)
        name = "_RTCRtpSender__rtp_overhead"  # aiortc subtracts it from the transport's maximum packet size
        _replace_private(
            sender, name, _get_private(sender, name) + _get_private(sender.transport, "_max_rtp_length") - size
        )


def _can_send_datagram(address: str, size: int) -> bool:
    """Return whether a socket on `address` can send itself a datagram of `size` bytes."""
    with (
        suppress(OSError),
        socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe,
    ):
        probe.settimeout(0.05)
        probe.bind((address, 0))
        probe.sendto(bytes(size), probe.getsockname())
        return len(probe.recv(size)) == size
    return False


def set_keyframe_request_handler(sender: RTCRtpSender, handler: Callable[[], None]) -> None:
    """Call `handler` on each keyframe request, which aiortc ignores for a track that is already encoded."""
    _replace_private(sender, "_send_keyframe", handler)


def install_packet_pacer(transport: RTCDtlsTransport, pause: Callable[[], Awaitable[None]]) -> None:
    """Await `pause` after each RTP packet. aiortc sends frames and retransmissions in unpaced bursts."""
    send = _get_private(transport, "_send_rtp")

    async def send_and_pause(data: bytes) -> None:
        await send(data)
        if not is_rtcp(data):
            await pause()

    _replace_private(transport, "_send_rtp", send_and_pause)


async def resend_last_packet(sender: RTCRtpSender) -> None:
    """Retransmit the latest packet. A receiver detects a loss only when a later packet arrives."""
    history = _get_private(sender, "_RTCRtpSender__rtp_history")
    sequence_numbers = {packet.sequence_number for packet, _ in history.values()}
    _replace_private(sender, "_RTCRtpSender__rtx_budget", len(history))
    for sequence_number in sequence_numbers:
        if (sequence_number + 1) % 65536 not in sequence_numbers:
            await _get_private(sender, "_retransmit")(sequence_number)


def intercept_encoded_frames(receiver: RTCRtpReceiver, decode: Callable[[str, bytes], bool]) -> None:
    """Call `decode(codec_name, frame)` on the event loop, instead of aiortc's thread and two unbounded queues.

    When it returns False, a keyframe is requested and frames are withheld until one arrives.
    """
    decoder_error = _get_private(receiver, "_RTCRtpReceiver__decoder_error")

    class DecodingQueue(queue.Queue[Any]):
        def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
            if item is None:
                super().put(None)  # ends aiortc's idle thread
            elif not decode(item[0].name, item[1].data):
                decoder_error.set()

    _replace_private(receiver, "_RTCRtpReceiver__decoder_queue", DecodingQueue())


def route_retransmissions(receiver: RTCRtpReceiver) -> None:
    """Route the retransmission SSRCs to `receiver`. Call once connected.

    With several streams on one transport, aiortc cannot attribute retransmissions and drops them.
    """
    routes = _get_private(receiver.transport, "_rtp_router").ssrc_table
    routes.update(dict.fromkeys(_get_private(receiver, "_RTCRtpReceiver__rtx_ssrc"), receiver))


def enlarge_jitter_buffer(receiver: RTCRtpReceiver) -> None:
    """Raise the capacity to 4096 packets. aiortc's 512 packets hold no frame above 600 kB."""
    _replace_private(receiver, "_RTCRtpReceiver__jitter_buffer", JitterBuffer(capacity=4096, is_video=True))


def skip_bandwidth_estimate(receiver: RTCRtpReceiver) -> None:
    """Disable the bandwidth estimator, which runs for every packet and is unused at a fixed bitrate."""
    _replace_private(receiver, "_RTCRtpReceiver__remote_bitrate_estimator", None)
