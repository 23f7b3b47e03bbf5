"""Job submission, against an in-process fake of Ray."""

from types import SimpleNamespace

import pytest

from streamer.errors import UserError
from streamer.evaluation.cluster import RayCluster


class RayError(Exception):
    def __init__(self, cause):
        self.cause = cause


class FakeRay:
    """A reference is a function that runs its task."""

    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=RayError)
    max_running_count = 0

    def cluster_resources(self):
        return {"CPU": 8}

    def remote(self, **_resources):
        return lambda function: SimpleNamespace(remote=lambda *arguments: lambda: function(*arguments))

    def wait(self, references):
        self.max_running_count = max(self.max_running_count, len(references))
        return references[:1], references[1:]

    def get(self, reference):
        try:
            return reference()
        except Exception as error:
            raise RayError(error) from None


@pytest.mark.parametrize(("worker_count", "expected_concurrency"), [(3, 3), (None, 4)])
def test_every_job_runs_once_within_the_worker_limit(worker_count, expected_concurrency):
    ray = FakeRay()
    outcomes = RayCluster(ray, worker_count).run_jobs(
        lambda job: [job, job + 10], range(10), thread_count=2, use_gpu=False
    )
    assert sorted(outcomes) == list(range(20))
    assert ray.max_running_count == expected_concurrency


@pytest.mark.parametrize(
    ("error", "message"), [(UserError("no such clip"), "^no such clip$"), (ImportError("torch"), "Every node needs")]
)
def test_worker_failure_is_reported_as_a_user_error(error, message):
    def run_failing_job(_job):
        raise error

    with pytest.raises(UserError, match=message):
        list(RayCluster(FakeRay(), 1).run_jobs(run_failing_job, [0], thread_count=1, use_gpu=False))
