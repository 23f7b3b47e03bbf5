"""The search path for model files, and the cache of downloaded and derived files."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from streamer.runtime.files import write_atomically

MANIFEST_SUFFIX = ".sums"  # appended to a derived file's name


def get_cache_directory() -> Path:
    """Return $POSEDRIFT_CACHE, or the platform's user cache directory for posedrift."""
    return Path(os.environ.get("POSEDRIFT_CACHE") or user_cache_path("posedrift"))


def list_model_directories() -> list[Path]:
    """Return the search path in order of precedence: $POSEDRIFT_MODELS, ./models, the cache."""
    user_directory = os.environ.get("POSEDRIFT_MODELS")
    return [*([Path(user_directory).expanduser()] if user_directory else []), Path("models"), get_cache_directory()]


def find_model_file(name: str) -> Path | None:
    """Return the first file called `name` on the search path, or None."""
    return next((directory / name for directory in list_model_directories() if (directory / name).is_file()), None)


def compute_sha256(path: Path) -> str:
    """Return the file's SHA-256 digest in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_cached_sha256(path: Path) -> str:
    """Return the file's SHA-256 digest, computed once per modification: the largest checkpoint has 8 GB."""
    stat = path.stat()
    name = f"checksums/{stat.st_dev}-{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
    return get_or_build_cached_file(name, lambda target: target.write_text(compute_sha256(path))).read_text()


def store_in_cache(name: str, content: bytes) -> None:
    """Write `content` atomically to the file `name` in the cache directory."""
    with write_atomically(get_cache_directory() / name) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold an inter-process lock on `path`. All processes of a run request the same files at the same time."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError):  # a read-only directory is reported when a file is written to it
            stack.enter_context(FileLock(f"{path}.lock"))
        yield


def get_or_build_cached_file(name: str, write: Callable[[Path], object], directory: Path | None = None) -> Path:
    """Return a derived file, building it on first use and whenever it no longer matches its checksum.

    Args:
        name: The relative path of the file. It must encode every input that the content depends on.
        write: Creates the file at the given path. Sibling files that it creates are kept and verified too.
        directory: The parent directory. Default: the cache directory.

    Returns:
        The path of the verified file.
    """
    path = (directory or get_cache_directory()) / name
    manifest = path.with_name(path.name + MANIFEST_SUFFIX)
    if not verify_manifest(manifest):
        with lock_path(path):
            if not verify_manifest(manifest):
                with write_atomically(manifest) as temporary_manifest:
                    write(temporary_manifest.with_name(path.name))
                    outputs = sorted(temporary_manifest.parent.iterdir())
                    temporary_manifest.write_text(json.dumps({file.name: compute_sha256(file) for file in outputs}))
                    for file in outputs:
                        file.replace(path.with_name(file.name))
    return path


def verify_manifest(manifest: Path) -> bool:
    """Return whether every file that `manifest` lists exists and matches its checksum."""
    try:
        checksums = json.loads(manifest.read_bytes())
        return all(compute_sha256(manifest.with_name(name)) == checksum for name, checksum in checksums.items())
    except OSError, ValueError:
        return False


def list_manifests() -> list[Path]:
    """Return the manifest of each derived file in the cache."""
    return sorted(get_cache_directory().rglob(f"*{MANIFEST_SUFFIX}"))
