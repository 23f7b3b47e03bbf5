"""The label that every encoded frame carries, as an H.264 SEI of unregistered user data."""

import re
import struct
import zlib
from typing import NamedTuple
from uuid import UUID

MAX_NOTE_BYTES = 8192
LABEL_UUID = UUID("6f0d3a52-8c17-4b9e-a5d4-71e2c9b84f36").bytes
START_CODE = b"\0\0\1"
SEI = b"\x06"
USER_DATA = b"\x05"
STOP_BIT = b"\x80"
FIELDS = struct.Struct("!QQ?I")  # serial, frame id, keyframe, CRC-32 of the slices
SLICE_PATTERN = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65]")
LABEL_SEI_PATTERN = re.compile(re.escape(START_CODE + SEI + USER_DATA) + rb"\xff*[^\xff]" + re.escape(LABEL_UUID))
START_CODE_EMULATION_PATTERN = re.compile(rb"\x00\x00(?=[\x00-\x03])")


class FrameLabel(NamedTuple):
    """The metadata of one encoded frame."""

    serial: int  # counts encoded frames, so a gap shows a missing reference picture
    frame_id: int
    keyframe: bool
    note: bytes


def add_label(unit: bytes, label: FrameLabel) -> bytes:
    """Return the Annex B access `unit` with `label` inserted before its first slice."""
    first_slice = SLICE_PATTERN.search(unit)
    assert first_slice is not None
    header = unit[: first_slice.start()]
    slices = unit[first_slice.start() :]
    payload = LABEL_UUID + FIELDS.pack(*label[:3], _compute_checksum(slices)) + label.note
    size_quotient, size_remainder = divmod(len(payload), 255)
    escaped = START_CODE_EMULATION_PATTERN.sub(b"\0\0\3", payload + STOP_BIT)
    return b"".join(
        [header, START_CODE, SEI, USER_DATA, b"\xff" * size_quotient, bytes([size_remainder]), escaped, b"\0", slices]
    )


def read_label(unit: bytes) -> FrameLabel | None:
    """Return the label of the access `unit`, or None if it has none or its slices fail the checksum."""
    label_sei = LABEL_SEI_PATTERN.search(unit)
    first_slice = label_sei and SLICE_PATTERN.search(unit, label_sei.end())
    if not label_sei or not first_slice:
        return None
    payload = (
        unit[label_sei.end() : first_slice.start()].rstrip(b"\0").replace(b"\0\0\3", b"\0\0").removesuffix(STOP_BIT)
    )
    if len(payload) < FIELDS.size:
        return None
    serial, frame_id, keyframe, checksum = FIELDS.unpack_from(payload)
    is_intact = checksum == _compute_checksum(unit[first_slice.start() :])
    return FrameLabel(serial, frame_id, keyframe, payload[FIELDS.size :]) if is_intact else None


def _compute_checksum(slices: bytes) -> int:
    """Return the CRC-32 of `slices` with 3-byte start codes, since RTP does not preserve their length."""
    return zlib.crc32(slices.replace(b"\0" + START_CODE, START_CODE))
