import asyncio
import re
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import pairwise

import av
import httpx
import pytest
from aioice import ice
from aiortc import AudioStreamTrack, VideoStreamTrack

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.pipeline.realtime.display import Display
from streamer.relay.peer import LOOPBACK, Peer
from streamer.sources.live import MAX_UNDECODED_PACKETS, UNDECODED_NOTICE
from streamer.sources.sdp import parse_format_parameters
from tests.monitor.harness import start_monitor
from tests.relay.frames import make_numbered_image, wait_until
from tests.sources.clips import HIGH_PROFILE_B_FRAME_OPTIONS, open_source_with_timeout, read_frame_numbers, write_clip
from tests.sources.publishers import start_whip_publisher

SDP_TRANSPORT_LINES = (
    "a=ice-ufrag:abcd\na=ice-pwd:" + "p" * 22 + "\na=fingerprint:sha-256 " + ":".join(["AB"] * 32) + "\na=setup:passive"
)


@pytest.fixture
def source():
    with open_source_with_timeout("whip") as source:
        yield source


def test_ffmpeg_publishes_high_profile_with_audio_and_reconnects(source, tmp_path):
    assert source.notice == "Waiting for a WHIP publisher."
    frames = source.frames()
    with start_monitor(Settings(headless=True), offer_handlers=source.offer_handlers) as server:
        for first in (0, 1000):
            clip = write_clip(tmp_path / f"{first}.mp4", [make_numbered_image(first + index) for index in range(20)])
            with start_whip_publisher(clip, server.whip_url):
                read_frame_numbers(frames, 5, min_number=first)
                assert (source.fps, source.notice) == (25, "")


class BFrameTrack(VideoStreamTrack):
    def __init__(self):
        super().__init__()
        self._frame_index = 0
        self._encoder = av.CodecContext.create("libx264", "w")
        self._encoder.height = 120
        self._encoder.width = 160
        self._encoder.pix_fmt = "yuv420p"
        self._encoder.time_base = Fraction(1, 30)
        self._encoder.framerate = Fraction(30)
        self._encoder.options = HIGH_PROFILE_B_FRAME_OPTIONS | {"crf": "8", "threads": "1"}

    async def recv(self):
        packets = []
        while not packets:
            image = av.VideoFrame.from_ndarray(make_numbered_image(self._frame_index), format="rgb24")
            image.pts = self._frame_index
            self._frame_index += 1
            packets = self._encoder.encode(image)
        await asyncio.sleep(1 / 30)
        return packets[0]


@contextmanager
def publish_with_aiortc(source, edit_offer=lambda offer: offer):
    """Publish audio and H.264 with B-frames to `source`. `edit_offer` transforms the SDP offer."""

    async def create_offer():
        for track in (AudioStreamTrack(), BFrameTrack()):
            peer.connection.addTransceiver(track, "sendonly")
        return await peer.create_local_description()

    with closing(Peer(LOOPBACK)) as peer:
        h264_only = re.sub(r"a=rtpmap:(\d+) VP8", r"a=rtpmap:\1 AV1", peer.run(create_offer()))
        peer.run(peer.accept_remote_description(source.offer_handlers["whip"](edit_offer(h264_only)), "answer"))
        yield peer


def test_b_frames_are_in_presentation_order_and_end_session_closes_the_connection(source):
    with publish_with_aiortc(source) as peer:
        assert all(earlier < later for earlier, later in pairwise(read_frame_numbers(source.frames(), 15)))
        source.end_session()
        assert peer.closed.wait(30)


def test_publisher_without_ice_priority_or_consent_replies_stays_connected_until_it_stops_sending(source, monkeypatch):
    """ffmpeg 8.0 behaves this way."""
    build_request = ice.Connection._build_request

    def build_request_without_priority(*arguments, **options):
        request = build_request(*arguments, **options)
        del request.attributes["PRIORITY"]
        return request

    monkeypatch.setattr(ice.Connection, "_build_request", build_request_without_priority)
    monkeypatch.setattr(ice, "CONSENT_INTERVAL", 0.1)
    with publish_with_aiortc(source, lambda offer: re.sub(r"a=candidate:.*\n", "", offer)) as peer:
        publisher_connection = peer.connection.getTransceivers()[0].sender.transport.transport._connection
        publisher_connection._request_received = lambda *_: None
        publisher_connection._query_consent = lambda: asyncio.sleep(0)
        read_frame_numbers(source.frames(), 2, min_number=40)  # well past six unanswered checks
        publisher_connection._protocols[0].transport.sendto = lambda *_: None
        assert source.source._peer.closed.wait(30)


def test_failed_dtls_handshake_is_reported(source):
    with publish_with_aiortc(source, lambda offer: re.sub(r"(sha-256) \S+", r"\1 " + ":".join(["AB"] * 32), offer)):
        wait_until(lambda: "DTLS handshake failed" in source.notice)


def build_video_offer(codec, fmtp="", bundle="1"):
    section = (
        f"m=video 9 UDP/TLS/RTP/SAVPF 96\nc=IN IP4 0.0.0.0\n{SDP_TRANSPORT_LINES}\na=mid:1\na=sendonly\na=rtcp-mux"
    )
    text = f"v=0\no=- 1 2 IN IP4 127.0.0.1\ns=-\nt=0 0\na=group:BUNDLE {bundle}\n{section}\na=rtpmap:96 {codec}/90000\n"
    return (text + (fmtp and f"a=fmtp:96 {fmtp}\n")).replace("\n", "\r\n")


@pytest.mark.parametrize("fmtp", ["packetization-mode=1;profile-level-id=640028", "profile-level-id=4d401f", ""])
@pytest.mark.parametrize("bundle", ["1", "0 1"])
def test_answer_accepts_the_offered_profile(source, fmtp, bundle):
    answer = source.offer_handlers["whip"](build_video_offer("H264", fmtp, bundle))
    assert parse_format_parameters(answer, "H264")["96"].startswith(fmtp)
    assert "a=recvonly" in answer and "a=candidate:" in answer


@pytest.mark.parametrize("codec", ["AV1", "H265"])
def test_unsupported_codec_is_rejected_with_a_hint(source, codec):
    with pytest.raises(UserError, match=r"Choose an H\.264 encoder"):
        source.offer_handlers["whip"](build_video_offer(codec))


def test_refusal_is_printed_once_for_repeated_offers(source, capsys):
    with closing(Display(Settings(headless=True), "whip", {}, pytest.fail, dict(source.offer_handlers))) as display:
        for _ in range(2):
            headers = {"Content-Type": "application/sdp"}
            httpx.post(display.monitor.whip_url, content=build_video_offer("AV1"), headers=headers, trust_env=False)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("A WHIP publisher was refused.") and line.endswith("Choose an H.264 encoder.")


def test_simulcast_offer_is_rejected_without_replacing_the_publisher(source):
    offer = build_video_offer("H264") + "a=rid:0 send\r\na=rid:1 send\r\na=simulcast:send 0;1\r\n"
    with publish_with_aiortc(source) as peer:
        frames = source.frames()
        (first_number,) = read_frame_numbers(frames, 1)
        with pytest.raises(UserError, match="simulcast"):
            source.offer_handlers["whip"](offer)
        read_frame_numbers(frames, 1, min_number=first_number + 5)
        assert not peer.closed.is_set()


def test_undecodable_video_is_reported(source):
    decoders = {}
    for _ in range(MAX_UNDECODED_PACKETS):
        source.source._decode_frame(decoders, "H264", b"\0\0\1\x41 invalid slice")
    assert source.notice == UNDECODED_NOTICE
