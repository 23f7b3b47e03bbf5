"""Receives video over WebRTC, from the camera of a monitor tab or from a WHIP publisher such as OBS."""

import threading
from functools import partial

import av
from aiortc import RTCDtlsTransport

from streamer.errors import UserError
from streamer.relay import internals
from streamer.relay.peer import LOOPBACK, Peer
from streamer.sources.limits import DECODER_LIMIT_OPTIONS, DEFAULT_FPS, select_plausible_fps
from streamer.sources.live import LiveSource
from streamer.sources.sdp import (
    adapt_offer_for_aiortc,
    has_simulcast_layers,
    parse_format_parameters,
    replace_format_parameters,
)

ROUTES_AND_IDLE_NOTICES = {  # by source name; the route is where the monitor's server accepts the offer
    "browser": ("camera", "Waiting for the browser's camera: open the monitor and allow it."),
    "whip": ("whip", "Waiting for a WHIP publisher."),
}
HANDSHAKE_FAILED_NOTICE = (  # that ffmpeg build generates a P-224 certificate, which OpenSSL 4 rejects
    "The sender's DTLS handshake failed. If it is ffmpeg 8.1 built on GnuTLS, give it -cert_file and -key_file, "
    "or use rtmp://."
)
# By default Chromium starts at 300 kb/s, and downscales the first frames.
START_BITRATE_PARAMETER = "x-google-start-bitrate=2500"


class WebRtcSource(LiveSource):
    """Accepts one sender at a time on the local `address`. Audio is negotiated and discarded."""

    def __init__(self, name: str, address: str = LOOPBACK) -> None:
        route, idle_notice = ROUTES_AND_IDLE_NOTICES[name]
        super().__init__(name, idle_notice)
        self.offer_handlers = {route: self._handle_offer}
        self._address = address
        self._peer: Peer | None = None
        self._peer_lock = threading.Lock()

    def _handle_offer(self, offer: str) -> str:
        """Return the SDP answer to `offer`. An accepted offer replaces the current session."""
        with self._peer_lock:
            if self._closed.is_set():
                raise UserError("The run has ended. Start another one.")
            peer = Peer(self._address)
            try:
                answer = peer.run(self._negotiate_session(peer, offer))
            except BaseException:
                peer.close()
                raise
            self._undecoded_packet_count = 0
            previous_peer = self._peer
            self._peer = peer
            if previous_peer:
                previous_peer.close()
            return answer

    def end_session(self) -> None:
        with self._peer_lock:
            if self._peer:
                self._peer.close()

    def close(self) -> None:
        super().close()
        self.end_session()

    async def _negotiate_session(self, peer: Peer, offer: str) -> str:
        if offer.count("m=video") != 1:
            raise UserError("The offer must contain exactly one video track.")
        if has_simulcast_layers(offer):  # OBS stops unless the answer accepts every layer
            raise UserError("The offer has several simulcast layers. In OBS's Stream settings, set Total Layers to 1.")
        await peer.accept_remote_description(adapt_offer_for_aiortc(offer), "offer")
        receivers = [receiver for receiver in peer.connection.getReceivers() if receiver.track]
        if not any(receiver.track.kind == "video" for receiver in receivers):
            raise UserError("The offer sends no H.264 or VP8 video. Choose an H.264 encoder.")
        for receiver in receivers:
            if receiver.track.kind == "video":
                internals.intercept_encoded_frames(receiver, partial(self._decode_frame, {}))
                internals.enlarge_jitter_buffer(receiver)
                transport = receiver.transport
            else:
                internals.intercept_encoded_frames(receiver, lambda *_: True)
        internals.limit_to_dtls_1_2(transport)
        transport.on("statechange", partial(self._report_handshake_failure, transport))
        use_ice_lite = "a=candidate:" not in offer
        if use_ice_lite:
            internals.enable_ice_lite(transport)
        answer = await peer.create_local_description()
        if use_ice_lite:
            answer = answer.replace("t=0 0\r\n", "t=0 0\r\na=ice-lite\r\n", 1)
        parameters = {
            payload_type: f"{offered_parameters};{START_BITRATE_PARAMETER}".lstrip(";")
            for payload_type, offered_parameters in parse_format_parameters(offer, "H264|VP8").items()
        }
        return replace_format_parameters(answer, parameters)

    def _report_handshake_failure(self, transport: RTCDtlsTransport) -> None:
        if transport.state == "failed":
            self.notice = HANDSHAKE_FAILED_NOTICE

    def _decode_frame(self, decoders: dict[str, av.VideoCodecContext], codec: str, data: bytes) -> bool:
        """Decode and publish one encoded frame. Return False on failure, which requests a keyframe."""
        self._count_video_packet()
        if codec not in decoders:
            decoder = av.CodecContext.create(codec.lower(), "r")
            assert isinstance(decoder, av.VideoCodecContext)
            decoder.options = dict(DECODER_LIMIT_OPTIONS)
            decoders[codec] = decoder
        decoder = decoders[codec]
        try:
            for image in decoder.decode(av.Packet(data)):
                self.fps = select_plausible_fps(decoder.framerate) or DEFAULT_FPS
                self._publish_image(image, decoder)
        except av.FFmpegError:
            return False
        return True
