import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streamer.errors import UserError
from streamer.relay.receiver import Receiver
from streamer.relay.sender import Sender
from streamer.relay.whip import WhipSession, local_address
from streamer.sources.registry import open_source
from tests.mediamtx import MediaMtx
from tests.relay.frames import make_numbered_image, read_image_number, wait_until


@pytest.fixture
def endpoint():
    """A WHIP server in front of a real receiver. It records each request."""
    receiver = Receiver(on_pair=print)

    class Handler(BaseHTTPRequestHandler):
        def handle_whip_request(self):
            offer = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            server.requests.append((self.command, self.path, self.headers["Authorization"]))
            answer = receiver.answer(offer).encode() if offer and server.status == 201 else b""
            self.send_response(server.status)
            self.send_header("Location", server.location)
            self.end_headers()
            self.wfile.write(answer)

        do_POST = do_DELETE = handle_whip_request

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, closing(receiver):
        server.requests = []
        server.status = 201
        server.location = "whip/1"
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def create_sender(**options):
    return Sender(bitrate=500_000, fps=30, **options)


def test_the_token_goes_with_the_offer_and_the_delete(endpoint):
    sender = create_sender(address=local_address(f"http://{endpoint.host}/whip"))
    with closing(WhipSession(sender, f"http://{endpoint.host}/whip", token="sesame\n")):
        assert sender.connected
    assert endpoint.requests == [("POST", "/whip", "Bearer sesame"), ("DELETE", "/whip/1", "Bearer sesame")]
    assert not sender.connected


def test_the_token_is_not_forwarded_to_another_host(endpoint):
    endpoint.location = f"http://localhost:{endpoint.server_port}/elsewhere"
    WhipSession(create_sender(), f"http://{endpoint.host}/whip", token="sesame").close()
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(
    ("status", "expected_message"),
    [(401, "token"), (404, "path"), (406, "--publish"), (307, "Redirect"), (200, "not usable")],
)
def test_an_http_error_reports_its_cause_and_no_secret(endpoint, status, expected_message):
    endpoint.status = status
    with pytest.raises(UserError, match=expected_message) as error_info:
        WhipSession(create_sender(), f"http://me:ses@me#@{endpoint.host}/whip?token=sesame", token="sesame")
    assert "ses" not in str(error_info.value)


def test_a_closed_port_and_a_mistyped_address_are_explained():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        for url, expected_message in (
            (f"http://me:sesame@{host}/whip", "Cannot reach"),
            (f"me:sesame@{host}", "Not a WHIP"),
        ):
            with pytest.raises(UserError, match=expected_message) as error_info:
                WhipSession(create_sender(), url)
            assert "sesame" not in str(error_info.value)


def test_the_perturbed_stream_plays_from_mediamtx(tmp_path):
    sender = create_sender(streams=("perturbed",), channel=False)
    stopped = threading.Event()

    def publish():
        for index in range(3000):
            sender.send(index, make_numbered_image(1), make_numbered_image(2), b"")
            if stopped.wait(1 / 30):
                return

    with MediaMtx(tmp_path) as server:
        with closing(WhipSession(sender, server.get_whip_url("out"))):
            publisher = threading.Thread(target=publish)
            publisher.start()
            try:
                wait_until(lambda: "1 track" in server.log.read_text())
                with closing(open_source(server.get_rtsp_url("out"))) as source:
                    assert read_image_number(next(source.frames()).rgb) == 2
            finally:
                stopped.set()
                publisher.join()
        wait_until(lambda: any("[WebRTC]" in line and "closed" in line for line in server.log.read_text().splitlines()))
