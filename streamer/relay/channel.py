"""The reliable data channel between sender and receiver. Messages are JSON of the form [kind, body]."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from aiortc import RTCDataChannel

from streamer.relay.peer import Peer

MAX_MESSAGE_BYTES = 256 << 10
MAX_BACKLOG_BYTES = 8 << 20
MAX_SILENT_HEARTBEATS = 15  # one per second; counted, not timed, so that a system suspend does not close the link
GOODBYE_TIMEOUT_S = 3
Message = dict[str, Any]
Handlers = dict[str, Callable[[Any], object]]  # by message kind; the "beat" handler is called once per second


class Channel:
    """A data channel, to be created on the peer's event loop.

    It closes the link when the remote peer sends `goodbye`, stops sending, or stops reading.
    """

    def __init__(self, peer: Peer, handlers: Handlers) -> None:
        self._peer = peer
        self._handlers: Handlers = {**handlers, "goodbye": lambda _: peer.close()}
        self._silent_heartbeat_count = 0
        self._channel: RTCDataChannel = peer.connection.createDataChannel("posedrift", negotiated=True, id=0)
        self._channel.on("message", self._on_message)
        self._channel.on("open", self._on_open)
        self._channel.on("close", peer.close)
        self._unsent: list[str] = []  # messages posted before the channel opened
        self._unsent_bytes = 0

    def post_message(self, kind: str, body: object = None) -> None:
        """Send a message from any thread without blocking. Raises ValueError above `MAX_MESSAGE_BYTES`."""
        text = json.dumps([kind, body])
        if len(text) > MAX_MESSAGE_BYTES:
            raise ValueError(f"A message of {len(text)} bytes is above the limit of {MAX_MESSAGE_BYTES}")
        self._peer.call_soon(self._send_or_queue, text)

    def close(self) -> None:
        """Send `goodbye` and wait for the remote peer to close, which confirms that it read all earlier messages."""
        if self._channel.readyState == "open":
            self.post_message("goodbye")
            if self._peer.is_loop_thread:
                asyncio.get_running_loop().call_later(GOODBYE_TIMEOUT_S, self._peer.close)
                return
            self._peer.closed.wait(GOODBYE_TIMEOUT_S)
        self._peer.close()

    def _send_or_queue(self, text: str) -> None:
        if self._channel.bufferedAmount + self._unsent_bytes > MAX_BACKLOG_BYTES:
            self._peer.close()
        elif self._channel.readyState == "open":
            self._channel.send(text)
        else:
            self._unsent.append(text)
            self._unsent_bytes += len(text)

    def _on_open(self) -> None:
        for text in self._unsent:
            self._channel.send(text)
        self._unsent = []
        self._unsent_bytes = 0
        self._run_heartbeat()

    def _run_heartbeat(self) -> None:
        self._silent_heartbeat_count += 1
        if self._silent_heartbeat_count > MAX_SILENT_HEARTBEATS:
            self._peer.close()
            return
        asyncio.get_running_loop().call_later(1, self._run_heartbeat)
        if handler := self._handlers.get("beat"):
            handler(None)

    def _on_message(self, text: str) -> None:
        self._silent_heartbeat_count = 0
        kind, body = json.loads(text)
        if handler := self._handlers.get(kind):
            handler(body)
