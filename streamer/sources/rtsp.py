"""An RTSP network camera."""

import errno

import av
from av.container import InputContainer

from streamer.errors import UserError
from streamer.relay.urls import REDACTED, escape_login, reduce_to_origin
from streamer.sources.camera import CameraSource
from streamer.sources.demuxed import MINIMAL_PROBE_OPTIONS
from streamer.sources.tls import INSECURE, build_tls_options

OPEN_TIMEOUT_S = 4.0
READ_TIMEOUT_S = 2.0
DEMUXER_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", **MINIMAL_PROBE_OPTIONS}


class RtspSource(CameraSource):
    """An `rtsp://` or `rtsps://` camera. `tls_ca` is that of `build_tls_options`, and needs `rtsps://`."""

    def __init__(self, url: str, tls_ca: str | None = None) -> None:
        # A redacted password is never sent, because cameras lock an account after a few failed logins.
        if f"://{REDACTED}@" in url or url.endswith(f"={REDACTED}"):
            raise UserError("A run directory stores no password. Pass the camera's full URL again, before --config.")
        escaped_url = escape_login(url)
        if escaped_url is None:
            raise UserError(
                "The RTSP URL has no host. Write it as rtsp://HOST:PORT/PATH, with any login before the host."
            )
        self._url = escaped_url
        is_encrypted = escaped_url.startswith("rtsps:")
        if tls_ca and not is_encrypted:
            raise UserError("--tls-ca was given, but rtsp:// is not encrypted. Write rtsps://, or leave it out.")
        self._options = DEMUXER_OPTIONS | (build_tls_options(tls_ca) if is_encrypted else {})
        super().__init__(reduce_to_origin(url))

    def _connect(self) -> InputContainer:
        return av.open(self._url, "r", options=self._options, timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S))

    def _format_error(self, error: Exception | None) -> str:
        match error:
            case av.HTTPUnauthorizedError() | av.HTTPForbiddenError():
                cause = "refused the login. Check the user name and password."
            case av.HTTPNotFoundError() | av.HTTPBadRequestError():
                cause = "has no stream at that path. Check the path, and that the camera is publishing."
            case ConnectionRefusedError():
                cause = "refused the connection. Check the host and port, and that the camera is on."
            case None | av.ExitError() | av.InvalidDataError() | av.EOFError() | TimeoutError():
                cause = "sends no video. Check that it is an RTSP camera and is switched on."
            case OSError(errno=errno.EIO) if "ca_file" in self._options:  # FFmpeg's code for any TLS failure
                cause = (
                    "has no certificate that is trusted, in date and issued for this host, or does not use TLS. It got "
                    f"no login. Give --tls-ca the PEM file of its certificate or CA, or {INSECURE} for no check."
                )
            case _:
                cause = f"cannot be reached ({getattr(error, 'strerror', '')}). Check the host name and the network."
        return f"The camera {cause} Address: {self.name}"
