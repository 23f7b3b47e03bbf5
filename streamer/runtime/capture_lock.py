"""The readers-writer lock that keeps other threads off the GPU while a CUDA graph is captured. Imports no torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class CaptureLock:
    """Any number of threads may hold it shared, or one thread exclusively. Both modes are reentrant.

    A thread that requests exclusive access gives up its shared access while it waits, so two threads that both upgrade
    cannot deadlock. A waiting exclusive request blocks new shared ones, so a capture cannot starve.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._readers: set[int] = set()
        self._writer: int | None = None

    @contextmanager
    def hold_shared(self) -> Iterator[None]:
        """Block until no other thread holds or awaits exclusive access, then hold shared access."""
        thread_id = threading.get_ident()
        with self._condition:
            is_nested = thread_id in self._readers or thread_id == self._writer
            if not is_nested:
                self._condition.wait_for(lambda: self._writer is None)
                self._readers.add(thread_id)
        try:
            yield
        finally:
            if not is_nested:
                with self._condition:
                    self._readers.discard(thread_id)
                    self._condition.notify_all()

    @contextmanager
    def hold_exclusive(self) -> Iterator[None]:
        """Block until no other thread holds the lock in either mode, then hold it exclusively."""
        thread_id = threading.get_ident()
        if self._writer == thread_id:
            yield
            return
        was_reader = thread_id in self._readers
        try:
            with self._condition:
                self._readers.discard(thread_id)
                self._condition.notify_all()
                self._condition.wait_for(lambda: self._writer is None)
                self._writer = thread_id
                self._condition.wait_for(lambda: not self._readers)
            yield
        finally:
            with self._condition:
                if self._writer == thread_id:
                    self._writer = None
                if was_reader:
                    self._readers.add(thread_id)
                self._condition.notify_all()


CAPTURE_LOCK = CaptureLock()
