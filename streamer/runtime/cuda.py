"""CUDA graphs, streams and kernel fusion. On a CPU, each function here falls back to plain eager execution."""

import gc
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from streamer.runtime.capture_lock import CAPTURE_LOCK
from streamer.runtime.operation_counter import ACTIVE_COUNTER, GRAPH_INTERCEPTOR
from streamer.runtime.tensors import StaticInputs, list_leaves, map_leaves, move_to_device

MAX_GRAPH_COUNT = 16  # per function; the least recently used graph is evicted
HIGH_PRIORITY = -1  # a frame's kernels are scheduled before those of background streams, such as the VAE's
TensorFunction = Callable[..., Iterable[Tensor]]


def exclude_capture() -> AbstractContextManager[None]:
    """Return a context in which no other thread captures a CUDA graph. Background threads hold it while they use CUDA.

    It is shared and reentrant, and its holder may itself capture. Do not wait for another thread inside it.
    """
    return CAPTURE_LOCK.hold_shared()


def use_own_stream(device: str) -> None:
    """Give the calling thread its own CUDA stream, so that its kernels and copies overlap those of other threads."""
    if device == "cuda":
        with exclude_capture():
            torch.cuda.set_stream(torch.cuda.Stream())


def capture_cuda_graph(function: Callable[..., Any], device: str, *, enabled: bool = True) -> Callable[..., Any]:
    """Wrap `function` so that it accepts arrays and, on CUDA, is replayed as a graph.

    Args:
        function: Takes and returns nested containers of tensors. It must not modify its arguments, read a tensor's
            value on the host or upload data. Arguments other than arrays and tensors must be hashable.
        device: `cpu` or `cuda`.
        enabled: If false, `function` runs eagerly on CUDA too.

    Returns:
        A function that captures one graph for each combination of shapes and non-tensor arguments.
    """
    if device == "cuda" and enabled:
        return _GraphCache(function)

    def run_eagerly(*arguments: Any) -> Any:
        call = partial(function, *move_to_device(arguments, device))
        interceptor = GRAPH_INTERCEPTOR.get()
        return interceptor(call) if interceptor and enabled else call()

    return run_eagerly


def run_on_parallel_streams[T](functions: Sequence[Callable[[], T]], device: str) -> list[T]:
    """Call independent `functions`, each on its own CUDA stream, and make the current stream wait for them all.

    In a captured graph they become parallel branches. On a CPU they run in sequence.
    """
    if counter := ACTIVE_COUNTER.get():
        return counter.run_branches(functions)
    if device != "cuda" or len(functions) < 2:
        return [function() for function in functions]
    parent = torch.cuda.current_stream()
    streams = [_get_stream(threading.get_ident(), parent.cuda_stream, index) for index in range(len(functions))]
    for stream in streams:
        stream.wait_stream(parent)
    try:
        results = []
        for function, stream in zip(functions, streams, strict=True):
            with torch.cuda.stream(stream):
                results.append(function())
        return results
    finally:
        for stream in streams:
            parent.wait_stream(stream)


def compile_for_cuda[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate `function` to run through `torch.compile`, with dynamic shapes, when a tensor argument is on CUDA.

    torch caches the kernels on disk. If compilation fails, as it does without Triton or a C compiler, `function` runs
    eagerly after one warning. Each new value of a float, or of an int that sets a kernel size, compiles it again.
    """
    cuda_function: Callable[P, T] | None = None

    @wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
        nonlocal cuda_function
        if not any(isinstance(leaf, Tensor) and leaf.is_cuda for leaf in list_leaves((args, kwargs))):
            return function(*args, **kwargs)
        if cuda_function is None:
            announce_compilation()
            cuda_function = torch.compile(function, dynamic=True)
        try:
            # A dynamic float would become a CPU tensor, which a CUDA graph cannot read.
            with torch._dynamo.config.patch(specialize_float=True):
                return cuda_function(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            warnings.warn(
                f"torch.compile failed for {function.__name__}, which now runs unfused: {error}", stacklevel=2
            )
            cuda_function = function
            return function(*args, **kwargs)

    return dispatch


@cache
def announce_compilation() -> None:
    """Tell the user, once per process, why the first frames are late."""
    print("Compiling GPU kernels. The first run can take a minute; later runs load them from a cache.", file=sys.stderr)


def use_half_precision(function: TensorFunction, device: str) -> TensorFunction:
    """Wrap `function` in float16 autocast on CUDA. bfloat16's 8-bit significand would round away a one-level change."""
    return partial(_call_with_autocast, function) if device == "cuda" else function


def _call_with_autocast(function: TensorFunction, *inputs: Tensor) -> list[Tensor]:
    with torch.autocast("cuda", torch.float16, cache_enabled=False):  # a graph cannot capture the weight cache
        return [output.float() for output in function(*inputs)]


@cache
def _get_stream(*key: Hashable) -> torch.cuda.Stream:
    """Return the same stream for the same `key`, because cuBLAS allocates a workspace for each stream that it sees."""
    return torch.cuda.Stream(priority=HIGH_PRIORITY)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an unreachable CUDA graph during a capture would invalidate that capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CapturedGraph(NamedTuple):
    inputs: StaticInputs
    graph: torch.cuda.CUDAGraph
    outputs: Any


class _GraphCache:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: OrderedDict[Hashable, _CapturedGraph] = OrderedDict()

    def __call__(self, *arguments: Any) -> Any:
        signature = StaticInputs.compute_signature(arguments)
        with exclude_capture():
            if signature not in self._graphs:
                self._graphs[signature] = self._capture(arguments)
                if len(self._graphs) > MAX_GRAPH_COUNT:
                    self._graphs.popitem(last=False)
            self._graphs.move_to_end(signature)
            inputs, graph, outputs = self._graphs[signature]
            inputs.copy_from(arguments)
            graph.replay()
            return map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, outputs)

    def _capture(self, arguments: Any) -> _CapturedGraph:
        inputs = StaticInputs(arguments, "cuda")
        inputs.copy_from(arguments)
        graph = torch.cuda.CUDAGraph()
        stream = _get_stream(threading.get_ident())
        with CAPTURE_LOCK.hold_exclusive():
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._function(*inputs.arguments)  # a warm-up, which compiles kernels and uploads constants
            # Graphs can share memory, because they replay one at a time and their outputs are cloned at once.
            pool = next((captured.graph.pool() for captured in self._graphs.values()), None)
            with _pause_garbage_collection(), torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                outputs = self._function(*inputs.arguments)
        return _CapturedGraph(inputs, graph, outputs)
