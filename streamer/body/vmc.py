"""Sends poses to avatar programs by the VMC protocol, which is OSC over UDP."""

import socket
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from streamer.body.bone_transforms import Humanoid, NormalizedHumanoid, VrmHumanoid
from streamer.body.humanoid import VRM_PRESETS, compute_vrm_expressions
from streamer.errors import UserError
from streamer.pose import Pose

BUNDLE_HEADER = b"#bundle\0" + struct.pack(">Q", 1)  # the time tag 1 means "immediately"
MAX_DATAGRAM_BYTES = 1400  # avoids IP fragmentation
# The first three arguments of /VMC/Ext/OK.
MODEL_LOADED = 1
CALIBRATION_COMPLETE = 3
NORMAL_CALIBRATION_MODE = 0
USAGE = "Give HOST:PORT, such as 127.0.0.1:39539, and after a comma a second one for the control stream."


class VmcSender:
    """Sends to one or two `HOST:PORT` addresses, and never blocks. Raises `UserError` for an invalid argument.

    `vrm_path` is the receivers' avatar, whose own bones are then sent. None sends normalized bones.
    """

    def __init__(self, addresses: Sequence[str], vrm_path: Path | None = None) -> None:
        endpoints = [_resolve_address(text.strip()) for text in addresses]
        if len(endpoints) > 2 or len(set(endpoints)) < len(endpoints):
            raise UserError(f"--vmc takes one address, or two different ones. {USAGE}")
        self._humanoid: Humanoid = VrmHumanoid(vrm_path) if vrm_path else NormalizedHumanoid()
        self._start_time = time.perf_counter()
        self._destinations = [(socket.socket(family, socket.SOCK_DGRAM), address) for family, address in endpoints]
        for udp_socket, _ in self._destinations:
            udp_socket.setblocking(False)

    def send_poses(self, poses: Sequence[Pose | None]) -> None:
        """Send each pose to the address of the same index, if there is one. None: nobody was detected."""
        for (udp_socket, address), pose in zip(self._destinations, poses, strict=False):
            with suppress(OSError):  # no listener, a full buffer or no network: the next frame is the retry
                messages = _encode_frame(self._humanoid, pose, time.perf_counter() - self._start_time)
                for datagram in _pack_bundles(messages):
                    udp_socket.sendto(datagram, address)

    def close(self) -> None:
        for udp_socket, _ in self._destinations:
            udp_socket.close()


def _resolve_address(text: str) -> tuple[socket.AddressFamily, tuple[object, ...]]:
    """Prefer IPv4, on which avatar programs listen."""
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        if not (url.hostname and url.port):
            raise ValueError("it needs a host and a port")
        candidates = socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_DGRAM)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot use {text!r:.60} for --vmc: {error}. {USAGE}") from None
    family, *_, address = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
    return family, address


def _encode_frame(humanoid: Humanoid, pose: Pose | None, time_s: float) -> Iterator[bytes]:
    """Yield one frame's OSC messages. Without a pose they report bad tracking, and the avatar keeps its last pose."""
    status = (MODEL_LOADED, CALIBRATION_COMPLETE, NORMAL_CALIBRATION_MODE, pose is not None)
    yield _encode_prefix("/VMC/Ext/OK", "iiii") + struct.pack(">4i", *status)
    yield _encode_prefix("/VMC/Ext/T", "f") + struct.pack(">f", time_s)
    if pose is None:
        return
    yield _encode_prefix("/VMC/Ext/Root/Pos", "sfffffff", "root") + struct.pack(">7f", 0, 0, 0, 0, 0, 0, 1)
    transforms = humanoid.compute_local_transforms(pose).astype(">f4")
    for bone, transform in zip(humanoid.bone_names, transforms, strict=True):
        yield _encode_prefix("/VMC/Ext/Bone/Pos", "sfffffff", bone) + transform.tobytes()
    for name, weight in compute_vrm_expressions(pose).items():
        # Names are case-sensitive, and avatars spell ARKit's both ways: jawOpen and JawOpen.
        for spelling in (name,) if name in VRM_PRESETS.values() else (name, name[:1].upper() + name[1:]):
            yield _encode_prefix("/VMC/Ext/Blend/Val", "sf", spelling) + struct.pack(">f", weight)
    yield _encode_prefix("/VMC/Ext/Blend/Apply", "")


@lru_cache(maxsize=512)
def _encode_prefix(address: str, type_tags: str, *string_arguments: str) -> bytes:
    """Encode an OSC message up to its numeric arguments. One to four zeros pad each string to a multiple of four."""
    strings = (text.encode() for text in (address, f",{type_tags}", *string_arguments))
    return b"".join(string + bytes(4 - len(string) % 4) for string in strings)


def _pack_bundles(messages: Iterable[bytes]) -> Iterator[bytes]:
    bundle = BUNDLE_HEADER
    for message in messages:
        if len(bundle) + 4 + len(message) > MAX_DATAGRAM_BYTES:
            yield bundle
            bundle = BUNDLE_HEADER
        bundle += struct.pack(">i", len(message)) + message
    yield bundle
