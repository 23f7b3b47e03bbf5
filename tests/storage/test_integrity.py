import json
import math
import os
import shutil
from pathlib import Path

import pytest

from streamer.errors import UserError
from streamer.metrics.frame_record import FrameRecord, PartScore
from streamer.storage.run_reader import StoredRun
from streamer.storage.run_writer import RunWriter

STORED_DIRECTORY = Path(__file__).parent / "stored"


def edit_rows(directory, edit):
    path = directory / "frames.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    edit(rows)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def read_run(directory):
    run = StoredRun(directory)
    return list(run.read_records()), run.list_integrity_warnings()


@pytest.mark.parametrize("directory", sorted(STORED_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_runs_of_earlier_releases_have_no_warning(directory):
    assert read_run(directory)[1] == []


@pytest.mark.parametrize("name", ["format-1", "format-2"])
@pytest.mark.parametrize("drift", [1e308, -5000, math.nan, math.inf, 10**400, "NaN", "-5000"], ids=lambda v: str(v)[:8])
def test_a_row_with_an_impossible_drift_is_left_out_with_a_warning(name, drift, tmp_path, caplog):
    directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path / name)
    original_records = read_run(directory)[0]

    def set_drift(rows):
        (rows[0] if name == "format-1" else rows[0]["parts"]["body"])["drift_mm" if name == "format-1" else "drift"] = (
            drift
        )

    edit_rows(directory, set_drift)
    records, (warning,) = read_run(directory)
    assert records == original_records[1:]
    assert warning.endswith("left out: 1.")
    assert warning in caplog.text


@pytest.mark.parametrize("name", ["format-1", "format-2"])
@pytest.mark.parametrize("edit", [list.pop, list.clear, lambda rows: rows.append(rows[0])])
def test_missing_or_repeated_rows_give_a_warning(name, edit, tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path / name)
    original_count = len(read_run(directory)[0])
    edit_rows(directory, edit)
    records, (warning,) = read_run(directory)
    assert f"has {len(records)} rows, but summary.json counts {original_count}." in warning


def test_a_plausible_edit_gives_one_warning_and_other_line_endings_give_none(tmp_path, caplog):
    writer = RunWriter(tmp_path, {})
    writer.add(FrameRecord(frame=0, time_s=0, wall_s=0, status="ok", parts={"body": PartScore(drift=72.5)}))
    writer.finish(complete=True)
    path = tmp_path / "frames.jsonl"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_run(tmp_path)[1] == []
    path.write_bytes(path.read_bytes().replace(b"72.5", b"2.5"))
    run = StoredRun(tmp_path)
    assert list(run.read_records()) == list(run.read_records())
    assert caplog.text.count("frames.jsonl has changed since the run") == 1


def test_a_pipe_in_a_run_directory_is_refused_instead_of_read(tmp_path):
    os.mkfifo(tmp_path / "frames.jsonl")
    with pytest.raises(UserError, match="not a regular file"):
        StoredRun(tmp_path)


@pytest.mark.parametrize("field", ["psnr_db", "queries", "error_control_mm"])
def test_a_row_with_another_negative_metric_is_left_out(field, tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "format-2", tmp_path / "run")
    edit_rows(directory, lambda rows: rows[0].update({field: -5000}))
    assert read_run(directory)[1][0].endswith("left out: 1.")
