"""Measures peak memory use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

SAMPLING_PERIOD_S = 0.02


@contextmanager
def track_peak_memory(device: str) -> Iterator[Callable[[], float]]:
    """Yield a function that returns the peak so far in GiB: of torch's allocations on CUDA, else of the sampled RSS."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        yield lambda: torch.cuda.max_memory_allocated() / 2**30
        return
    process = psutil.Process()
    stopped = threading.Event()
    peak_bytes = process.memory_info().rss

    def sample_memory() -> None:
        nonlocal peak_bytes
        while not stopped.wait(SAMPLING_PERIOD_S):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield lambda: peak_bytes / 2**30
    finally:
        stopped.set()
