"""One WebRTC connection on an event loop of its own, with no STUN and no mDNS."""

import asyncio
import ipaddress
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from typing import Any

from aiortc import RTCBundlePolicy, RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from streamer.errors import UserError
from streamer.relay.internals import bind_to_address

LOOPBACK = "127.0.0.1"
MAX_SDP_BYTES = 64 << 10
CONNECT_TIMEOUT_S = 30
CLOSE_TIMEOUT_S = 5


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def filter_sdp_candidates(sdp: str, address: str) -> str:
    """Return `sdp` without `.local` candidates, which would start mDNS.

    If the local `address` is loopback, all other candidates are removed too. A peer with no candidate left still
    connects, because its own connectivity checks reveal its address.
    """

    def is_usable(line: str) -> bool:
        if not line.startswith("a=candidate:"):
            return line != "a=end-of-candidates"
        host = "".join(line.split()[4:5]).lower()
        return is_loopback(host) if is_loopback(address) else not host.rstrip(".").endswith(".local")

    return "".join(f"{line}\r\n" for line in sdp.splitlines() if is_usable(line))


class Peer:
    """A peer connection with its own event loop thread.

    `run`, `call_soon` and `close` are thread-safe. The coroutines and `connection` must be used on the loop.
    """

    def __init__(self, address: str, on_close: Callable[[], None] | None = None) -> None:
        self.address = address
        self.closed = threading.Event()
        self.connection = RTCPeerConnection(RTCConfiguration(iceServers=[], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
        self.connection.on("connectionstatechange", self._on_state_change)
        self._on_close = on_close
        self._loop = asyncio.new_event_loop()
        self._close_requested = asyncio.Event()
        self._thread = threading.Thread(target=self._run_event_loop, name="webrtc", daemon=True)
        self._thread.start()

    def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the loop and return its result. Raises UserError if the link closes first."""
        if not self.closed.is_set():
            with suppress(CancelledError):
                future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
                while self._thread.is_alive() and not wait([future], timeout=0.2).done:
                    pass
                if future.done():
                    return future.result()
        coroutine.close()
        raise UserError("The link is closed. Check that the other end is running.")

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """Schedule `callback` on the loop. Does nothing once the loop has closed."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    @property
    def is_loop_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def close(self) -> None:
        self.closed.set()
        self.call_soon(self._close_requested.set)
        if not self.is_loop_thread:
            self._thread.join(2 * CLOSE_TIMEOUT_S)

    async def create_local_description(self) -> str:
        """Set the local offer or answer, and return its SDP with the gathered candidates."""
        bind_to_address(self.connection, self.address)
        await self.connection.setLocalDescription()
        sdp = self.connection.localDescription.sdp
        if "a=candidate:" not in sdp:
            raise UserError(f"Cannot listen on {self.address}. Name one of this machine's own addresses.")
        return sdp

    async def accept_remote_description(self, sdp: str, kind: str) -> None:
        """Set the remote `sdp`, whose `kind` is "offer" or "answer". Raises UserError if it is invalid."""
        if len(sdp) > MAX_SDP_BYTES:
            raise UserError(f"The {kind} is above the limit of {MAX_SDP_BYTES >> 10} kB. Send a plain WebRTC {kind}.")
        try:
            await self.connection.setRemoteDescription(
                RTCSessionDescription(filter_sdp_candidates(sdp, self.address), kind)
            )
        except Exception as error:  # aiortc's parser raises arbitrary exception types on malformed SDP
            raise UserError(f"The {kind} is not usable ({error!r}). Send a WebRTC {kind} with H.264 video.") from None

    def _on_state_change(self) -> None:
        if self.connection.connectionState in ("failed", "closed"):
            self.close()

    def _run_event_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._close_when_requested())
        finally:
            if self._on_close:
                self._on_close()

    async def _close_when_requested(self) -> None:
        await self._close_requested.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.connection.close(), CLOSE_TIMEOUT_S)
