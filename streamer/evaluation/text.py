"""Makes users' text safe to print or to write to a table."""

import re

from streamer.relay.urls import REDACTED, redact_urls
from streamer.runtime.files import escape_control_characters

SECRET_ARGUMENT_PATTERN = re.compile(
    r"""(?i)(\s--?[\w-]{0,20}(?:password|passwd|secret|token|api[-_]?key)[= ]\s*)("[^"]*"|'[^']*'|\S+)"""
)


def redact_secrets(text: str) -> str:
    """Return `text` without the credentials of URLs, and without the values of arguments such as `--password`."""
    return SECRET_ARGUMENT_PATTERN.sub(rf"\1{REDACTED}", redact_urls(text))


def sanitize_text(text: str) -> str:
    """Return `text` without secrets, and with control characters as escapes such as \\x1b. Idempotent."""
    return escape_control_characters(redact_secrets(text))
