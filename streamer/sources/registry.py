"""Parses a source specification and opens the source."""

import os
import re
from pathlib import Path

from streamer.errors import UserError
from streamer.relay.urls import redact_urls, reduce_to_origin
from streamer.sources.base import Source
from streamer.sources.demo import CLIPS, DemoSource
from streamer.sources.images import ImageDirectorySource, ImageSource, is_image_file
from streamer.sources.normalized import NormalizedSource
from streamer.sources.rtmp import RtmpSource
from streamer.sources.rtsp import RtspSource
from streamer.sources.video import VideoSource
from streamer.sources.webcam import WebcamSource, list_cameras

__all__ = ["is_demo", "list_cameras", "open_source"]

SUPPORTED_SOURCES = (
    "demo, demo:webcam, webcam[:N], browser, whip, rtmp://..., rtsp://..., a video, an image, a directory or "
    "3dpw:ROOT/SEQUENCE"
)
MEDIAMTX_HINT = "Publish to MediaMTX, and read its stream here as rtsp://127.0.0.1:8554/PATH."


def open_source(
    spec: str,
    *,
    max_side: int = 1280,
    fps: float | None = None,
    loop: bool = False,
    address: str = "127.0.0.1",
    tls_ca: str | None = None,
) -> NormalizedSource:
    """Open a source immediately, so that invalid input fails before the first frame is read.

    Args:
        spec: A source as on the command line, such as "demo", "webcam:1", a URL or a path.
        max_side: Frames are scaled down until neither side exceeds this, in pixels.
        fps: The maximum frame rate. None caps it at 60.
        loop: Whether to repeat a source that is not live.
        address: The local IP address on which `browser` and `whip` receive video.
        tls_ca: For `rtsps://`: a PEM file of certificates to trust, or "insecure" for no check. None: the system's.

    Returns:
        A source of (H, W, 3) uint8 RGB frames of one even size. The caller must close it.

    Raises:
        UserError: `spec` is invalid, or the source cannot be read.
    """
    return NormalizedSource(_create_source(spec, address, tls_ca), max_side=max_side, fps=fps, loop=loop)


def is_demo(spec: str) -> bool:
    """Return whether `spec` names one of the rendered clips."""
    return _normalize_demo_name(spec) in CLIPS


def _normalize_demo_name(spec: str) -> str:
    return spec.strip().lower().removesuffix(":")


def _create_source(spec: str, address: str, tls_ca: str | None) -> Source:
    scheme, _, argument = spec.strip().partition(":")
    match scheme.lower():
        case "demo":
            if not is_demo(spec):
                raise UserError(f"Unknown demo clip {argument!r}. Use {' or '.join(CLIPS)}.")
            return DemoSource(_normalize_demo_name(spec))
        case "browser" | "whip" if not argument:
            from streamer.sources.webrtc import WebRtcSource

            return WebRtcSource(scheme.lower(), address)
        case "3dpw":
            from streamer.sources.threedpw import ThreeDpwSource

            return ThreeDpwSource(_expand_path(argument))
        case "webcam":
            if argument and not argument.isdecimal():
                raise UserError(f"A webcam is chosen by its number, as in webcam:0, not by {argument!r}.")
            return WebcamSource(int(argument) if argument else None)
        case "rtsp" | "rtsps":
            return RtspSource(spec.strip(), tls_ca)
        case "rtmp":
            return RtmpSource(spec.strip())
        case "srt" | "rtmps":
            raise UserError(
                f"posedrift cannot receive {scheme.upper()} itself. {MEDIAMTX_HINT} Or use rtmp:// or whip."
            )
    if device := re.fullmatch(r"/dev/video(\d{1,4})", spec):
        return WebcamSource(int(device[1]))
    if "://" in spec:
        raise UserError(f"Unsupported URL scheme in {reduce_to_origin(spec)}. A source is {SUPPORTED_SOURCES}.")
    path = _expand_path(spec)
    if not spec or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        # `spec` may be a URL with a password but no scheme.
        redacted_spec = redact_urls(f"://{spec}").removeprefix("://") if ":" in spec else spec
        hint = f"For a camera, write webcam:{spec}." if spec.isdecimal() else f"A source is {SUPPORTED_SOURCES}."
        raise UserError(f"There is no file or folder '{redacted_spec}'. {hint}")
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        raise UserError(f"{spec} is a config file, not a video. To use it, write --config {spec}.")
    if path.is_dir():
        return ImageDirectorySource(path)
    return ImageSource(path) if path.is_file() and is_image_file(path) else VideoSource(path)


def _expand_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on a file named ~x)
