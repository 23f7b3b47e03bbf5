"""Image files as sources: a still image, an animation, or a directory in natural sort order."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from statistics import median
from warnings import catch_warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence
from pillow_heif import register_heif_opener

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.sources.base import Frame
from streamer.sources.decoded_frame import DecodedFrame, PictureSource
from streamer.sources.limits import DEFAULT_FPS, MAX_FRAME_GAP_S, MAX_SIDE, check_frame_size

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".heic", ".heif", ".hif", ".avif", ".webp", ".gif", ".bmp", ".tif", ".tiff")
# Images that cannot be decoded. They are reported in the notice, whereas other files are ignored.
UNSUPPORTED_IMAGE_SUFFIXES = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # additional images in a JPEG or HEIC are gain maps or depth maps
PILLOW_FORMATS = (*ANIMATED_FORMATS, "HEIF", "JPEG", "BMP", "TIFF")
PILLOW_DECODE_ERRORS = (OSError, ValueError, EOFError, SyntaxError, RuntimeError)


def _get_natural_sort_key(path: Path) -> list[int | str]:
    """Return a key that sorts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path` by its content, regardless of its suffix. Only the header is read."""
    try:
        with catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise UserError(f"{path} is above the limit of {MAX_SIDE} pixels per side. Scale it down.") from None
    with image:
        check_frame_size(str(path), *image.size)
        yield image


def is_image_file(path: Path) -> bool:
    """Return whether Pillow should decode `path`. FFmpeg would decode only one tile of a HEIC image."""
    with suppress(*PILLOW_DECODE_ERRORS), _open_image(path) as image:
        return image.format != "JPEG" or path.suffix.lower() in IMAGE_SUFFIXES  # MJPEG also starts with a JPEG header
    return False


def _convert_to_rgb(image: Image.Image) -> Rgb:
    """Apply the EXIF orientation, reduce 16-bit samples to 8 bits, and composite transparency over black."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # exif_transpose would otherwise make a needless copy
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


class ImageSource(PictureSource):
    """A still image, or an animation with its own frame durations."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._closed = False
        durations_s = [duration_s for _, duration_s in islice(self._decode_images(), 5)]
        if not durations_s:
            raise UserError(f"{path} is corrupt or truncated. Copy or export the image again.")
        self.fps = 1 / median(durations_s)

    def read_decoded_frames(self) -> Iterator[DecodedFrame]:
        time_s = 0.0
        for rgb, duration_s in self._decode_images():
            yield DecodedFrame.from_frame(Frame(rgb, time_s))
            time_s += duration_s

    def close(self) -> None:
        self._closed = True

    def _decode_images(self) -> Iterator[tuple[Rgb, float]]:
        """Yield each image with its duration in seconds."""
        try:
            with _open_image(self._path) as image:
                if image.format not in ANIMATED_FORMATS or not getattr(image, "is_animated", False):
                    yield _convert_to_rgb(image), 1 / DEFAULT_FPS
                    return
                for frame in ImageSequence.Iterator(image):
                    if self._closed:
                        return
                    rgb = _convert_to_rgb(frame)
                    duration_ms = frame.info.get("duration", 0)
                    # Browsers also display a frame of 10 ms or less for 100 ms.
                    yield rgb, min(duration_ms / 1000, MAX_FRAME_GAP_S) if duration_ms > 10 else 0.1
        except PILLOW_DECODE_ERRORS:
            self.notice = "The file is corrupt or truncated: some frames were skipped."


class ImageDirectorySource(PictureSource):
    """The images in a directory, one frame each."""

    fps = DEFAULT_FPS

    def __init__(self, directory: Path) -> None:
        self.name = str(directory)
        self._closed = False
        suffixes = IMAGE_SUFFIXES + UNSUPPORTED_IMAGE_SUFFIXES
        try:
            paths = sorted(path for path in directory.iterdir() if path.suffix.lower() in suffixes)
        except OSError as error:
            raise UserError(f"Cannot read {directory}: {error.strerror}. Check the directory's permissions.") from None
        self._paths = sorted((path for path in paths if not path.name.startswith(".")), key=_get_natural_sort_key)
        if next(self.read_decoded_frames(), None) is None:
            raise UserError(
                f"{directory} has no readable image ({', '.join(IMAGE_SUFFIXES)}). Subdirectories are not searched."
            )

    def read_decoded_frames(self) -> Iterator[DecodedFrame]:
        frame_count = 0
        for index, path in enumerate(self._paths):
            if self._closed:
                return
            rgb = None
            if path.suffix.lower() in IMAGE_SUFFIXES:
                with suppress(*PILLOW_DECODE_ERRORS), _open_image(path) as image:
                    rgb = _convert_to_rgb(image)
            if rgb is None:
                self.notice = f"Skipped {index + 1 - frame_count} unreadable file(s), the last being {path.name}."
                continue
            yield DecodedFrame.from_frame(Frame(rgb, frame_count / self.fps))
            frame_count += 1

    def close(self) -> None:
        self._closed = True
