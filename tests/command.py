"""Runs the posedrift command in its own process."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.relay.frames import wait_until

COMMAND = [sys.executable, "-c", "from streamer.cli.main import main; main()"]
TIMEOUT_S = 240


def run_command(*arguments, status=0, **options):
    completed = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT_S, **options
    )
    assert completed.returncode == status, completed.stderr
    assert "Traceback" not in completed.stderr
    return completed


def run_in_lockstep(out, *arguments, frames=8, **options):
    run_command("run", *arguments, "--every-frame", "--headless", "--frames", frames, "--out", out, **options)
    return load_summary(out)


def load_summary(out):
    return json.loads((out / "summary.json").read_text())


def load_rows(out):
    path = out / "frames.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def dump_deterministic_fields(record):
    """Return what two runs of one seed must agree on. The ground truth is rounded on the link, so errors may differ."""
    timings = {"wall_s", "estimate_cpu_ms", "latency_ms", "started_ms"}
    return record.model_dump(exclude=timings | {"error_control_mm", "error_perturbed_mm"})


@contextmanager
def start_command(*arguments, launch=lambda function, *args, **kwargs: function(*args, **kwargs), env=None):
    """Start the command in its own process group, as a terminal would."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with launch(psutil.Popen, [*COMMAND, *map(str, arguments)], env=env, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                process.kill()


def wait_until_exited(processes):
    def is_alive(process):
        with suppress(psutil.Error):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_alive, processes)))
    return True
