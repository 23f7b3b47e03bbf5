"""The subset of AMF0, RTMP's serialization format, that a publisher's commands use."""

import struct
from io import BytesIO
from typing import Any

MAX_NESTING_DEPTH = 8
type AmfValue = str | float | dict[str, str] | None


def read_amf_value(buffer: BytesIO, depth: int = 0) -> Any:
    """Read the next value from `buffer`.

    Args:
        buffer: AMF0 data, positioned at a type marker.
        depth: The number of objects and arrays that enclose the value.

    Returns:
        A float, bool, bytes, dict, list or None. Strings are not decoded.

    Raises:
        ValueError: The marker is unsupported, or `depth` reaches MAX_NESTING_DEPTH.
        struct.error: `buffer` ends within the value.
    """

    def read_scalar(struct_format: str) -> Any:
        return struct.unpack(struct_format, buffer.read(struct.calcsize(struct_format)))[0]

    if depth >= MAX_NESTING_DEPTH:
        raise ValueError(f"AMF0 nesting depth exceeds {MAX_NESTING_DEPTH}")
    match marker := read_scalar("B"):
        case 0:  # number
            return read_scalar(">d")
        case 1:  # boolean
            return read_scalar("?")
        case 2:  # string
            return buffer.read(read_scalar(">H"))
        case 3 | 8:  # object, ECMA array
            buffer.read(4 if marker == 8 else 0)  # the array's element count, which is only a hint
            keys = iter(lambda: buffer.read(read_scalar(">H")), b"")
            members = {key: read_amf_value(buffer, depth + 1) for key in keys}
            buffer.read(1)  # the object-end marker
            return members
        case 5 | 6:  # null, undefined
            return None
        case 10:  # strict array
            return [read_amf_value(buffer, depth + 1) for _ in range(read_scalar(">I"))]
    raise ValueError(f"unsupported AMF0 marker {marker}")


def encode_amf_value(value: AmfValue) -> bytes:
    """Return `value` in AMF0, including its type marker."""
    match value:
        case None:
            return b"\x05"
        case str():
            return b"\x02" + struct.pack(">H", len(value)) + value.encode()
        case dict():
            members = (encode_amf_value(key)[1:] + encode_amf_value(member) for key, member in value.items())
            return b"\x03" + b"".join(members) + b"\0\0\x09"
    return b"\0" + struct.pack(">d", value)
