"""A WHIP client (RFC 9725), which posts a sender's offer to the server that the operator specifies."""

import socket
from contextlib import suppress

import httpx

from streamer.errors import UserError
from streamer.relay.peer import LOOPBACK, MAX_SDP_BYTES, is_loopback
from streamer.relay.sender import Sender
from streamer.relay.urls import escape_login, redact_urls

TIMEOUT_S = 10
REJECTED_OFFER_HINT = "Check that it is free and takes H.264. Add --publish for a media server, and only for one."
HINTS_BY_STATUS = {
    400: REJECTED_OFFER_HINT,
    401: "Check the token or password.",
    403: "Check the token or password.",
    404: "Check the path; it often ends in /whip.",
    405: "Check the path; it often ends in /whip.",
    406: REJECTED_OFFER_HINT,
}


def parse_whip_url(url: str) -> httpx.URL:
    """Parse an HTTP or HTTPS `url`, whose password may be unescaped. Raises UserError if it is invalid."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(escape_login(url.strip()) or "")
        if parsed.scheme in ("http", "https") and (parsed.port or 0) < 65536:
            return parsed
    raise UserError("Not a WHIP address. Give one such as http://HOST:PORT/whip.")


def local_address(url: str) -> str:
    """Return the local IP address that routes to `url`, for `Sender(address=...)`. Sends no packet to it."""
    host = parse_whip_url(url).host
    if host == "localhost":
        return LOOPBACK
    try:
        family, kind, *_, target = min(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM))  # IPv4 first
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise UserError(
            f"Cannot reach {redact_urls(url)}\n{error.strerror}. Check the host name and the network."
        ) from None


class WhipSession:
    """A WHIP session. The constructor returns once `sender` is connected, or raises UserError.

    Args:
        sender: An unconnected sender.
        url: The WHIP endpoint, optionally with a login.
        token: A bearer token, which takes precedence over that login.
    """

    def __init__(self, sender: Sender, url: str, token: str | None = None) -> None:
        self._sender = sender
        self._redacted_url = redact_urls(url)
        self._resource: httpx.URL | None = None
        endpoint = parse_whip_url(url)
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise UserError("The WHIP token holds a character that a header cannot carry. Copy it again.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {token}"} if token else None,
            auth=(endpoint.username, endpoint.password) if endpoint.userinfo and not token else None,
            timeout=TIMEOUT_S,
            trust_env=not is_loopback(endpoint.host),  # loopback never goes through a proxy
        )
        try:
            sender.connect(self._post_offer(endpoint.copy_with(userinfo=b""), sender.offer()))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the sender, and delete the session on the server."""
        self._sender.close()
        resource = self._resource
        self._resource = None
        if resource is not None:
            with suppress(httpx.HTTPError):
                self._client.delete(resource, timeout=2)
        self._client.close()

    def _post_offer(self, endpoint: httpx.URL, offer: str) -> str:
        """Return the SDP answer. Redirects are not followed, so the video and token go only to `endpoint`."""
        try:
            with self._client.stream(
                "POST", endpoint, content=offer, headers={"Content-Type": "application/sdp"}
            ) as response:
                if not response.is_success:
                    hint = HINTS_BY_STATUS.get(
                        response.status_code, "Check that it is a free WHIP endpoint that takes H.264."
                    )
                    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
                    raise UserError(f"The WHIP server answered {status} at {self._redacted_url}\n{hint}")
                answer = next(response.iter_text(MAX_SDP_BYTES + 1), "")
                resource = endpoint.join(response.headers.get("Location", ""))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = redact_urls(str(error)) or type(error).__name__
            raise UserError(
                f"Cannot reach {self._redacted_url}\n{cause}. Check the address and that the server runs."
            ) from None
        if "Location" in response.headers and (resource.scheme, resource.netloc) == (endpoint.scheme, endpoint.netloc):
            self._resource = resource
        return answer
