"""WHIP signalling (RFC 9725), without trickle ICE."""

import asyncio
import secrets
from collections.abc import Callable
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamer.errors import UserError
from streamer.runtime.files import escape_control_characters

MAX_OFFER_BYTES = 64 * 1024
MAX_REASON_BYTES = 300
SDP_MEDIA_TYPE = "application/sdp"
OfferHandler = Callable[[str], str]  # maps an SDP offer to its answer; may block


class WhipEndpoint:
    """POST /NAME opens a session and DELETE on its Location ends it. Only the newest session is kept."""

    def __init__(self, name: str, handle_offer: OfferHandler, on_session_end: Callable[[str], None] | None) -> None:
        self._name = name
        self._handle_offer = handle_offer
        self._on_session_end = on_session_end
        self._session_id: str | None = None
        self._offer_lock = asyncio.Lock()
        self.routes = [
            Route(f"/{name}", self._create_session, methods=["POST"]),
            Route(f"/{name}/{{session_id}}", self._delete_session, methods=["DELETE"]),
        ]

    async def _create_session(self, request: Request) -> Response:
        offer = await _read_offer(request)
        async with self._offer_lock:
            try:
                answer = await asyncio.to_thread(self._handle_offer, offer)
            except (UserError, ValueError) as error:  # aiortc raises ValueError for an invalid offer
                raise HTTPException(400, str(error)) from error
            self._session_id = secrets.token_urlsafe(16)
        return Response(answer, 201, {"Location": f"/{self._name}/{self._session_id}"}, SDP_MEDIA_TYPE)

    async def _delete_session(self, request: Request) -> Response:
        if request.path_params["session_id"] != self._session_id:
            raise HTTPException(404, "Unknown session ID.")
        self._session_id = None
        if self._on_session_end:
            await asyncio.to_thread(self._on_session_end, self._name)
        return Response()


class RefusalReporter:
    """ASGI middleware that reports the outcome of each POST /whip, because OBS discards the body of a refusal.

    `on_outcome` gets the reason for a refusal, or an empty string for an accepted offer.
    """

    def __init__(self, app: ASGIApp, on_outcome: Callable[[str], None]) -> None:
        self._app = app
        self._on_outcome = on_outcome

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope.get("method"), scope["path"]) != ("POST", "/whip"):
            return await self._app(scope, receive, send)
        is_refused = False

        async def send_and_report(message: Message) -> None:
            nonlocal is_refused
            if message["type"] == "http.response.start":
                is_refused = message["status"] >= HTTPStatus.BAD_REQUEST
            elif is_refused:
                reason = message["body"][:MAX_REASON_BYTES].decode(errors="replace")  # it can quote the offer
                self._on_outcome(f"A WHIP publisher was refused. {escape_control_characters(reason)}")
            else:
                self._on_outcome("")
            await send(message)

        return await self._app(scope, receive, send_and_report)


async def _read_offer(request: Request) -> str:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != SDP_MEDIA_TYPE:
        raise HTTPException(415, f"The Content-Type of an offer must be {SDP_MEDIA_TYPE}.")
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_OFFER_BYTES:
                raise HTTPException(413, f"An offer may be at most {MAX_OFFER_BYTES // 1024} KB.")
    except ClientDisconnect as error:
        raise HTTPException(400, "The client disconnected before the end of the offer.") from error
    if not body.startswith(b"v=0"):
        raise HTTPException(400, "The body is not SDP: it must start with v=0.")
    return body.decode(errors="replace")
