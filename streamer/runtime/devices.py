"""Selects the compute device and the thread counts. Imports torch only if there is a CUDA driver."""

import ctypes
import os
from functools import cache

import psutil

from streamer.errors import UserError

NO_GPU_MESSAGE = "torch finds no CUDA GPU here"
LIVE_PROCESS_COUNT = 3  # the relay, the consumer and the attack share the CPU
MAX_THREADS_PER_NETWORK = 4  # the networks are small, and gain nothing from more


def resolve_device(choice: str) -> str:
    """Return `cpu` or `cuda` for a `choice` of `cpu`, `cuda` or `auto`.

    Raises:
        UserError: If `choice` is `cuda` and torch cannot use a GPU.
    """
    if choice == "cpu":
        return "cpu"
    problem = diagnose_cuda()
    if problem and choice == "cuda":
        raise UserError(f"{problem}. Use --device cpu, or see `posedrift doctor`.")
    return "cpu" if problem else "cuda"


@cache
def diagnose_cuda() -> str | None:
    """Return the reason why torch cannot compute on a GPU, or None if it can.

    One kernel is run, because torch also lists GPUs for which its build has no kernels.
    """
    if not _has_cuda_driver():
        return NO_GPU_MESSAGE
    import torch

    if not torch.cuda.is_available():
        return NO_GPU_MESSAGE
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on this GPU ({str(error).splitlines()[0]})"
    return None


def _has_cuda_driver() -> bool:
    """Checked before importing torch, which takes seconds in each process of a run."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def count_cores() -> int:
    """Return the number of cores that this process may use, which `taskset` or a container can restrict."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # absent on macOS
        return len(process.cpu_affinity())
    return os.cpu_count() or 1


def count_network_threads() -> int:
    """Return the number of intra-op threads for one network."""
    return min(max(count_cores() // LIVE_PROCESS_COUNT, 1), MAX_THREADS_PER_NETWORK)
