import json
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import yaml

from streamer.body.expression import compute_expression_weights
from streamer.errors import UserError
from streamer.metrics.frame_record import Readings, StreamPoses
from streamer.pose import LIMBS, SmplxParameters
from streamer.reporting.report.page import write_report
from streamer.storage.run_reader import StoredRun
from streamer.storage.run_writer import RunWriter
from tests.metrics.samples import (
    HANDS,
    make_attacked_records,
    make_pose,
    make_record,
    make_stretch,
    make_whole_body_pose,
    write_run,
)


def test_records_are_on_disk_before_close_and_the_summary_after(tmp_path):
    writer = RunWriter(tmp_path, {"source": "é.mp4", "out": Path("x"), "provenance": {"surrogates": ("lite",)}})
    for record in [*make_attacked_records(3, 12), make_record(3, "nobody")]:
        writer.add(record, None)
    records = [json.loads(line) for line in (tmp_path / "frames.jsonl").read_text().splitlines()]
    assert [record["drift_mm"] for record in records] == [12, 12, 12, None]
    writer.add_provenance({"encoder": "libx264"})
    writer.finish(complete=True)
    writer.close()
    assert writer.compute_summary().to_dict()["complete"]
    assert json.loads((tmp_path / "summary.json").read_text()) == writer.compute_summary().to_dict()
    config = yaml.safe_load((tmp_path / "config.yaml").read_bytes())
    assert config["provenance"].pop("frames_checksum") == sha256((tmp_path / "frames.jsonl").read_bytes()).hexdigest()
    assert config == {"source": "é.mp4", "out": "x", "provenance": {"surrogates": ["lite"], "encoder": "libx264"}}
    assert len(list(tmp_path.iterdir())) == 5


def test_run_closed_without_finish_is_incomplete(tmp_path):
    RunWriter(tmp_path, {}).close()
    assert json.loads((tmp_path / "summary.json").read_text())["complete"] is False


def test_records_round_trip_with_their_stretches_and_events(tmp_path):
    name = "caf\udce9.mp4"  # Latin-1, as os.fsdecode returns it
    first = make_stretch(source=name)
    second = make_stretch(3, source=name, defense="jpeg", parts=("body", "face"))
    records = make_attacked_records(2, 12, stretch=first) + make_attacked_records(
        2, 9, start=2, stretch=second, measure=Readings(1, None, 3)
    )
    writer = write_run(tmp_path, records, source=name)
    stored = StoredRun(tmp_path)
    assert [record.event for record in stored.read_records()] == [None, None, "defense: jpeg", None]
    assert [record.model_copy(update={"event": None}) for record in stored.read_records()] == records
    assert (stored.config["source"], stored.stored_summary) == (name, writer.compute_summary().to_dict())
    assert write_report([tmp_path])[0].exists()


def test_poses_are_stored_without_the_face_mesh_by_default(tmp_path):
    smplx = SmplxParameters(np.full((53, 3), 0.1), np.zeros(10), np.ones(10))
    control = make_whole_body_pose(hands=HANDS * np.array([1, np.nan])[:, None, None], blendshapes={"jawOpen": 0.25})
    poses_by_frame = {
        1: StreamPoses((480, 640), control, None),
        3: StreamPoses((480, 640), None, make_pose(0.2, smplx=smplx)),
    }
    write_run(
        tmp_path,
        [make_record(0, "dropped"), make_record(1, time_s=0.04), make_record(2, "skipped"), make_record(3, time_s=0.5)],
        poses_by_frame,
    )
    first, second = StoredRun(tmp_path).read_poses()
    assert (first[:3], second[:3]) == ((1, 0.04, 0), (3, 0.5, 2))
    stored = first.poses["control"]
    for name in ("joints", "visible", "pixels", "hands"):
        np.testing.assert_allclose(getattr(stored, name), getattr(control, name), atol=5.1e-5)
    assert (stored.joint_names, stored.box, stored.blendshapes) == (LIMBS, control.box, {"jawOpen": 0.25})
    assert first.expressions["control"] == pytest.approx(compute_expression_weights(control), abs=1e-4)
    assert stored.face is stored.face_px is first.poses["perturbed"] is None
    np.testing.assert_allclose(second.poses["perturbed"].smplx.rotations, smplx.rotations)
    (later,) = StoredRun(tmp_path).read_poses({3})
    assert later.poses["perturbed"].joint_names == LIMBS and not (tmp_path / "poses.npz").exists()


def test_newer_format_is_rejected(tmp_path):
    write_run(tmp_path, [])
    (tmp_path / "summary.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="upgrade posedrift"):
        StoredRun(tmp_path)


def test_existing_directory_is_not_overwritten(tmp_path):
    RunWriter(tmp_path, {"seed": 1}).close()
    for out in (tmp_path, tmp_path / "config.yaml"):
        with pytest.raises(UserError, match="already exists"):
            RunWriter(out, {"seed": 2})
    assert (tmp_path / "config.yaml").read_text().startswith("seed: 1\n")


def test_runs_started_in_one_second_get_separate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(3):
        RunWriter(None, {}).close()
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_write_error_names_the_cause(tmp_path):
    script = """
import pathlib, resource, sys
import numpy as np
from streamer.errors import UserError
from streamer.storage.run_writer import RunWriter
from streamer.storage.recording import VideoRecorder
from streamer.metrics.frame_record import StreamPoses
from tests.metrics.samples import make_record, make_whole_body_pose
out = pathlib.Path(sys.argv[1])
make_noise = lambda: np.random.randint(0, 255, (96, 96, 3), np.uint8)
poses = StreamPoses((9, 9), make_whole_body_pose(), None)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for sink, make_arguments in [
    (RunWriter(out, {}), lambda: (make_record(0), None)),
    (VideoRecorder(out / "sent.mkv", 30), lambda: (make_noise(),)),
    (RunWriter(out / "recorded", {"record": True}), lambda: (make_record(0), poses)),
]:
    try:
        try:
            for _ in range(200):
                sink.add(*make_arguments())
        finally:
            sink.close()
    except UserError as error:
        print(error)
"""
    root = Path(__file__).parents[2]
    process = subprocess.run([sys.executable, "-Bc", script, tmp_path], capture_output=True, text=True, cwd=root)
    assert (process.returncode, process.stdout.count("File too large")) == (0, 3), process.stderr
    assert not list(tmp_path.glob("summary*"))


def test_trace_has_a_span_for_each_stage_and_exists_only_if_requested(tmp_path):
    timing = {"started_ms": {"perturb": 1, "estimate": 10}, "latency_ms": {"perturb": 2, "estimate": 5, "total": 25}}
    write_run(tmp_path / "traced", [make_record(30, **timing), make_record(31, "dropped")], trace=True)
    _, *events = json.loads((tmp_path / "traced/trace.json").read_text())
    assert [(event["name"], event["ph"], event["ts"]) for event in events] == [
        ("perturb", "b", 1_001_000),
        ("perturb", "e", 1_003_000),
        ("estimate", "b", 1_010_000),
        ("estimate", "e", 1_025_000),
    ]
    assert not (write_run(tmp_path / "plain", [make_record(0, **timing)]).path / "trace.json").exists()
