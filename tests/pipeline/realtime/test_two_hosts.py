"""`send` and `receive`, and what a run puts on the network."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import pytest
import yaml

from streamer.sources.registry import open_source
from tests.command import TIMEOUT_S, load_rows, load_summary, run_command, start_command
from tests.mediamtx import MediaMtx
from tests.relay.frames import wait_until
from tests.relay.namespace import REMOTE_ADDRESS


def test_send_and_receive_between_two_namespaces(hosts, tmp_path):
    near, far = hosts
    with start_command(
        "receive", "--headless", "--host", REMOTE_ADDRESS, "--out", tmp_path, launch=far.call
    ) as receiver:
        *_, url, _, token = receiver.stdout.readline().split()
        send = "send", "--attack", "noise", "--every-frame", "--frames", 6, "--to", url
        assert "401" in near.call(run_command, *send, status=2).stderr
        near.call(run_command, *send, "--token", token)
        assert receiver.wait(TIMEOUT_S) == 0, receiver.stderr.read()
    assert load_summary(tmp_path)["status"]["ok"] == 6 and load_summary(tmp_path)["error_mm"]["control"] > 0
    assert all(0 < row["latency_ms"]["relay"] < row["latency_ms"]["total"] for row in load_rows(tmp_path))
    config = (tmp_path / "config.yaml").read_text()
    assert yaml.safe_load(config)["attack"] == "noise" and token not in config


def test_send_publishes_to_mediamtx(tmp_path):
    with (
        MediaMtx(tmp_path) as server,
        start_command(
            "send", "--attack", "noise", "--fps", 10, "--to", server.get_whip_url("cam"), "--publish"
        ) as sender,
    ):
        wait_until(
            lambda: "is publishing" in server.log.read_text() or "available" in server.log.read_text(), TIMEOUT_S
        )
        with closing(open_source(server.get_rtsp_url("cam"))) as source:
            assert next(source.frames()).rgb.shape == (480, 640, 3)
        sender.send_signal(signal.SIGINT)
        assert sender.wait(TIMEOUT_S) == 0, sender.stderr.read()


def test_a_default_run_sends_nothing_beyond_loopback(hosts, tmp_path):
    """The namespace has a default route, so that any attempt, a DNS query included, would show in the capture."""
    near, _ = hosts
    tcpdump = shutil.which("tcpdump") or pytest.skip("needs tcpdump")
    near.run(f"ip route add default via {REMOTE_ADDRESS}")
    # IPv6 is left out: the kernel itself announces a new interface there, and it has no route.
    command = [tcpdump, "-i", "any", "-nl", "arp or (ip and (port 53 or not net 127.0.0.0/8))"]
    with near.call(subprocess.Popen, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as capture:
        try:
            next(line for line in capture.stderr if "listening" in line)
            environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
            with start_command(
                "run", "--vae-size", "32x32", "--fps", 5, "--out", tmp_path, launch=near.call, env=environment
            ) as run:
                wait_until(lambda: any(row["vae_seeds"] for row in load_rows(tmp_path)), TIMEOUT_S)
                run.send_signal(signal.SIGINT)
                assert run.wait(TIMEOUT_S) == 0
        finally:
            capture.terminate()
        assert capture.stdout.read().strip() == ""
