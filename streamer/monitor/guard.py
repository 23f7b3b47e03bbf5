"""Checks the Host, the Origin and the token of every request to the page, its WebSockets and WHIP."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

SECURITY_HEADERS = {
    # No external resources and no framing. NiceGUI needs inline and evaluated scripts.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestGuard:
    """ASGI middleware. `token` is None on loopback. A client sends it as a bearer token, or as `?token=`,
    which sets a cookie.
    """

    def __init__(self, app: ASGIApp, host: str, port: int, token: str | None) -> None:
        self._app = app
        self._token = token
        self._cookie_name = f"posedrift_{port}"  # browsers share a host's cookies among its ports
        machine_name = socket.gethostname().lower()
        self._allowed_host_names = {
            "localhost",
            host.lower(),
            *((machine_name, f"{machine_name}.local") if token else ()),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        if error_response := self._check_request(request):
            return await (error_response if scope["type"] == "http" else WebSocketClose(1008))(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                if self._token and "token" in request.query_params:
                    headers.append(
                        "Set-Cookie", f"{self._cookie_name}={self._token}; HttpOnly; SameSite=Strict; Path=/"
                    )
            await send(message)

        return await self._app(scope, receive, send_with_headers)

    def _check_request(self, request: HTTPConnection) -> PlainTextResponse | None:
        """Return the error response for `request`, or None if it is allowed."""
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return PlainTextResponse("The Host header is not allowed. Use the URL that posedrift printed.", 403)
        if request.headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Cross-origin requests are not allowed.", 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        candidate_tokens = (
            bearer if scheme.lower() == "bearer" else "",
            request.query_params.get("token", ""),
            request.cookies.get(self._cookie_name, ""),
        )
        if self._token and not any(
            secrets.compare_digest(candidate.encode(), self._token.encode()) for candidate in candidate_tokens
        ):
            message = "This run's token is missing or wrong. Use the complete URL that posedrift printed."
            return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Return whether the Host header `host` is allowed.

        Any port is allowed, for tunnels. With a token any IP address is too, for NAT: DNS rebinding needs a name.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._allowed_host_names or ipaddress.ip_address(name).is_loopback or self._token is not None
        except ValueError:
            return False
