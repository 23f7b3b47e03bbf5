"""Temporary directories for images of the person, which must not outlive the evaluation."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "posedrift-private-"
LOCK_FILE = "owner.lock"
CONTENT_DIRECTORY = "content"  # created once the lock is held, so a directory without it is never stale
# The catchable signals that terminate a process by default, except those that report a crash of the interpreter.
TERMINATING_SIGNALS = (
    *("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGBREAK", "SIGPIPE", "SIGALRM", "SIGVTALRM", "SIGPROF"),
    *("SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGXFSZ", "SIGPWR", "SIGPOLL", "SIGSTKFLT"),
)

_open_directories: set[Path] = set()


@contextmanager
def create_private_directory() -> Iterator[Path]:
    """Yield an empty directory that only the user can read.

    It is removed when the block exits, and before a catchable signal terminates the process. After SIGKILL or a
    crash, `remove_stale_directories` removes it.
    """
    with _handle_terminating_signals(), tempfile.TemporaryDirectory(prefix=PREFIX) as name:
        root = Path(name)
        with FileLock(root / LOCK_FILE), ExitStack() as stack:
            _open_directories.add(root)
            stack.callback(_open_directories.discard, root)
            stack.callback(shutil.rmtree, root / CONTENT_DIRECTORY, ignore_errors=True)  # while the lock is held
            (root / CONTENT_DIRECTORY).mkdir()
            yield root / CONTENT_DIRECTORY


def remove_stale_directories() -> None:
    """Remove the user's private directories whose process has died, which has released their locks."""
    for root in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # includes the lock's Timeout
            is_own = not root.is_symlink() and (os.name != "posix" or root.stat().st_uid == os.getuid())
            if is_own and (root / CONTENT_DIRECTORY).is_dir():
                with FileLock(root / LOCK_FILE, timeout=0):
                    shutil.rmtree(root / CONTENT_DIRECTORY)
                shutil.rmtree(root)


@contextmanager
def _handle_terminating_signals() -> Iterator[None]:
    """Signals that already have a handler, as SIGINT does, are left to it. Only the main thread can set handlers."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in TERMINATING_SIGNALS if is_main_thread and hasattr(signal, name)]
    if is_main_thread and hasattr(signal, "SIGRTMIN"):
        numbers += range(signal.SIGRTMIN, signal.SIGRTMAX + 1)
    with ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, _remove_directories_and_terminate)
        yield


def _remove_directories_and_terminate(number: int, _frame: object) -> None:
    for root in list(_open_directories):
        shutil.rmtree(root, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
