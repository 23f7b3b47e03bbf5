"""TCP listeners on a user-specified address."""

import socket

from streamer.errors import UserError


def open_tcp_listener(host: str, port: int, remedy: str) -> socket.socket:
    """Return a listening TCP socket with TCP_NODELAY. On failure, raise a `UserError` that ends with `remedy`."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}. {remedy}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
