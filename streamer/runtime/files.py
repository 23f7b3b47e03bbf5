"""Atomic file writes, the check that protects existing files, and printable file names."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import UserError

SIGNATURE_SEARCH_BYTES = 2048
DEVICE_DIRECTORIES = ("/dev", "/dev/fd", "/proc/self/fd")
# C0, DEL, C1, the line and paragraph separators, the bidirectional overrides and isolates, and lone surrogates
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def check_output_path(path: Path, *, overwrite: bool, signature: bytes | None = None) -> None:
    """Refuse to replace a file that the command did not write. Call it for every output before any slow work.

    Args:
        path: A file that the command will write with `write_atomically`.
        overwrite: The value of `--overwrite`. It must never be read from a config file.
        signature: A regular expression that matches within the first `SIGNATURE_SEARCH_BYTES` of the command's own
            output. Such a file may be replaced. None: no existing file may be.

    Raises:
        UserError: If `path` is a directory, or without `overwrite` a symbolic link or a file that lacks `signature`.
    """
    if not os.path.lexists(path) or _is_stream(path):
        return
    if path.is_dir() and not path.is_symlink():
        raise UserError(f"Cannot write {path}: it is a directory. Choose another path.")
    if overwrite:
        return
    if path.is_symlink():
        raise UserError(f"{path} is a symbolic link. Choose another path, or give --overwrite to replace the link.")
    if not (signature and _has_signature(path, signature)):
        cause = "exists, and this command did not write it" if signature else "already exists"
        raise UserError(f"{path} {cause}. Choose another path, or give --overwrite to replace it.")


def _has_signature(path: Path, signature: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return re.search(signature, file.read(SIGNATURE_SEARCH_BYTES)) is not None
    except OSError:
        return False


def _is_stream(path: Path) -> bool:
    """Return whether `path` names a device or a pipe, such as /dev/stdout. A link from elsewhere to one does not."""
    if path.is_symlink():
        return str(path.absolute().parent) in DEVICE_DIRECTORIES
    return path.is_char_device() or path.is_fifo()


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path whose file replaces `target` if the block exits without an exception.

    Missing directories are created. A replaced file keeps its permissions. A symbolic link is itself replaced, so a
    link in somebody else's result directory cannot redirect the write.

    Args:
        target: The file to create or replace.

    Yields:
        A path with the file name of `target`, in an empty temporary directory on the same file system.

    Raises:
        UserError: For any `OSError`, such as a full disk or a missing permission.
    """
    try:
        if _is_stream(target):  # it must not be renamed over
            yield target
            return
        real_path = Path(os.path.realpath(target.parent)) / target.name
        real_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=real_path.parent) as directory:
            temporary_path = Path(directory) / target.name
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())  # otherwise a power failure could leave an empty file under the new name
            if real_path.is_file() and not real_path.is_symlink():
                shutil.copymode(real_path, temporary_path)
            temporary_path.replace(real_path)
    except OSError as error:
        raise UserError(
            f"Cannot write {target}: {error.strerror or error}. Free some disk space, or choose another path."
        ) from error


def write_text_atomically(target: Path, text: str) -> None:
    """Replace `target` with `text` in UTF-8. Undecodable bytes of a file name become escapes such as \\udce9."""
    with write_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def escape_undecodable_bytes(text: str) -> str:
    """Return `text` with the bytes of a file name that are not UTF-8 as escapes such as \\xe9."""
    return os.fsencode(text).decode(errors="backslashreplace")


def escape_control_characters(text: str, *, keep_newlines: bool = False) -> str:
    """Return `text` with control characters and undecodable bytes as escapes such as \\x1b. Idempotent.

    Args:
        text: A name or a message that is about to reach a terminal, a table or a page.
        keep_newlines: Leave line feeds as they are, for text of several lines.
    """

    def escape_match(match: re.Match[str]) -> str:
        character = match[0]
        if keep_newlines and character == "\n":
            return character
        if "\udc80" <= character <= "\udcff":
            return escape_undecodable_bytes(character)
        return character.encode("unicode_escape").decode()

    return CONTROL_CHARACTER_PATTERN.sub(escape_match, text)
