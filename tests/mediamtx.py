"""A real MediaMTX on loopback, and a simulated camera that publishes to it.

with MediaMtx(tmp_path) as server, Publisher(server.get_rtsp_url("cam")):
    source = open_source(server.get_rtsp_url("cam"))
"""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import av
import psutil
import pytest
import yaml

from tests.relay.frames import make_numbered_image, wait_until

TOOLS_DIRECTORY = Path(__file__).parents[1] / ".tools" / "bin"


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MediaMtx:
    """`login` is the (user, password) that readers need; anyone may publish. `settings` override its config file."""

    def __init__(self, directory, login=None, **settings):
        self._executable = shutil.which("mediamtx") or shutil.which("mediamtx", path=TOOLS_DIRECTORY)
        if not self._executable:
            pytest.skip("needs MediaMTX: run scripts/install_mediamtx.sh")
        self.rtsp_port = find_free_port()
        self.webrtc_port = find_free_port()
        self.log = directory / "mediamtx.log"
        self._config_path = directory / "mediamtx.yml"
        user, password = login or ("any", "")
        config = {
            **dict.fromkeys(("rtmp", "hls", "srt", "webrtcIPsFromInterfaces"), False),
            "rtspAddress": f"127.0.0.1:{self.rtsp_port}",
            "rtspTransports": ["tcp"],
            "webrtcAddress": f"127.0.0.1:{self.webrtc_port}",
            "webrtcLocalUDPAddress": f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}",
            "webrtcAdditionalHosts": ["127.0.0.1"],
            "webrtcICEServers2": [],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": user, "pass": password, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        self._config_path.write_text(yaml.safe_dump(config | settings))

    def get_rtsp_url(self, path, login=""):
        return f"rtsp://{login and login + '@'}127.0.0.1:{self.rtsp_port}/{path}"

    def get_whip_url(self, path):
        return f"http://127.0.0.1:{self.webrtc_port}/{path}/whip"

    def start(self):
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                [self._executable, self._config_path], cwd=self.log.parent, stdout=log, stderr=subprocess.STDOUT
            )
        wait_until(
            lambda: (
                self.process.poll() is not None or self.webrtc_port in {port for _, port in self.list_bound_addresses()}
            )
        )
        assert self.process.poll() is None, self.log.read_text()
        assert {host for host, _ in self.list_bound_addresses()} == {"127.0.0.1"}
        return self

    def list_bound_addresses(self):
        return [connection.laddr for connection in self.process.net_connections()]

    def stop(self):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Publisher:
    """Publishes `create_image(index)` at 30 fps, and reconnects after a failure. `index` is the last one sent."""

    def __init__(self, url, create_image=make_numbered_image, codec="libx264"):
        self.index = 0
        self._url = url
        self._create_image = create_image
        self._codec = codec
        self._publishing = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_publish_loop, daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._publishing.wait(30)
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join(10)

    def _run_publish_loop(self):
        while not self._stopped.wait(0.05):
            with suppress(av.FFmpegError):
                self._publish_frames()

    def _publish_frames(self):
        with av.open(self._url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
            options = {"preset": "ultrafast", "tune": "zerolatency", "g": "10", "x265-params": "log-level=none"}
            stream = container.add_stream(self._codec, rate=30, options=options)
            stream.cctx.height, stream.cctx.width = self._create_image(0).shape[:2]
            stream.cctx.thread_count = 1
            start_time_s = time.monotonic()
            first_index = self.index
            while not self._stopped.wait(start_time_s + (self.index - first_index) / 30 - time.monotonic()):
                self.index += 1
                frame = av.VideoFrame.from_ndarray(self._create_image(self.index), format="rgb24")
                frame.pts = self.index - first_index
                container.mux(stream.encode(frame))
                self._publishing.set()
