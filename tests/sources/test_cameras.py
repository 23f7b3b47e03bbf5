import base64
import hashlib
import socket
import threading
import traceback
from contextlib import closing
from types import SimpleNamespace

import av
import pytest

from streamer.errors import UserError
from streamer.sources import rtsp, webcam
from streamer.sources.demuxed import BacklogEstimator
from streamer.sources.registry import list_cameras, open_source
from tests.mediamtx import MediaMtx, Publisher
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number, wait_until

PASSWORD = "s3s@me#/?%+ x"
PASSWORD_HASH = "sha256:" + base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()


def get_open_error(url):
    with pytest.raises(UserError) as raised:
        open_source(url)
    assert "s3s" not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_slow_reader_gets_the_newest_frame(tmp_path, codec):
    with (
        MediaMtx(tmp_path) as server,
        Publisher(server.get_rtsp_url("cam"), codec=codec) as camera,
        closing(open_source(server.get_rtsp_url("cam"))) as source,
    ):
        assert (source.live, source.fps) == (True, 30)
        frames = source.frames()
        first_frame = next(frames)
        wait_until(lambda: camera.index > read_image_number(first_frame.rgb) + 30)
        later_frame = next(frames)
    assert compute_mean_error(later_frame.rgb, make_numbered_image(read_image_number(later_frame.rgb))) < 5
    assert read_image_number(later_frame.rgb) > read_image_number(first_frame.rgb) + 10
    assert later_frame.time_s > first_frame.time_s == 0
    assert list(frames) == []


def test_unescaped_password_is_accepted_and_redacted(tmp_path):
    with MediaMtx(tmp_path, login=("admin", PASSWORD_HASH)) as server, Publisher(server.get_rtsp_url("cam")):
        with closing(open_source(server.get_rtsp_url("cam", f"admin:{PASSWORD}"))) as source:
            assert source.name == f"rtsp://127.0.0.1:{server.rtsp_port}"
        assert "refused the login" in get_open_error(server.get_rtsp_url("cam", "admin:s3s@wrong"))
        assert "no stream at that path" in get_open_error(server.get_rtsp_url("other", f"admin:{PASSWORD}"))


def test_closed_port_and_unresponsive_server_are_reported(monkeypatch):
    monkeypatch.setattr(rtsp, "OPEN_TIMEOUT_S", 0.3)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{listener.getsockname()[1]}/cam"
        assert "refused the connection" in get_open_error(url)
        listener.listen()
        assert "sends no video" in get_open_error(url)


def test_camera_that_sends_no_video_after_the_handshake_times_out(monkeypatch):
    monkeypatch.setattr(rtsp, "READ_TIMEOUT_S", 0.2)
    monkeypatch.setattr(rtsp, "OPEN_TIMEOUT_S", 1.0)
    sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"
    methods = []

    def serve_handshake_only():
        with server.accept()[0] as client, client.makefile() as lines:
            for line in lines:
                if line.endswith("RTSP/1.0\n"):
                    methods.append(line.split()[0])
                elif line.startswith("CSeq"):
                    body = sdp * (methods[-1] == "DESCRIBE")
                    session = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
                    reply = f"RTSP/1.0 200 OK\r\n{line.strip()}\r\n{session}\r\nContent-Length: {len(body)}\r\n\r\n"
                    if "PLAY" not in methods[:-1]:
                        client.sendall((reply + body).encode())

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_handshake_only, daemon=True).start()
        assert "sends no video" in get_open_error(f"rtsp://127.0.0.1:{server.getsockname()[1]}/cam")
    assert "PLAY" in methods


@pytest.mark.parametrize("fault", ["freeze", "restart"])
def test_camera_reconnects_after_a_fault(tmp_path, fault):
    received_frames = []
    with (
        MediaMtx(tmp_path) as server,
        Publisher(server.get_rtsp_url("cam")) as camera,
        closing(open_source(server.get_rtsp_url("cam"))) as source,
    ):
        reader = threading.Thread(target=lambda: received_frames.extend(source.frames()))
        reader.start()
        wait_until(lambda: received_frames)
        server.process.suspend() if fault == "freeze" else server.stop()
        wait_until(lambda: "Reconnecting" in source.notice)
        frame_count = len(received_frames)
        index = camera.index
        server.process.resume() if fault == "freeze" else server.start()
        wait_until(lambda: len(received_frames) > frame_count + 3)
        assert source.notice == ""
    reader.join(10)
    assert not reader.is_alive()
    assert read_image_number(received_frames[-1].rgb) > index - 15
    assert [frame.time_s for frame in received_frames] == sorted({frame.time_s for frame in received_frames})


@pytest.mark.parametrize(
    ("packets", "expected_backlog_s"),
    [
        ([(0.03, 0.003, 1 / 30)] * 60, 0),
        ([(1.0, 0.003, 1.0)] * 5, 0),  # one frame a second
        ([(0.06, 0.003, 1 / 30)] * 60, 0),  # the camera's clock runs at half speed
        ([(1.5, 0, 0.1)] + [(0, 0, 0.1)] * 4, 1.0),  # old frames in a burst after a stall
        ([(5.0, 0, 0.03)] + [(0.03, 0, 0.03)] * 2, 0),  # an overloaded sender stalls, and sends no burst afterwards
        ([(0, 0.05, 0.03)] * 50, 1.0),  # decoding is too slow
    ],
)
def test_backlog_estimate(packets, expected_backlog_s):
    estimator = BacklogEstimator()
    timestamp_s = 0
    estimator.add_packet(3, 0, timestamp_s)
    for wait_s, decode_s, duration_s in packets:
        timestamp_s += duration_s
        estimator.add_packet(wait_s, decode_s, timestamp_s)
    assert estimator.backlog_s == pytest.approx(expected_backlog_s, abs=0.05)


@pytest.mark.parametrize(
    ("backend", "listed_name", "number", "expected_device"),
    [
        ("v4l2", "/dev/video2", 2, "/dev/video2"),
        ("avfoundation", "0", 0, "0:none"),
        ("dshow", "@device_pnp_1", 0, "video=@device_pnp_1"),
    ],
)
def test_webcam_uses_each_backends_device_name_and_falls_back_to_vga(
    monkeypatch, backend, listed_name, number, expected_device
):
    """FFmpeg's test pattern replaces the device."""
    devices = [
        SimpleNamespace(name="mic", description="Microphone", media_types=["audio"]),
        SimpleNamespace(name=listed_name, description="Front", media_types=["video"]),
    ]
    real_open = av.open
    attempts = []

    def open_device(device, format, options):
        attempts.append((device, format, options["video_size"], options["framerate"]))
        if options["video_size"] != "640x480":
            raise av.FFmpegError(5, "Input/output error")
        return real_open("testsrc=size=64x48:rate=30,realtime", format="lavfi")

    monkeypatch.setattr(webcam, "INPUT_FORMAT", backend)
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(av, "open", open_device)
    assert list_cameras() == [(number, "Front", expected_device)]
    with closing(open_source("Webcam")) as source:
        assert next(source.frames()).rgb.shape == (48, 64, 3)
    assert attempts == [(expected_device, backend, size, "30") for size in ("1280x720", "640x480")]
    with pytest.raises(UserError, match=rf"webcam:{number} \(Front\)"):
        open_source("webcam:987")


class FakeAvFoundation:
    """Emulates FFmpeg's AVFoundation input: screens are numbered after cameras, and a rate must match to 0.01."""

    def __init__(self, monkeypatch, **cameras):
        self.cameras = cameras
        self.opened_names = []
        self.on_open = lambda: None
        self._real_open = av.open
        monkeypatch.setattr(webcam, "INPUT_FORMAT", "avfoundation")
        monkeypatch.setattr(av, "enumerate_input_devices", self.list_devices)
        monkeypatch.setattr(av, "open", self.open_device)

    def list_devices(self, _=None):
        names = enumerate([*self.cameras, "Capture screen 0"])
        return [SimpleNamespace(name=str(number), description=name, media_types=["video"]) for number, name in names]

    def open_device(self, device, format, options):
        self.on_open()
        name = self.list_devices()[int(device.partition(":")[0])].description
        size, rate = self.cameras.get(name, (options.get("video_size"), float(options["framerate"])))
        if options.get("video_size", size) != size or abs(float(options["framerate"]) - rate) >= 0.01:
            raise av.FFmpegError(5, "Input/output error")
        self.opened_names.append(name)
        return self._real_open(f"color={'red' if 'screen' in name else 'blue'}:size=64x48:duration=0.1", format="lavfi")


def test_macos_screen_is_not_listed_as_a_camera(monkeypatch):
    backend = FakeAvFoundation(monkeypatch)
    assert list_cameras() == []
    assert "No camera was found" in get_open_error("webcam")
    backend.cameras["Front"] = ("1280x720", 30)
    assert "This machine has webcam:0 (Front)." in get_open_error("webcam:1")
    assert backend.opened_names == []


def test_unplugged_cameras_number_does_not_open_the_screen(monkeypatch):
    backend = FakeAvFoundation(monkeypatch, Usb=("1280x720", 30))
    with closing(open_source("webcam")) as source:
        dominant_channels = []
        source.source._publish_image = lambda image, _: dominant_channels.append(
            image.to_ndarray(format="rgb24")[0, 0].argmax()
        )
        backend.on_open = backend.cameras.clear  # unplugs it between enumeration and opening
        wait_until(lambda: "Usb is disconnected" in source.notice)
        backend.on_open = lambda: None
        backend.cameras = {"Other": ("1280x720", 30), "Usb": ("1280x720", 30)}
        previous_count = len(dominant_channels)
        wait_until(lambda: len(dominant_channels) > previous_count)
    assert set(dominant_channels) == {2}  # blue
    assert "Other" not in backend.opened_names


@pytest.mark.parametrize("mode", [("1280x720", 25), ("640x480", 30000 / 1001), ("1920x1080", 60)])
def test_macos_camera_without_30_fps_opens_at_its_own_rate(monkeypatch, mode):
    FakeAvFoundation(monkeypatch, Front=mode)
    with closing(open_source("webcam")) as source:
        assert source.fps == pytest.approx(mode[1], abs=0.01)


def test_macos_camera_with_an_unsupported_rate_suggests_the_browser_source(monkeypatch):
    FakeAvFoundation(monkeypatch, Front=("1280x720", 7))
    assert "works as the source `browser`" in get_open_error("webcam")
