"""An object in a process of its own, so that its work never holds the relay's GIL."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from ctypes import Array, c_ubyte
from functools import partial
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any, Concatenate

import psutil

from streamer.errors import UserError

IS_POSIX = sys.platform != "win32"
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class SharedMemoryPipe:
    """A pipe that passes arrays through shared memory, as far as they fit. The two ends must alternate."""

    def __init__(self, connection: Connection, memory: Array[c_ubyte] | None) -> None:
        self.connection = connection
        self._memory = memoryview(memory or b"").cast("B")

    def send(self, message: object) -> None:
        offsets = [0]

        def store_buffer(buffer: pickle.PickleBuffer) -> bool:
            """Return True if the buffer has to stay in the pickle."""
            content = buffer.raw()
            if not content or (end := offsets[-1] + len(content)) > len(self._memory):
                return True
            self._memory[offsets[-1] : end] = content
            offsets.append(end)
            return False

        self.connection.send((pickle.dumps(message, 5, buffer_callback=store_buffer), offsets))

    def receive(self) -> Any:
        pickled, offsets = self.connection.recv()
        return pickle.loads(pickled, buffers=[bytearray(self._memory[start:end]) for start, end in pairwise(offsets)])


class Worker[Target]:
    """Calls the methods of a `Target` in a child process, in order. The child exits with its parent in every case.

    Args:
        role: Names the process in error messages.
        create_target: Picklable. The child calls it at once; an exception is raised by every later call.
        shared_bytes: The shared memory for the arrays of one call.
    """

    def __init__(self, role: str, create_target: Callable[[], Target], *, shared_bytes: int = 0) -> None:
        self._role = role
        self._close_lock = threading.Lock()
        context = multiprocessing.get_context("spawn")
        parent_connection, child_connection = context.Pipe()
        memory = context.RawArray(c_ubyte, shared_bytes) if shared_bytes else None
        self._pipe = SharedMemoryPipe(parent_connection, memory)
        self._process = context.Process(target=_serve_calls, args=(child_connection, memory), name=role)
        self._executor = ThreadPoolExecutor(1, role, _block_stop_signals)
        self._executor.submit(self._process.start).result()
        child_connection.close()
        self._created = self._executor.submit(self._send_request, create_target)

    def submit[**Parameters, Result](
        self,
        method: Callable[Concatenate[Target, Parameters], Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Future[Result]:
        """Queue the call `method(target, *arguments, **keywords)`."""

        def call_method() -> Result:
            self._created.result()
            result: Result = self._send_request((method, arguments, keywords))
            return result

        return self._executor.submit(call_method)

    def call[**Parameters, Result](
        self,
        method: Callable[Concatenate[Target, Parameters], Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """Return `method(target, *arguments, **keywords)`."""
        return self.submit(method, *arguments, **keywords).result()

    def close(self) -> None:
        """Kill the child and its descendants. Thread-safe and idempotent. Pending calls fail."""
        with self._close_lock:
            descendants: list[psutil.Process] = []
            with suppress(psutil.Error):
                if self._process.is_alive():  # otherwise another process may have its PID by now
                    descendants = psutil.Process(self._process.pid).children(recursive=True)
            self._process.kill()
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()
            self._process.join()
            self._executor.shutdown(cancel_futures=True)
            self._pipe.connection.close()

    def _send_request(self, request: object) -> Any:
        try:
            self._pipe.send(request)
            result = self._pipe.receive()
        except EOFError, OSError:
            raise UserError(
                f"The {self._role} process ended: it was killed, or ran out of memory. Run again."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result


def lower_process_priority(niceness: int) -> None:
    """Add `niceness` to every thread of this process."""
    if sys.platform == "win32":
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS)
        return
    for task_id in [thread.id for thread in psutil.Process().threads()] if sys.platform == "linux" else [0]:
        with suppress(ProcessLookupError):  # the thread has exited
            os.setpriority(os.PRIO_PROCESS, task_id, os.getpriority(os.PRIO_PROCESS, task_id) + niceness)


def lower_thread_priority(niceness: int) -> None:
    """Add `niceness` to the calling thread. Only Linux has a niceness per thread; elsewhere nothing changes."""
    if sys.platform == "linux":
        os.nice(niceness)


def _block_stop_signals() -> None:
    """A child inherits this mask from its start. The parent handles the signals, and shuts down in order."""
    if IS_POSIX:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _serve_calls(connection: Connection, memory: Array[c_ubyte] | None) -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    os.dup2(2, 1)  # what a user's model prints must not mix with the output of `--json`
    pipe = SharedMemoryPipe(connection, memory)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        target = _call_or_get_error(pipe.receive())
        pipe.send(target if isinstance(target, Exception) else None)
        while True:
            method, arguments, keywords = pipe.receive()
            pipe.send(_call_or_get_error(partial(method, target, *arguments, **keywords)))


def _call_or_get_error(function: Callable[[], object]) -> object:
    """Return the function's result, or a picklable exception that describes its failure."""
    try:
        return function()
    except UserError as error:
        return UserError(str(error))
    except Exception:
        return RuntimeError(f"In a worker process:\n{traceback.format_exc()}")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
