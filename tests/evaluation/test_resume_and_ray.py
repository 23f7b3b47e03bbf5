"""With the real estimator and an attack that uses its gradients."""

import ipaddress
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from streamer.errors import UserError
from streamer.evaluation.api import run_evaluation
from streamer.evaluation.options import parse_evaluation_options

SELF_KILLING_SCRIPT = """
import os, signal, sys
from streamer.evaluation.api import EvaluationOptions, run_evaluation
options = EvaluationOptions.model_validate_json(sys.argv[1])
run_evaluation(options, lambda completed, _: completed == 4 and os.kill(os.getpid(), signal.SIGKILL))
"""


def read_tables(directory):
    return (directory / "results.csv").read_text(), (directory / "tables.md").read_text().partition("## Cost")[0]


@pytest.fixture(scope="module")
def options(demo_3dpw):
    return parse_evaluation_options(
        {
            "dataset": f"3dpw:{demo_3dpw}",
            "attack": "pgd",
            "goal": "body",
            "way": "both",
            "frames": 2,
            "lead_in": 1,
            "device": "cpu",
            "threads": 1,
            "alarm": False,
        }
    )


@pytest.fixture(scope="module")
def reference(options, tmp_path_factory):
    return run_evaluation(options.model_copy(update={"out": tmp_path_factory.mktemp("reference")}))


def test_attack_exceeds_the_floor_and_reports_its_access(reference):
    results = {result.attack: result for result in reference.results if result.way == "paper"}
    assert results["pgd"].metrics["drift_mm"].value > 5 * results["noise"].metrics["drift_mm"].value > 0
    assert (results["pgd"].access, results["pgd"].max_queries) == ("white", 3)


def test_a_killed_evaluation_resumes_to_the_same_tables(options, reference, tmp_path):
    options = options.model_copy(update={"out": tmp_path / "out"})
    calls = []
    killed = subprocess.run([sys.executable, "-c", SELF_KILLING_SCRIPT, options.model_dump_json()])
    assert killed.returncode == -signal.SIGKILL
    run_evaluation(options, lambda *call: calls.append(call))
    assert calls == [(completed, 9) for completed in range(4, 10)]
    assert read_tables(options.out) == read_tables(reference.folder)


def test_two_ray_workers_on_loopback_give_the_same_tables(options, reference, tmp_path):
    pytest.importorskip("ray", reason="needs the ray extra")
    existing_children = set(psutil.Process().children(recursive=True))
    commands = []
    listening_addresses = set()
    workers = set()

    def inspect_processes(completed, total):
        for process in set(psutil.Process().children(recursive=True)) - existing_children if completed == total else ():
            commands.append(" ".join(process.cmdline()))
            listening_addresses.update(
                connection.laddr.ip for connection in process.net_connections() if connection.status == "LISTEN"
            )
            workers.update([process.pid] * any("libtorch" in part.path for part in process.memory_maps()))

    run_evaluation(options.model_copy(update={"out": tmp_path, "ray": "local", "workers": 2}), inspect_processes)
    assert read_tables(tmp_path) == read_tables(reference.folder)
    assert len(workers) == 2
    assert listening_addresses and all(
        ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening_addresses
    )
    assert not any("dashboard/dashboard.py" in command for command in commands)


def test_address_without_a_listener_fails_immediately(options):
    pytest.importorskip("ray", reason="needs the ray extra")
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="Cannot join Ray"):
            run_evaluation(options.model_copy(update={"ray": f"127.0.0.1:{unlistening_socket.getsockname()[1]}"}))
