"""Runs an audit's jobs: in this process, in worker processes, or on Ray."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from streamer.evaluation.cluster import RayCluster
from streamer.pipeline.realtime.worker import Worker

type IndexedJob = tuple[int, Callable[[], Any]]


class Executor(Protocol):
    def __call__[Result](self, jobs: Sequence[Callable[[], Result]], /) -> Iterator[tuple[int, Result]]:
        """Start the picklable `jobs` in order. Yield the index and the result of each as it completes."""


def run_jobs_in_process[Result](jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
    """The `Executor` for a system that cannot be pickled."""
    return ((index, job()) for index, job in enumerate(jobs))


def create_ray_executor(cluster: RayCluster, thread_count: int, *, use_gpu: bool) -> Executor:
    """Return an `Executor` whose jobs each reserve up to `thread_count` cores of `cluster`, or a GPU."""

    def run_jobs[Result](jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        return cluster.run_jobs(_run_indexed_job, enumerate(jobs), thread_count=thread_count, use_gpu=use_gpu)

    return run_jobs


class WorkerPool:
    """An `Executor` of processes, which keep their networks loaded from job to job.

    Args:
        worker_count: The maximum number of processes.
        stack: Closes them.
        preload: Modules that each process imports at its start.
    """

    def __init__(self, worker_count: int, stack: ExitStack, preload: Sequence[str] = ("torch",)) -> None:
        self._preload = preload
        self._worker_count = worker_count
        self._stack = stack
        self._workers: list[Worker[_JobRunner]] = []

    def __call__[Result](self, jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        # A spare worker imports torch while the first batch, which has one job for each clip, is running.
        while len(self._workers) < min(self._worker_count, len(jobs) + 1):
            self._workers.append(self._start_worker())
        idle_workers = self._workers[::-1]
        pending = list(enumerate(jobs))[::-1]
        running: dict[Future[Result], tuple[int, Worker[_JobRunner]]] = {}
        while pending or running:
            while pending and idle_workers:
                index, job = pending.pop()
                worker = idle_workers.pop()
                running[worker.submit(_JobRunner.run_job, job)] = index, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, worker = running.pop(future)
                idle_workers.append(worker)
                yield index, future.result()

    def _start_worker(self) -> Worker[_JobRunner]:
        """A spawned process imports its parent's main module, which would repeat a script that calls `audit`."""
        main_module = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            worker = Worker("audit worker", partial(_JobRunner, self._preload))
        finally:
            sys.modules["__main__"] = main_module
        self._stack.callback(worker.close)
        return worker


class _JobRunner:
    def __init__(self, preload: Sequence[str]) -> None:
        for name in preload:
            import_module(name)

    def run_job[Result](self, job: Callable[[], Result]) -> Result:
        return job()


def _run_indexed_job(indexed_job: IndexedJob) -> Iterable[tuple[int, Any]]:
    index, job = indexed_job
    return [(index, job())]
