import json
import queue
import socket
import time
import tracemalloc

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.monitor.controls import Controls
from streamer.monitor.feed import MAX_SAMPLE_COUNT
from streamer.monitor.whip import MAX_OFFER_BYTES
from tests.monitor.harness import CHOICES, JPEG, create_stream_poses, start_monitor

SDP_HEADERS = {"Content-Type": "application/sdp"}
WEBSOCKET_PATHS = ("/feed", "/_nicegui_ws/socket.io/?EIO=4&transport=websocket")


def answer_offer(offer):
    if "m=video" not in offer:
        raise UserError("The offer has no video.")
    return "v=0 answer"


def create_http_client(server, **headers):
    return httpx.Client(base_url=f"http://127.0.0.1:{server.port}", headers=headers, timeout=60, trust_env=False)


def open_websocket(server, path="/feed", **options):
    return connect(f"ws://127.0.0.1:{server.port}{path}", proxy=None, max_size=None, open_timeout=60, **options)


def request_message(client, request="next"):
    client.send(request)
    line, _, jpegs = client.recv(60).partition(b"\n")
    return json.loads(line), jpegs


def test_restarts_on_the_same_port_and_writes_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = None
    for title in ("first.mp4", "second.mp4"):
        with start_monitor(Settings(port=port), title=title) as server, create_http_client(server) as http:
            port = server.port
            assert server.url == f"http://127.0.0.1:{port}/"
            assert title in http.get("/").text
    assert not list(tmp_path.iterdir())


def test_busy_port_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(UserError, match=f"port {port}: .*another --port"), start_monitor(Settings(port=port)):
            pass


def test_opens_a_browser_on_a_desktop(monkeypatch):
    opened_urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.delenv("SSH_CONNECTION")
    with start_monitor(Settings(headless=True)), start_monitor() as server:
        assert opened_urls.get(timeout=60) == server.url
    assert opened_urls.empty()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Host": "192.0.2.1"},
        {"Host": "[::1"},
    ],
)
def test_foreign_origin_or_host_is_rejected(headers):
    with start_monitor(offer_handlers={"whip": answer_offer}) as server, create_http_client(server, **headers) as http:
        assert http.get("/").status_code == 403
        assert http.post("/whip", content="v=0 m=video", headers=SDP_HEADERS).status_code == 403
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
        for path in WEBSOCKET_PATHS:
            assert http.get(path, headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="}).status_code == 403


def test_host_header_may_have_another_port_for_tunnels():
    with start_monitor() as server, create_http_client(server, Host="localhost:9", Origin="http://localhost:9") as http:
        assert "frame-ancestors 'none'" in http.get("/").raise_for_status().headers["Content-Security-Policy"]


def test_every_route_requires_the_token_on_a_non_loopback_address():
    with (
        start_monitor(Settings(host="0.0.0.0"), offer_handlers={"whip": answer_offer}) as server,
        create_http_client(server) as http,
    ):
        assert server.url.endswith(f"/?token={server.token}") and "0.0.0.0" not in server.url
        for path in ("/", "/?token=é", "/favicon.ico", "/avatar.glb"):
            assert http.get(path).status_code == 401
        bearer = {"Authorization": f"Bearer {server.token}"}
        assert http.post("/whip", content="v=0 m=video", headers=SDP_HEADERS).status_code == 401
        assert http.post("/whip", content="v=0 m=video", headers=SDP_HEADERS | bearer).status_code == 201
        assert http.get("/", headers=bearer | {"Host": "other.example"}).status_code == 403
        for path in WEBSOCKET_PATHS:
            with pytest.raises(InvalidStatus):
                open_websocket(server, path).__enter__()
            with open_websocket(server, path, additional_headers=bearer) as client:
                assert client.response.status_code == 101
        assert http.get(f"/?token={server.token}").status_code == 200
        assert http.get("/").status_code == 200  # authenticated by the cookie


def test_whip_endpoint_works_in_headless_mode():
    ended_routes = []
    with (
        start_monitor(
            Settings(headless=True), offer_handlers={"whip": answer_offer}, on_session_end=ended_routes.append
        ) as server,
        create_http_client(server) as http,
    ):
        assert http.get("/").status_code == 404
        created = http.post(server.whip_url, content="v=0 m=video", headers=SDP_HEADERS)
        assert (created.status_code, created.text) == (201, "v=0 answer")
        assert created.headers["Content-Type"] == "application/sdp"
        assert http.patch(created.headers["Location"]).status_code == 405
        assert [http.delete(created.headers["Location"]).status_code for _ in range(2)] == [200, 404]
        assert ended_routes == ["whip"]
        assert http.post("/whip", content="v=0 m=video").status_code == 415
        assert http.post("/whip", content=b"\xff", headers=SDP_HEADERS).status_code == 400
        assert http.post("/whip", content="v=0" + " " * MAX_OFFER_BYTES, headers=SDP_HEADERS).status_code == 413
        rejected = http.post("/whip", content="v=0", headers=SDP_HEADERS)
        assert (rejected.status_code, rejected.text) == (400, "The offer has no video.")


def test_client_receives_only_new_data():
    with start_monitor() as server:
        assert not server.has_active_client
        with open_websocket(server) as client:
            server.add_frames(2, create_stream_poses(10))
            server.add_frames(2, None)
            message, jpegs = request_message(client)
            assert server.has_active_client
            assert ([sample["values"]["body"][0] for sample in message["samples"]], jpegs) == (
                pytest.approx([10, 10]),
                JPEG * 3,
            )
            assert message["preview"]["control"]["body"]["left_hip"] == [345, 220]
            assert "avatars" not in message
            server.add_frames(1, create_stream_poses(control=None, perturbed=None, jpegs={}))
            message, jpegs = request_message(client, "poses")
            assert ([sample["values"] for sample in message["samples"]], jpegs) == ([{}], b"")
            assert all(message["avatars"]["poses"]) and "avatars" not in request_message(client, "poses")[0]
        deadline = time.monotonic() + 60
        while server.has_active_client and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not server.has_active_client


def test_memory_is_bounded_while_a_client_is_stalled():
    with start_monitor() as server, open_websocket(server) as client:
        request_message(client)
        server.add_frames(MAX_SAMPLE_COUNT, create_stream_poses(control=None, perturbed=None))
        tracemalloc.start()
        for _ in range(200):
            server.add_frames(1, create_stream_poses(20, jpeg=bytes(100_000)))
        allocated_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert allocated_bytes < 2_000_000  # of the 20 MB that were added
        message, _ = request_message(client)
        assert (len(message["samples"]), message["samples"][-1]["values"]["body"][0]) == (
            MAX_SAMPLE_COUNT,
            pytest.approx(20),
        )


def test_invalid_avatar_is_rejected_at_startup(tmp_path):
    (tmp_path / "me.vrm").write_text("<html>Sign in to download it</html>")
    with (
        pytest.raises(UserError, match=r"me\.vrm .* not a binary glTF"),
        start_monitor(Settings(avatar=tmp_path / "me.vrm")),
    ):
        pass


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("psnr", "null", "^psnr needs a value"),
        ("psnr", "", "psnr is empty"),
        ("psnr", "5", "for psnr.* 20"),
        ("bitrate", "2,5M", "for bitrate. Write decimals with a point"),
        ("person", "1.5,0", "for person"),
        ("goal", "mine.py:Goal", "cannot change goal"),
        ("host", "localhost", "cannot change host"),
    ],
)
def test_error_message_names_the_control(name, text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        Controls(Settings(), CHOICES, pytest.fail).apply_change(name, text)


def test_control_can_return_to_its_initial_value():
    changes = []
    controls = Controls(Settings(defense="mine.py:Blur"), CHOICES, lambda _, value: changes.append(value))
    for name, text in [("defense", "none"), ("defense", "mine.py:Blur"), ("person", "left"), ("person", "default")]:
        controls.apply_change(name, text)
    assert changes == ["none", "mine.py:Blur", "left", None]


def test_click_is_refused_while_another_change_is_being_applied():
    controls = Controls(Settings(), CHOICES, lambda *_: controls.apply_change("person", "0.5,0.5"))
    with pytest.raises(UserError, match="Click again"):
        controls.apply_change("goal", "open-mouth")


def test_whip_offer_with_a_wrong_token_is_reported():
    refusals = []
    settings = Settings(host="0.0.0.0", headless=True)
    with (
        start_monitor(settings, offer_handlers={"whip": answer_offer}, on_refusal=refusals.append) as server,
        create_http_client(server) as http,
    ):
        http.post("/whip", content="v=0 m=video", headers=SDP_HEADERS)
    assert len(refusals) == 1 and "token is missing or wrong" in refusals[0]
