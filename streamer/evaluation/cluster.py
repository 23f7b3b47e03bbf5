"""Runs jobs on Ray."""

import logging
import os
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from streamer.errors import UserError

LOCAL_ADDRESS = "local"
DEFAULT_WORKER_COUNT = 2
CONNECT_TIMEOUT_S = 10
OBJECT_STORE_BYTES = 100 << 20  # jobs and outcomes are small; Ray's default is a third of the memory


class RayCluster:
    """A connection to a Ray cluster. `worker_count` limits the concurrent jobs; None fills the cluster."""

    def __init__(self, ray: Any, worker_count: int | None) -> None:
        self._ray = ray
        self._worker_count = worker_count

    def has_gpus(self) -> bool:
        return bool(self._ray.cluster_resources().get("GPU"))

    def run_jobs[Job, Outcome](
        self, run_job: Callable[[Job], Iterable[Outcome]], jobs: Iterable[Job], *, thread_count: int, use_gpu: bool
    ) -> Generator[Outcome]:
        """Yield the outcomes of `jobs` in order of completion. Ray retries the job of a worker that dies.

        Args:
            run_job: Runs on a worker, and returns the outcomes of one job.
            jobs: Submitted one at a time, as workers become free.
            thread_count: The maximum number of cores that a job reserves.
            use_gpu: Whether each job reserves a GPU.
        """
        resources = self._ray.cluster_resources()
        core_count = int(resources.get("CPU", 0))
        capacity = int(resources.get("GPU", 0)) if use_gpu else max(core_count // thread_count, DEFAULT_WORKER_COUNT)
        worker_count = self._worker_count or capacity
        cores_per_job = min(max(core_count // worker_count, 1), thread_count)
        # max_calls=0 reuses a GPU worker, and the networks that it has loaded, across jobs.
        task = self._ray.remote(num_cpus=cores_per_job, num_gpus=int(use_gpu), max_calls=0)(_collect_outcomes)
        pending = iter(jobs)
        running: set[Any] = set()
        while True:
            while len(running) < worker_count and (job := next(pending, None)) is not None:
                running.add(task.remote(run_job, job))
            if not running:
                return
            (completed,), _ = self._ray.wait(list(running))
            running.remove(completed)
            yield from self._get_outcomes(completed)

    def _get_outcomes(self, reference: Any) -> Any:
        """Return a task's result. A failure of the cluster or of a worker's set-up becomes a `UserError`."""
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), UserError):
                raise cause from None
            if isinstance(error, self._ray.exceptions.RayTaskError) and not isinstance(cause, ImportError):
                raise
            reason = cause or str(error).strip().splitlines()[-1]
            raise UserError(
                f"A Ray worker failed: {reason} Every node needs posedrift, and the data and models at the same "
                "paths. Run the command again to resume."
            ) from None


@contextmanager
def connect_to_ray(address: str, worker_count: int | None) -> Iterator[RayCluster]:
    """Connect to the cluster at `address`, or for `LOCAL_ADDRESS` start a private one on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL_ADDRESS:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds Ray to 127.0.0.1
    try:
        import ray
    except ImportError:
        raise UserError("--ray needs Ray. Install posedrift[ray].") from None
    try:
        if address == LOCAL_ADDRESS:
            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # the same, if Ray was imported before
            # Even with the dashboard and usage statistics off, their process queries the cloud providers' metadata
            # addresses. Ray 2.61 has no option to disable that, and tasks do not need the process.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init(
                    LOCAL_ADDRESS,
                    num_cpus=worker_count or DEFAULT_WORKER_COUNT,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                )
        else:
            if ":" in address:  # Ray itself retries an unreachable address for many minutes
                url = urlsplit(address if "://" in address else f"//{address}")
                socket.create_connection((url.hostname, url.port or 0), CONNECT_TIMEOUT_S).close()
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        public_address = address.rpartition("@")[2].partition("?")[0]
        cause = type(error).__name__ if public_address != address else error  # its message may quote the login
        raise UserError(
            f"Cannot join Ray at {public_address} ({cause}). Give its HOST:PORT, `auto` or `local`."
        ) from None
    try:
        yield RayCluster(ray, worker_count)
    finally:
        ray.shutdown()


def _collect_outcomes[Job, Outcome](run_job: Callable[[Job], Iterable[Outcome]], job: Job) -> list[Outcome]:
    return list(run_job(job))
