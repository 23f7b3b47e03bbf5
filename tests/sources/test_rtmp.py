import socket
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from itertools import pairwise
from types import SimpleNamespace

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import UserError
from streamer.sources import demuxed, rtmp
from streamer.sources.amf import encode_amf_value
from streamer.sources.decoded_frame import HDR_NOTICE
from streamer.sources.live import UNDECODED_NOTICE
from streamer.sources.registry import open_source
from streamer.sources.rtmp_session import HANDSHAKE_BYTES, SESSION_ERRORS, MessageType, RtmpSession
from tests.relay.frames import make_numbered_image, wait_until
from tests.sources.clips import HIGH_PROFILE_B_FRAME_OPTIONS, open_source_with_timeout, read_frame_numbers, write_clip
from tests.sources.publishers import start_rtmp_publisher

STREAM_KEY = "s3same"
HANDSHAKE = b"\x03" + bytes(2 * HANDSHAKE_BYTES)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Two clips at 25 fps, whose frame numbers start at 0 and at 1000."""
    directory = tmp_path_factory.mktemp("clips")
    sequences = {first: [make_numbered_image(first + index) for index in range(200)] for first in (0, 1000)}
    return [
        write_clip(directory / f"{first}.mp4", images, rate=25, options=HIGH_PROFILE_B_FRAME_OPTIONS)
        for first, images in sequences.items()
    ]


@pytest.fixture
def source():
    with open_source_with_timeout(f"rtmp://127.0.0.1:0/live/{STREAM_KEY}") as source:
        source.url = source.name.replace("***", STREAM_KEY)
        source.port = int(source.name.split(":")[2].split("/")[0])
        yield source


def test_publisher_can_connect_disconnect_reconnect_and_be_replaced(source, clips):
    assert source.live and source.notice == f"Waiting for a publisher at rtmp://127.0.0.1:{source.port}/live/***"
    with av.open(clips[0]) as container:
        decoder = container.streams.video[0].cctx
        assert decoder.profile == "High" and decoder.has_b_frames
    frames = source.frames()
    with start_rtmp_publisher(clips[0], source.url):
        numbers = read_frame_numbers(frames, 15)
        assert (source.fps, source.notice) == (25, "")
    assert all(0 < (later - earlier) % 200 < 100 for earlier, later in pairwise(numbers))  # in presentation order
    wait_until(lambda: "has disconnected" in source.notice)
    with start_rtmp_publisher(
        clips[0], source.url, "-output_ts_offset", 20_000
    ) as first_publisher:  # past 24 bits of milliseconds
        wait_until(lambda: not source.notice)
        read_frame_numbers(frames, 12)
        with start_rtmp_publisher(clips[1], source.url):
            read_frame_numbers(frames, 3, min_number=1000)
            assert first_publisher.wait(60)


def test_wrong_key_is_rejected_without_affecting_the_publisher(source, clips):
    def is_rejected(url):
        with start_rtmp_publisher(clips[1], url) as rejected_publisher:
            assert rejected_publisher.wait(60)
            return "The stream key is wrong" in rejected_publisher.stderr.read()

    assert is_rejected(source.url[:-1])
    assert "wrong key was refused" in source.notice and "s3s" not in source.notice
    with start_rtmp_publisher(clips[0], source.url) as publisher:
        frames = source.frames()
        read_frame_numbers(frames, 1)
        assert is_rejected(source.url.replace("/live/", "/other/"))
        assert max(read_frame_numbers(frames, 3)) < 1000 and publisher.poll() is None


def test_idle_and_non_rtmp_connections_do_not_block_a_publisher(source, clips):
    connections = [
        socket.create_connection(("127.0.0.1", source.port), 60)
        for _ in range(rtmp.MAX_UNAUTHENTICATED_CONNECTIONS + 2)
    ]
    connections[-1].sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert connections[0].recv(1) == connections[-1].recv(1) == b""
    with start_rtmp_publisher(clips[0], source.url):
        read_frame_numbers(source.frames(), 1)
    for connection in connections:
        connection.close()


def test_frames_resume_after_a_backlog_without_disconnecting_the_publisher(source, clips, monkeypatch):
    estimator = SimpleNamespace(backlog_s=0, add_packet=lambda *_: None)
    monkeypatch.setattr(demuxed, "BacklogEstimator", lambda: estimator)
    with start_rtmp_publisher(clips[0], source.url) as publisher:
        frames = source.frames()
        read_frame_numbers(frames, 1)
        estimator.backlog_s = 60
        wait_until(lambda: "fell behind" in source.notice)
        estimator.backlog_s = 0
        wait_until(lambda: not source.notice)
        read_frame_numbers(frames, 3)
        assert publisher.poll() is None


def test_busy_port_is_reported_and_close_releases_it(source):
    with pytest.raises(UserError, match=f"port {source.port}: Address already in use") as raised:
        open_source(source.url)
    assert STREAM_KEY not in str(raised.value)
    source.close()
    open_source(source.url).close()


def encode_command(*values, chunk_bytes=128):
    payload = b"".join(map(encode_amf_value, values))
    chunks = iter(lambda data=BytesIO(payload): data.read(chunk_bytes), b"")  # noqa: B008
    return (
        b"\x03\0\0\0" + len(payload).to_bytes(3) + bytes([MessageType.AMF0_COMMAND, 0, 0, 0, 0]) + b"\xc3".join(chunks)
    )


def parse_publish_path(client_bytes):
    server_socket, client_socket = socket.socketpair()
    with closing(RtmpSession(server_socket)) as session, client_socket:
        client_socket.sendall(HANDSHAKE + client_bytes)
        client_socket.shutdown(socket.SHUT_WR)
        return session.read_publish_path()


@pytest.mark.parametrize(("app", "key"), [("live", "a/b"), ("live/", "a/b"), ("live/a", "b"), ("live/a/b", "")])
def test_path_is_independent_of_the_split_between_app_and_key(app, key):
    client_bytes = encode_command("connect", 1, {"app": app, "tcUrl": "x" * 300}) + encode_command(
        "publish", 2, None, key, "live"
    )
    assert parse_publish_path(client_bytes) == b"live/a/b"


@given(st.binary(max_size=60), st.integers(0, 80))
def test_malformed_commands_raise_only_session_errors(garbage, offset):
    client_bytes = (
        encode_command("connect", 1, {"app": "live"})
        + encode_command("createStream", 2, None)
        + encode_command("publish", 3, None, "k")
    )
    with suppress(*SESSION_ERRORS):
        assert isinstance(parse_publish_path(client_bytes[:offset] + garbage + client_bytes[offset:]), bytes)


def test_bytes_before_authentication_are_limited():
    with pytest.raises(ValueError, match="no key"):
        parse_publish_path(encode_command("connect", 1, {"app": "x" * 65_000}))


@contextmanager
def connect_mock_publisher(source):
    """Yield a function that sends one video message, from its payload and its timestamp in milliseconds."""

    def send_message(payload, timestamp_ms=0, type_id=MessageType.VIDEO):
        header = b"\x04" + timestamp_ms.to_bytes(3) + len(payload).to_bytes(3) + bytes([type_id, 1, 0, 0, 0])
        connection.sendall(header + payload)

    with socket.create_connection(("127.0.0.1", source.port), 60) as connection:
        commands = encode_command("connect", 1, {"app": "live"}) + encode_command("publish", 2, None, STREAM_KEY)
        connection.sendall(HANDSHAKE + commands)
        send_message((1 << 20).to_bytes(4), type_id=MessageType.SET_CHUNK_SIZE)
        yield send_message


def test_hdr_hevc_with_color_info_before_the_sequence_header_is_decoded(source, tmp_path):
    """The order and the first bytes of the messages are those of OBS's Enhanced RTMP output."""
    images = [make_numbered_image(index) for index in range(8)]
    options = {"x265-params": "log-level=none:pools=none:bframes=0:transfer=smpte2084"}
    with av.open(write_clip(tmp_path / "hdr.mp4", images, "libx265", "yuv420p10le", options=options)) as container:
        sequence_header = container.streams.video[0].cctx.extradata
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    color_info = encode_amf_value("colorInfo") + encode_amf_value({"colorConfig": {"transferCharacteristics": 16}})
    with connect_mock_publisher(source) as send_video:
        send_video(b"\x84hvc1" + color_info)
        send_video(b"\x90hvc1" + sequence_header)
        for index, packet in enumerate(packets):
            send_video((b"\xa3" if index else b"\x93") + b"hvc1" + packet, 33 * index)
        wait_until(lambda: source.notice == HDR_NOTICE)
        assert 0 <= read_frame_numbers(source.frames(), 1)[0] < 8


@pytest.mark.parametrize("header", [b"\x17\x01\0\0\0", b"\x93hvc1", b"\x91av01", b"\x91none"])
def test_undecodable_stream_is_reported(source, header):
    with connect_mock_publisher(source) as send_video:
        wait_until(lambda: source.notice == rtmp.CONNECTED_NOTICE)
        with suppress(ConnectionError):
            for index in range(40):
                send_video(header + bytes(range(200)), 33 * index)
        wait_until(lambda: source.notice == UNDECODED_NOTICE or "be decoded" in source.notice)
    wait_until(lambda: "be decoded" in source.notice and "Waiting for a publisher" in source.notice)
