import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

from streamer.audit.executor import create_ray_executor

UNGUARDED_SCRIPT = """
import os
from contextlib import ExitStack
from streamer.audit.executor import WorkerPool

print("started")
with ExitStack() as stack:
    results = dict(WorkerPool(2, stack, preload=())([os.getpid] * 5))
print(sorted(results), len(set(results.values()) - {os.getpid()}))
"""


def test_the_pool_uses_each_worker_and_does_not_repeat_an_unguarded_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment, check=False)
    assert (process.stdout, process.stderr) == ("started\n[0, 1, 2, 3, 4] 2\n", "")


def test_rays_results_keep_their_indices_in_any_order_of_completion():
    def run_jobs_in_reverse(run_job, jobs, **_):
        return (outcome for job in reversed(list(jobs)) for outcome in run_job(job))

    executor = create_ray_executor(SimpleNamespace(run_jobs=run_jobs_in_reverse), 1, use_gpu=False)
    assert list(executor([partial(str, "a"), partial(str, "b")])) == [(1, "b"), (0, "a")]
