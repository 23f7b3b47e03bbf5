import json
import os
import shutil
import socket
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
import yaml

import posedrift as api
from streamer.metrics.limits import MIN_FRAME_COUNT
from tests.command import (
    TIMEOUT_S,
    dump_deterministic_fields,
    load_rows,
    load_summary,
    run_command,
    run_in_lockstep,
    start_command,
)
from tests.relay.frames import wait_until

FAST_OPTIONS = "--vae-size", "32x32"
FRAMES = MIN_FRAME_COUNT
EVALUATED_FRAMES = 4
METRICS = "drift_mm", "floor_mm", "error_mm", "psnr_db", "queries", "alarm_share"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    out = tmp_path_factory.mktemp("recorded")
    run_in_lockstep(out, *FAST_OPTIONS, "--record", "--trace", "--alarm", "--seed", 3, frames=FRAMES)
    return out


def test_the_command_the_api_and_eval_give_the_same_records(recorded, tmp_path):
    over_webrtc = list(api.RunResult(recorded).rows())
    in_process = list(api.run(config=recorded, out=tmp_path / "api", record=False).rows())
    assert list(map(dump_deterministic_fields, in_process)) == list(map(dump_deterministic_fields, over_webrtc))
    assert [row.error_perturbed_mm for row in in_process] == pytest.approx([r.error_perturbed_mm for r in over_webrtc])
    api.evaluate("demo", seed=3, alarm=True, vae_size="32x32", first=EVALUATED_FRAMES, out=tmp_path / "eval")
    samples = map(json.loads, (tmp_path / "eval/samples.jsonl").read_text().splitlines())
    evaluated = [sample for sample in samples if sample["settings"]["attack"] == "stream"]
    keys = "frame", "status", "parts", "psnr_db", "window_psnr_db", "queries", "alarm_score"
    for sample, row in zip(evaluated, load_rows(recorded)[:EVALUATED_FRAMES], strict=True):
        assert {key: sample.get(key) for key in keys} == {key: row[key] for key in keys}


def test_a_replay_says_what_differs_and_json_is_all_of_standard_output(recorded, tmp_path):
    config = yaml.safe_load((recorded / "config.yaml").read_text()) | {"record": False, "trace": False}
    config["provenance"]["checksums"]["face_landmark.tflite"] = "0"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    out, gate = tmp_path / "replay", ("--max-drift", "body=1000,face=0.1", "--json")
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        vmc = "--vmc", f"127.0.0.1:{listener.getsockname()[1]}"
        process = run_command("run", "--config", tmp_path, "--out", out, *gate, *vmc, "--no-headless", status=1)
        listener.settimeout(1)
        assert b"/VMC/Ext/" in listener.recv(65536)
    assert [load_summary(out)[name] for name in METRICS] == [load_summary(recorded)[name] for name in METRICS]
    assert json.loads(process.stdout) == load_summary(out) and load_summary(out)["verdict"]["passed"] is False
    assert "face was" in process.stderr and "above the limit of 0.1 mm" in process.stderr
    assert (
        process.stderr.count("differs from the stored run's")
        == process.stderr.count("face_landmark.tflite differs")
        == 1
    )
    assert not list(out.glob("*.mkv")) and not list(out.glob("*.npz"))


def test_a_recording_holds_what_was_sent_and_received(recorded, demo_frames):
    def read_video(name):
        with av.open(recorded / f"{name}.mkv") as container:
            return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], int)

    source, sent, control, perturbed = map(read_video, ("source", "sent", "control", "perturbed"))
    assert np.array_equal(source, [frame.rgb for frame in demo_frames[:FRAMES]])
    assert np.abs(sent - source).max() == load_summary(recorded)["max_change"]
    assert np.corrcoef((sent - source).ravel(), (perturbed - control).ravel())[0, 1] > 0.3
    assert np.load(recorded / "poses.npz")["perturbed"].shape == (FRAMES, 33, 3)
    provenance = yaml.safe_load((recorded / "config.yaml").read_text())["provenance"]
    assert provenance["access"] == "white" and "pose_landmark_full.tflite" in provenance["checksums"]
    assert provenance["encoder"] == "libx264"


def test_the_trace_has_each_frames_stages_in_order(recorded):
    events = json.loads((recorded / "trace.json").read_text())
    starts = [event for event in events if event["ph"] == "b" and event["id"] == FRAMES - 1]
    assert [event["name"] for event in sorted(starts, key=lambda event: event["ts"])] == [
        "perturb",
        "relay",
        "estimate",
    ]


def test_a_starved_live_attack_fails_a_limit_that_its_drift_is_within(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time, posedrift\n"
        "class Slow(posedrift.Attack):\n"
        "    def change(self, objective):\n"
        "        time.sleep(1)\n"
        "        return objective.gradient(objective.noise())\n"
    )
    out, attack = tmp_path / "run", ("--attack", tmp_path / "slow.py:Slow", "--goal", "body", "--queries", 1)
    with start_command(
        "run", "--headless", "--loop", "--fps", 10, *attack, "--max-drift", "body=5000", "--out", out
    ) as run:
        wait_until(lambda: sum(row["status"] == "ok" for row in load_rows(out)) >= 12, TIMEOUT_S)
        run.terminate()
        output, errors = run.communicate(timeout=TIMEOUT_S)
    assert run.returncode == 1 and "starved" in errors
    assert "Dropped:" in output
    assert (
        load_summary(out)["complete"]
        and load_summary(out)["drift_mm"]["frames"] == load_summary(out)["parts"]["body"]["floor"]["frames"]
    )


def test_nobody_in_view_is_a_status_and_never_zero_drift(tmp_path, demo_frames):
    for index, rgb in enumerate([np.zeros((480, 640, 3), np.uint8)] * 2 + [demo_frames[0].rgb] * 2):
        cv2.imwrite(str(tmp_path / f"{index}.png"), rgb[..., ::-1])
    result = api.run(tmp_path, attack="noise", out=tmp_path / "run").summary
    assert (result["status"]["nobody"], result["drift_mm"]["frames"], result["changed_frames"]) == (2, 2, 2)
    assert [row["drift_mm"] is None for row in load_rows(tmp_path / "run")] == [True, True, False, False]


def test_the_judge_agrees_on_a_real_clip(clips, tmp_path):
    clip, judge = clips / "intel_asl_again_webcam.mkv", clips.parent / "tools" / "judge"
    find = [sys.executable, "-m", "uv", "python", "find", "--system", "--no-project", ">=3.9,<3.13"]
    if not (python_path := subprocess.run(find, capture_output=True, text=True).stdout.strip()):
        pytest.skip("the judge's MediaPipe needs Python 3.12 or earlier")
    # Not a link, which the judge's cached environment would go on pointing to.
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{python_path}" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    result = run_in_lockstep(run := tmp_path / "run", clip, *FAST_OPTIONS, "--record", "--no-alarm", frames=12)
    env = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    judged = json.loads(subprocess.check_output([shutil.which("bash"), judge, run], env=env))
    assert judged["agreement_mm"] < 12 and judged["box_psnr_db"] > 46.5 and judged["ssim"] > 0.98
    assert judged["drift_mm"] > 30
    assert result["drift_mm"]["mean"] == pytest.approx(judged["drift_mm"], rel=0.25)


def test_a_file_name_in_latin_1_runs_and_replays(tmp_path, demo_frames):
    clip = tmp_path / os.fsdecode(b"caf\xe9.png")
    try:
        clip.write_bytes(cv2.imencode(".png", demo_frames[0].rgb[..., ::-1])[1].tobytes())
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    result = run_in_lockstep(tmp_path / os.fsdecode(b"\xe9t\xe9"), clip, "--attack", "noise", "--no-alarm")
    replayed = api.run(config=tmp_path / os.fsdecode(b"\xe9t\xe9"), out=tmp_path / "replay").summary
    assert result["drift_mm"] == replayed["drift_mm"] and result["status"]["ok"] == 1
