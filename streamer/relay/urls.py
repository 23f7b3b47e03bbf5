"""Redacts and escapes the credentials in URLs that users type."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote

REDACTED = "***"
# A password may hold any character, so these patterns err on the side of redacting too much.
LOGIN_PATTERN = re.compile(r"(?<=://)(?:(?!\s\S{0,16}://).)*(?=@)")
SECRET_FIELD_PATTERN = re.compile(
    r"(?i)(?:pass\w{0,6}|pwd|pw|secret|token|key|auth\w{0,9}|sig|signature|jwt|streamid)=(.+)"
)
# The stream key is everything after the RTMP application name.
STREAM_KEY_PATTERN = re.compile(r"(?i)rtmp\w{0,2}://[^/\s]{0,300}/(?:[^/\s]{1,99}/(?=\S))?(.+)")
# The login ends at the first @ that leaves a host and a path with no further @ outside its key=value fields.
URL_PATTERN = re.compile(r"(\w+)://(?:(.*?)@)??((?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?:[/?][^@=]*(?:=.*)?)?)")
CAMERA_URL_PATTERN = re.compile(r"(?is)\b(?:rtsps?|rtmps?|srt)://.*")
COLLAPSED_SCHEME_PATTERN = re.compile(r"(?i)\b(rtsps?|rtmp\w{0,2}|https?|srt):/(?!/)")  # as `Path` leaves it
# A login whose @ was cut off, as in a truncated value. What follows the colon is not a port.
TRUNCATED_LOGIN_PATTERN = re.compile(r"(?<=://)[\w.%+-]+:(?!(?:\d{1,5}|PORT)(?:[/?\s'\"`)]|[.,:;]?(?:\s|$)))\S+")
SCHEMELESS_LOGIN_PATTERN = re.compile(r"[\w.%+-]+:(?!//).+(?=@)")


def redact_urls(text: str) -> str:
    """Return `text` with the login, secret fields and stream key of every URL replaced by `REDACTED`."""
    return "".join(map(_redact_line, text.splitlines(keepends=True)))


def redact_arguments(text: str, arguments: Iterable[str]) -> str:
    """Return `redact_urls(text)`, in which also each camera address among `arguments` is reduced to its origin.

    Args:
        text: A message that may quote the arguments as they are, as paths or with `repr`.
        arguments: Values that the user gave, such as those of the command line.
    """
    for argument in sorted(arguments, key=len, reverse=True):
        if camera_url := CAMERA_URL_PATTERN.search(COLLAPSED_SCHEME_PATTERN.sub(r"\1://", argument)):
            secret = camera_url[0]
            replacement = reduce_to_origin(secret)
        elif login := SCHEMELESS_LOGIN_PATTERN.match(argument):
            secret = login[0]
            replacement = REDACTED
        else:
            continue
        if secret != replacement and not secret.endswith("://"):
            for spelling in (secret, str(PurePath(secret))):
                text = text.replace(spelling, replacement).replace(repr(spelling)[1:-1], replacement)
    return redact_urls(text)


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme, also if `Path` has collapsed the two slashes after it."""
    return bool(re.match(r"\w+://", text) or COLLAPSED_SCHEME_PATTERN.match(text))


def reduce_to_origin(source: str) -> str:
    """Return only the scheme, host and port of a URL, since any other part can be a secret. Other text is kept."""
    scheme, separator, _ = source.strip().partition("://")
    if not separator:
        return source
    parts = URL_PATTERN.fullmatch(source.strip())
    # An @ after the presumed host may end a password that contains a slash, so the host is uncertain.
    host = re.split(r"[/?]", parts[3])[0] if parts and "@" not in parts[3] else REDACTED
    return f"{scheme.lower()}://{host}"


def _redact_line(line: str) -> str:
    line = COLLAPSED_SCHEME_PATTERN.sub(r"\1://", line)
    if "://" not in line:
        return line
    spans = [match.span() for match in LOGIN_PATTERN.finditer(line)]
    login_starts = {start for start, _ in spans}
    spans += [match.span() for match in TRUNCATED_LOGIN_PATTERN.finditer(line) if match.start() not in login_starts]
    if field := SECRET_FIELD_PATTERN.search(line, line.index("://")):
        spans.append(field.span(1))
    if key := STREAM_KEY_PATTERN.search(line):
        spans.append(key.span(1))
    segments = []
    position = 0
    for start, end in sorted(spans):
        if start > position:
            segments += [line[position:start], REDACTED]
        position = max(position, end)
    return "".join(segments) + line[position:]


def escape_login(url: str) -> str | None:
    """Return `url` with any raw @, # or / in its login percent-encoded, or None if it has no host."""
    parts = URL_PATTERN.fullmatch(url)
    if parts is None:
        return None
    scheme, login, host_and_path = parts.groups()
    login = "" if login is None else quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", login), safe=":%") + "@"
    return f"{scheme.lower()}://{login}{host_and_path}"
