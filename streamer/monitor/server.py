"""Serves the monitor and WHIP from a background thread of the calling process."""

import asyncio
import ipaddress
import os
import secrets
import socket
import sys
import threading
import time
import warnings
import webbrowser
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute

from streamer.config.settings import Settings
from streamer.metrics.frame_record import FrameRecord, StreamPoses
from streamer.metrics.summary import RunSummary, Summarizer
from streamer.monitor.avatars import AvatarRetargeter
from streamer.monitor.controls import Controls
from streamer.monitor.feed import Feed
from streamer.monitor.guard import RequestGuard
from streamer.monitor.messages import FinalResult
from streamer.monitor.whip import OfferHandler, RefusalReporter, WhipEndpoint
from streamer.runtime.sockets import open_tcp_listener

MAX_CLIENT_MESSAGE_BYTES = 64 * 1024
SHUTDOWN_TIMEOUT_S = 3.0  # for clients to receive the final message


class Monitor:
    """A sink that serves the page. All callbacks run on a worker thread, and may block.

    Args:
        settings: The run's initial settings.
        title: The source's name, shown in the header.
        summarizer: Only read. The caller adds each record to it before calling `add`.
        choices: Maps each live control's name to its allowed values, or to an empty list for a number.
        on_change: Called with a control's name and new value. A `UserError` that it raises is shown to the user.
        offer_handlers: Maps the routes "whip" and "camera" to handlers of SDP offers, which may also raise `UserError`.
        on_session_end: Called with the route when a sender ends its session.
        on_refusal: Called with the reason when a WHIP offer is refused, unless the previous one had the same reason.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        title: str,
        summarizer: Summarizer,
        choices: dict[str, list[str]],
        on_change: Callable[[str, object], None],
        offer_handlers: dict[str, OfferHandler],
        on_session_end: Callable[[str], None] | None = None,
        on_refusal: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._on_refusal = on_refusal
        self._uses_whip = "whip" in offer_handlers
        self._settings = settings
        self._title = title
        self._uses_camera = "camera" in offer_handlers
        self._controls = Controls(settings, choices, on_change)
        self._feed = Feed(summarizer, self._controls)
        self._endpoints = [WhipEndpoint(route, handler, on_session_end) for route, handler in offer_handlers.items()]
        bind_error_hint = "Choose another --port, or a --host that is an address of this machine."
        self._listener = open_tcp_listener(settings.host, settings.port or 0, bind_error_hint)
        address, self.port = self._listener.getsockname()[:2]
        self.token = None if ipaddress.ip_address(address).is_loopback else secrets.token_urlsafe(24)
        origin = f"http://{_resolve_url_host(address)}:{self.port}"
        self.url = f"{origin}/?token={self.token}" if self.token else f"{origin}/"
        self.whip_url = f"{origin}/whip"

        server_future: Future[uvicorn.Server] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run_server(server_future)), name="monitor", daemon=True
        )
        self._thread.start()
        self._server = server_future.result()
        if not settings.headless and _has_desktop():
            # Without HTTPS, a browser allows camera access only on loopback.
            local_url = self.url.replace(origin, f"http://localhost:{self.port}") if address == "0.0.0.0" else self.url
            threading.Thread(target=webbrowser.open, args=(local_url,), daemon=True).start()

    @property
    def has_active_client(self) -> bool:
        """Whether a tab is open and rendering. A hidden tab does not count."""
        return self._feed.has_active_client

    def add(self, record: FrameRecord, poses: StreamPoses | None) -> None:
        """Publish one frame's record, and its poses if it was scored."""
        self._feed.add_frame(record, poses)

    def set_notice(self, text: str) -> None:
        """Display `text` as the run's status. An empty `text` restores the status derived from the records."""
        self._feed.notice = text

    def update_run_info(self, run_info: dict[str, str]) -> None:
        """Add or replace labelled values in the page's header."""
        self._feed.run_info = self._feed.run_info | run_info

    def set_result(self, run_directory: Path, summary: RunSummary, hint: str = "") -> None:
        """Set the final result, which clients display after `close`. `hint` is optional advice to the user."""
        self._feed.result = FinalResult(str(run_directory.absolute()), summary, hint)

    def close(self) -> None:
        """Send each client the final message, and stop the server."""
        self._feed.has_ended = True
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        while self._feed.client_count and time.monotonic() < deadline:
            time.sleep(0.02)
        self._server.should_exit = True
        self._thread.join(timeout=10)

    def _report_refusal(self, reason: str) -> None:
        if reason and reason != self._feed.refusal:
            self._on_refusal(reason)
        self._feed.refusal = reason

    async def _run_server(self, server_future: Future[uvicorn.Server]) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._listener)
            try:
                app = Starlette(routes=await self._build_routes(stack))
                guarded_app = RequestGuard(app, self._settings.host, self.port, self.token)
                server = uvicorn.Server(
                    uvicorn.Config(
                        RefusalReporter(guarded_app, self._report_refusal) if self._uses_whip else guarded_app,
                        lifespan="off",
                        log_config=None,
                        log_level="error",
                        access_log=False,
                        proxy_headers=False,
                        ws_max_size=MAX_CLIENT_MESSAGE_BYTES,
                        ws_per_message_deflate=False,  # JPEGs are already compressed
                        timeout_graceful_shutdown=2,
                    )
                )
            except Exception as error:
                return server_future.set_exception(error)
            server_future.set_result(server)
            return await server.serve([self._listener])

    async def _build_routes(self, stack: AsyncExitStack) -> list[BaseRoute]:
        routes: list[BaseRoute] = [route for endpoint in self._endpoints for route in endpoint.routes]
        if self._settings.headless:
            return routes
        # NiceGUI passes these to FastAPI on import.
        warnings.filterwarnings("ignore", "The `(docs|redoc)_url` parameter is deprecated", module="nicegui")
        from streamer.monitor.page import run_page_app

        retargeter = AvatarRetargeter(self._settings.avatar)
        props = {"sourceName": self._title, "usesCamera": self._uses_camera, "avatar": retargeter.serialize_avatar()}
        page_app = await stack.enter_async_context(run_page_app(props, self._controls))
        avatar_route = Route("/avatar.glb", lambda _: Response(retargeter.glb, media_type="model/gltf-binary"))
        feed_route = WebSocketRoute("/feed", partial(self._feed.serve_client, retargeter))
        return [*routes, avatar_route, feed_route, Mount("", page_app)]


def _resolve_url_host(address: str) -> str:
    """Return `address` as a URL host. A wildcard is replaced by the first routable address of an interface."""
    if ipaddress.ip_address(address).is_unspecified:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        loopback = "::1" if ":" in address else "127.0.0.1"
        local_ips = [
            ipaddress.ip_address(entry.address)
            for interface in psutil.net_if_addrs().values()
            for entry in interface
            if entry.family == family
        ]
        address = next((str(ip) for ip in local_ips if not (ip.is_loopback or ip.is_link_local)), loopback)
    return f"[{address}]" if ":" in address else address


def _has_desktop() -> bool:
    display = sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(display) and "SSH_CONNECTION" not in os.environ
