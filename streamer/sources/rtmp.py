"""An RTMP server for one publisher, such as OBS."""

import os
import re
import secrets
import socket
import threading
from contextlib import closing, suppress

import av

from streamer.errors import UserError
from streamer.relay.urls import REDACTED, redact_urls
from streamer.runtime.sockets import open_tcp_listener
from streamer.sources.demuxed import MINIMAL_PROBE_OPTIONS, DemuxedSource
from streamer.sources.limits import DECODER_LIMIT_OPTIONS
from streamer.sources.rtmp_session import SESSION_ERRORS, RtmpSession

URL_PATTERN = re.compile(r"rtmp://([\w.-]+|\[[\w:.%]+\])(?::([0-9]{1,5}))?/([^/]+/.*[^/])/?", re.IGNORECASE)
DEFAULT_PORT = 1935
BIND_ERROR_HINT = "posedrift is the RTMP server: use an address of this machine, such as 127.0.0.1, and a free port."
CONNECTED_NOTICE = "A publisher has connected. Waiting for its first video frame."
DISCONNECTED_NOTICE = "The publisher has disconnected."
NOTHING_DECODED_NOTICE = "The publisher has disconnected, and none of its video could be decoded. Choose H.264."
READ_TIMEOUT_S = 10
MAX_UNAUTHENTICATED_CONNECTIONS = 8


def _shut_down_connection(connection: socket.socket) -> None:
    """Shut down `connection`, which unblocks and ends the thread that reads it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class RtmpSource(DemuxedSource):
    """Listens at `url`. A new publisher with the correct stream key replaces the current one."""

    def __init__(self, url: str) -> None:
        match = URL_PATTERN.fullmatch(url)
        if match is None:
            raise UserError("Write the RTMP URL as rtmp://127.0.0.1:1935/live/KEY, with a key of your choice.")
        host, port, path = match.groups()
        if path.endswith(f"/{REDACTED}"):
            raise UserError("A run directory stores no stream key. Pass the full rtmp:// URL again, before --config.")
        self._expected_path = os.fsencode(path)
        self._listener = open_tcp_listener(host.strip("[]"), int(port or DEFAULT_PORT), BIND_ERROR_HINT)
        name = redact_urls(f"rtmp://{host}:{self._listener.getsockname()[1]}/{path}")
        super().__init__(name, f"Waiting for a publisher at {name}")
        self._unauthenticated_connections: list[socket.socket] = []
        self._publisher: socket.socket | None = None
        self._lock = threading.Lock()
        self._accept_thread = threading.Thread(target=self._run_accept_loop, name="rtmp", daemon=True)
        self._accept_thread.start()

    def close(self) -> None:
        super().close()
        self._accept_thread.join()

    def _run_accept_loop(self) -> None:
        with self._listener:
            self._listener.settimeout(0.1)
            while not self._closed.is_set():
                with suppress(OSError):
                    connection = self._listener.accept()[0]
                    with self._lock:
                        self._unauthenticated_connections.append(connection)
                        if len(self._unauthenticated_connections) > MAX_UNAUTHENTICATED_CONNECTIONS:
                            _shut_down_connection(self._unauthenticated_connections.pop(0))
                    threading.Thread(
                        target=self._handle_connection, args=(connection,), name="publisher", daemon=True
                    ).start()
        with self._lock:
            for connection in filter(None, [*self._unauthenticated_connections, self._publisher]):
                _shut_down_connection(connection)

    def _handle_connection(self, connection: socket.socket) -> None:
        connection.settimeout(READ_TIMEOUT_S)
        disconnect_reason = DISCONNECTED_NOTICE
        with closing(RtmpSession(connection, self._count_video_packet)) as session, suppress(*SESSION_ERRORS):
            if not secrets.compare_digest(session.read_publish_path(), self._expected_path):
                self._set_notice_if_idle("A publisher with a wrong key was refused.")
                session.reject_publisher()
                return
            self._replace_publisher(connection)
            session.accept_publisher()
            disconnect_reason = self._decode_session(session)
        with self._lock:
            if self._publisher is not connection:
                return
            self._publisher = None
        self._set_notice_if_idle(disconnect_reason)

    def _decode_session(self, session: RtmpSession) -> str:
        """Publish the frames of an accepted session, and return why it ended."""
        previous_arrival_s = self._last_arrival_s
        try:
            options = MINIMAL_PROBE_OPTIONS | DECODER_LIMIT_OPTIONS
            with suppress(av.FFmpegError), av.open(session, "r", format="flv", options=options) as container:
                self._decode_stream(container, session.fps)
        except UserError as error:
            return f"The publisher was disconnected. {error}"
        return NOTHING_DECODED_NOTICE if self._last_arrival_s == previous_arrival_s else DISCONNECTED_NOTICE

    def _replace_publisher(self, connection: socket.socket) -> None:
        with self._lock:
            self._unauthenticated_connections.remove(connection)
            if self._publisher:
                _shut_down_connection(self._publisher)
            self._publisher = connection
            self._undecoded_packet_count = 0
            self.notice = CONNECTED_NOTICE

    def _set_notice_if_idle(self, message: str) -> None:
        if self._publisher is None and not self._closed.is_set():
            self.notice = f"{message} {self._idle_notice}"
