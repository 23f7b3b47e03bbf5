"""Results that earlier versions stored must open without loss."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from streamer.errors import UserError
from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.options import parse_evaluation_options

FORMAT_1 = Path(__file__).with_name("stored") / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


def test_format_1_opens_without_loss_and_is_backed_up_before_it_is_overwritten(tmp_path):
    def read_csv_lines(directory):
        with (directory / "results.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    directory = shutil.copytree(FORMAT_1, tmp_path / "old")
    stored = Evaluation.open(directory)
    assert "| clean, published | - | 82.67 |" in stored.markdown()
    assert "| noise (floor), 44 dB | none | 19.41 (0.00 to 62.73) (+50.0 ± 0.0%) |" in stored.markdown()
    stored.save(directory)
    for old, new in zip(read_csv_lines(FORMAT_1), read_csv_lines(directory), strict=True):
        assert old.items() <= new.items()
    assert read_csv_lines(directory / "format-1") == read_csv_lines(FORMAT_1)
    before, after = (json.loads((parent / "results.json").read_text()) for parent in (FORMAT_1, directory))
    assert all(before[key] == after[key] for key in before.keys() - {"format", "results", "costs"})
    assert all(old.items() <= new.items() for old, new in zip(before["costs"], after["costs"], strict=True))
    assert parse_evaluation_options({}, FORMAT_1, trust_config=True).grid["psnr"] == [44, 47.15]


def test_format_2_is_written_back_unchanged(tmp_path):
    Evaluation.open(FORMAT_2).save(tmp_path)
    before, after = (json.loads((parent / "results.json").read_text()) for parent in (FORMAT_2, tmp_path))
    assert before == after
    for name in ("tables.md", "tables.tex"):
        assert re.sub(r"\\label.*\n", "", (tmp_path / name).read_text()) == (FORMAT_2 / name).read_text()
    assert parse_evaluation_options({}, FORMAT_2).grid["defense"] == ["none", "jpeg"]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"format": 3}, "has format 3. Upgrade"),
        ({"costs": []}, "not as `posedrift eval` wrote"),
        ({"results": [{"way": "paper"}]}, "not as `posedrift eval` wrote"),
        ({"format": 1, "results": [7]}, "not as `posedrift eval` wrote"),
    ],
)
def test_invalid_results_file_is_a_user_error(tmp_path, update, message):
    document = json.loads((FORMAT_2 / "results.json").read_text())
    (tmp_path / "results.json").write_text(json.dumps(document | update))
    with pytest.raises(UserError, match=message):
        Evaluation.open(tmp_path)


@pytest.mark.parametrize("value", [1e308, -5000, float("nan"), float("inf"), 10**400, "many"], ids=lambda v: str(v)[:8])
@pytest.mark.parametrize("key", ["drift_mm", "psnr", "queries", "samples"])
def test_absurd_stored_number_is_a_user_error(tmp_path, key, value):
    document = json.loads((FORMAT_2 / "results.json").read_text())
    row = document["results"][-1]
    (row["metrics"][key] if key == "drift_mm" else row)["value" if key == "drift_mm" else key] = value
    (tmp_path / "results.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match="not as `posedrift eval` wrote it"):
        Evaluation.open(tmp_path)
