"""Thread counts and prefetching."""

import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

from streamer.runtime import devices

MAX_TORCH_THREADS = 8


def set_torch_threads(*, live: bool = False, threads: int | None = None) -> None:
    """Set torch's thread count for the calling thread, if torch is imported.

    The count determines the order of torch's reductions, and so an attack's result. Every scheduler therefore sets it
    through this function.

    Args:
        live: Use one network's share of the cores. Otherwise half of the cores are used.
        threads: Overrides both.
    """
    if not threads:
        half_of_cores = min(max(devices.count_cores() // 2, 1), MAX_TORCH_THREADS)
        threads = devices.count_network_threads() if live else half_of_cores
    torch = import_module("torch") if "torch" in sys.modules else None  # blocks while another thread is importing it
    if torch and torch.get_num_threads() != threads:  # setting it clears caches
        torch.set_num_threads(threads)


@contextmanager
def preserve_torch_threads() -> Iterator[None]:
    """Restore torch's thread count on exit. If torch was not imported on entry, it gets every core."""
    previous = torch.get_num_threads() if (torch := sys.modules.get("torch")) else devices.count_cores()
    try:
        yield
    finally:
        set_torch_threads(threads=previous)


def prefetch_items[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield the same items, each produced on another thread while the caller processes the previous one."""
    with ThreadPoolExecutor(1, "prefetch") as executor:
        upcoming = executor.submit(lambda: next(items, None))
        while (item := upcoming.result()) is not None:
            upcoming = executor.submit(lambda: next(items, None))
            yield item
