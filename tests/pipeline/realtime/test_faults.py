import os
import signal
import socket
import sys

import numpy as np
import psutil
import pytest

from tests.command import TIMEOUT_S, load_rows, load_summary, run_command, start_command, wait_until_exited
from tests.mediamtx import MediaMtx, Publisher, find_free_port
from tests.pipeline.body_only import BODY_ONLY_OPTIONS
from tests.relay.frames import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
LIVE = "run", "--headless", "--loop", "--fps", 5
PASSWORD = "s3cret-Horse"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.mp4"], "no file or folder 'missing.mp4'"),
        (["webcam:97"], "webcam"),
        (["--attack", "aca"], "too slow for a stream"),
        (["--attack", "strem"], "no attack 'strem'"),
        (["--goal", "yawn"], "open-mouth"),
        (["--attack", "none", "--vmc", "nowhere"], "HOST:PORT"),
        (["--defense", "x"], "no defence 'x'"),
        (["--estimator", "mediapip"], "Did you mean mediapipe?"),
        (["--psnr", "loud"], "--psnr"),
    ],
)
def test_bad_input_is_status_2_and_one_message(arguments, cause, run_cli, tmp_path):
    status, _, message = run_cli("run", "--headless", *arguments)
    assert status == 2 and cause in message and message.count("posedrift:") == 1 and "Traceback" not in message
    assert not list(tmp_path.iterdir())


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port}" in run_command("run", "--port", port, status=2, cwd=tmp_path).stderr


def test_an_existing_run_is_never_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    assert "never overwrites" in run_command(*LIVE, "--attack", "none", "--out", tmp_path, status=2).stderr
    assert (tmp_path / "summary.json").read_text() == "mine"


@pytest.mark.parametrize("missing", ["mediapipe", "vae"])
def test_a_failed_download_is_status_2(missing, tmp_path):
    closed_url = f"http://127.0.0.1:{find_free_port()}"
    pip = {"PIP_INDEX_URL": closed_url, "PIP_RETRIES": "0", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
    environment = {
        "mediapipe": pip | {"POSEDRIFT_CACHE": str(tmp_path / "cache")},
        "vae": {"HF_ENDPOINT": closed_url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
    }[missing]
    assert "Could not download" in run_command(*LIVE, status=2, cwd=tmp_path, env=os.environ | environment).stderr


def test_an_rtsp_camera_runs_and_its_password_is_never_printed_or_stored(run_cli, tmp_path, demo_frames):
    with (
        MediaMtx(tmp_path, login=("viewer", PASSWORD)) as server,
        Publisher(server.get_rtsp_url("cam"), lambda index: demo_frames[0].rgb),
    ):
        rejected = run_command(
            "run", server.get_rtsp_url("cam", f"viewer:{PASSWORD}x"), "--headless", status=2, cwd=tmp_path
        )
        out = tmp_path / "run"
        accepted = run_command(
            "run",
            server.get_rtsp_url("cam", f"viewer:{PASSWORD}"),
            "--headless",
            "--attack",
            "noise",
            "--no-alarm",
            "--seconds",
            2,
            "--out",
            out,
        )
    assert "password" in rejected.stderr.lower()
    assert load_summary(out)["status"]["ok"] > 0
    report_status, report_output, _ = run_cli("report", out)
    assert report_status == 0
    texts = [
        rejected.stderr,
        accepted.stdout,
        accepted.stderr,
        report_output,
        *(path.read_text() for path in out.iterdir()),
    ]
    assert not any(PASSWORD in text for text in texts)


@pytest.mark.parametrize("end", ["ctrl-c", "kill -9", "consumer killed"])
def test_however_a_run_ends_it_leaves_a_report_and_no_process(end, run_cli, tmp_path):
    options = () if end == "ctrl-c" else ("--attack", "noise", "--no-alarm", *BODY_ONLY_OPTIONS)
    with start_command(*LIVE, "--out", tmp_path, *options) as process:
        wait_until(lambda: sum(row["status"] == "ok" for row in load_rows(tmp_path)) >= 5, TIMEOUT_S)
        descendants = process.children(recursive=True)
        if end == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        elif end == "kill -9":
            process.kill()
        else:
            next(child for child in descendants if child.net_connections("udp")).kill()
        errors = process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == {"ctrl-c": 0, "kill -9": -9, "consumer killed": 2}[end], errors
    assert "Traceback" not in errors and ("consumer process ended" in errors) == (end == "consumer killed")
    assert wait_until_exited(descendants)
    assert end == "kill -9" or load_summary(tmp_path)["complete"] == (end == "ctrl-c")  # the loop has no end of its own
    assert end == "kill -9" or load_summary(tmp_path)["frames"]["read"] == len(load_rows(tmp_path))
    assert run_cli("report", tmp_path)[0] == 0


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_a_run_that_is_cut_short_is_intact_on_disk_and_fails_the_gate(signal_name, tmp_path):
    options = "--every-frame", "--loop", "--frames", 1000, "--attack", "noise", "--max-side", 320, "--no-alarm"
    options += BODY_ONLY_OPTIONS
    with start_command("run", "--headless", *options, "--record", "--max-drift", 5000, "--out", tmp_path) as process:
        wait_until(lambda: len(load_rows(tmp_path)) >= 14, TIMEOUT_S)
        for _ in range(2):  # to the whole group, and twice, as from `timeout` or a closing terminal
            os.killpg(process.pid, getattr(signal, signal_name))
        errors = process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == 1 and "cut short" in errors and "Traceback" not in errors
    assert (load_summary(tmp_path)["complete"], load_summary(tmp_path)["verdict"]["passed"]) == (False, False)
    assert len(np.load(tmp_path / "poses.npz")["control"]) == load_summary(tmp_path)["frames"]["received"] >= 14


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
@pytest.mark.parametrize("recording", [[], ["--record"]])
def test_a_full_disk_is_status_2(recording, tmp_path):
    options = "--headless", "--every-frame", "--loop", "--attack", "noise", "--max-side", 320, "--no-alarm"
    with start_command("run", *options, *recording, "--out", tmp_path) as process:
        wait_until(lambda: load_rows(tmp_path), TIMEOUT_S)
        for member in (process, *process.children()):
            member.rlimit(psutil.RLIMIT_FSIZE, (6000, 6000))
        errors = process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == 2 and "File too large" in errors and "Traceback" not in errors
