"""The file names of a run directory, and I/O for the files that grow line by line."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from streamer.errors import UserError

CONFIG_FILE = "config.yaml"
FRAMES_FILE = "frames.jsonl"
STRETCHES_FILE = "stretches.jsonl"
POSES_FILE = "poses.jsonl"
POSE_ARRAYS_FILE = "poses.npz"
SUMMARY_FILE = "summary.json"
TRACE_FILE = "trace.json"
# What decoding a corrupt line or file can raise
PARSE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError)


def get_video_path(directory: Path, name: str) -> Path:
    """Return the path of the recording "source", "sent", "control" or "perturbed"."""
    return directory / f"{name}.mkv"


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk or a missing permission, to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another directory with --out."
        ) from error


class LineWriter:
    """Creates a file exclusively, and flushes every line, so that killing the process loses none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with wrap_write_errors(path):
            self._file = path.open("xb")

    def write(self, line: bytes) -> None:
        with wrap_write_errors(self._path):
            self._file.write(line)
            self._file.flush()

    def close(self) -> None:
        with wrap_write_errors(self._path):
            self._file.close()


def read_lines(path: Path, max_bytes: int) -> Iterator[bytes]:
    """Yield the non-blank lines. A line longer than `max_bytes` is split into pieces, none of which will parse."""
    with path.open("rb") as file:
        yield from filter(bytes.strip, iter(partial(file.readline, max_bytes), b""))
