"""Sweeps over the pipeline: grids, objects, shared stages, the judge, and resuming."""

import csv
import json
import os
import shlex
import shutil
import sys
from collections import Counter
from xml.etree import ElementTree

import cv2
import pytest

import posedrift
from streamer.evaluation import cache_keys
from streamer.evaluation.api import run_evaluation
from streamer.evaluation.options import parse_evaluation_options
from streamer.storage.run_reader import StoredRun
from tests.evaluation import fake_estimators

ORACLE_OPTIONS = {
    "estimator": f"{fake_estimators.__name__}:OracleEstimator",
    "attack": "noise",
    "alarm": False,
    "way": "received",
}
JUDGE_SCRIPT = """
import av, json, sys
frames = {name: sum(1 for _ in av.open(f"{sys.argv[-1]}/{name}.mkv").decode()) for name in ("sent", "control")}
print("loading")
print(json.dumps({"run": "text", "drift_mm": float(sys.argv[1]), **frames}, indent=1))
"""


class Blur(posedrift.Defense):
    def filter(self, rgb):
        return cv2.blur(rgb, (3, 3))


@pytest.fixture
def image_directory(threedpw, tmp_path):
    return shutil.copytree(threedpw / "imageFiles/outdoors_one_00", tmp_path / "images")


def read_samples(directory):
    return [json.loads(line) for line in (directory / "samples.jsonl").read_text().splitlines()]


def test_each_sweep_row_matches_the_equivalent_run(tmp_path):
    common_options = {"start": "noise", "max_side": 320, "seed": 3, "alarm": True}
    sweep = posedrift.evaluate(
        "demo", first=2, defense=["jitter", Blur()], psnr=[44, 50], out=tmp_path / "eval", **common_options
    )
    run = posedrift.run("demo", frames=2, defense="jitter", psnr=50, out=tmp_path / "run", **common_options)
    expected = {"attack": "stream", "defense": "jitter", "psnr": 50}
    lines = [line for line in read_samples(sweep.folder) if expected.items() <= line["settings"].items()]
    for line, row in zip(lines, run.rows(), strict=True):
        stored = row.model_dump(
            mode="json", exclude={"wall_s", "stretch", "estimate_cpu_ms", "latency_ms", "started_ms", "warm_up"}
        )
        assert {name: line[name] for name in stored} == stored
    (result,) = (result for result in sweep.results if expected.items() <= result.settings.items())
    metrics = {name: estimate.value for name, estimate in result.metrics.items()}
    summary = run.summary
    for name in ("floor_mm", "hands_floor_mm", "face_floor_mm", "flipped_share", "hands_lost_share", "alarm_share"):
        assert metrics[name] == summary[name] is not None
    for name in ("drift_mm", "hands_drift_mm", "face_drift_mm", "psnr_db"):
        assert metrics[name] == summary[name]["mean"] > 0
    assert metrics["mpjpe_limbs"] == pytest.approx(summary["error_mm"]["perturbed"])
    assert result.metrics["mpjpe_limbs"].control == pytest.approx(summary["error_mm"]["control"])
    assert result.verdict == run.verdict.headline

    page = ElementTree.fromstring(f"<div>{sweep._repr_html_()}</div>")
    assert "stream, 50 dB, defense Blur()" in {cell.text for cell in page.iter("td")}
    assert posedrift.Evaluation.open(sweep.folder).markdown() == sweep.markdown()


def test_a_sweep_attacks_once_for_all_defences_and_tracks_each_distinct_stream_once(image_directory, tmp_path):
    calls = Counter()

    class CountingAttack(posedrift.Attack):
        is_guided = False

        def change(self, objective):
            calls["attack"] += 1
            return objective.noise()

    class CountingDefense(posedrift.Defense):
        def filter(self, rgb):
            calls["defense"] += 1
            return rgb

    grid = {"attack": CountingAttack(), "defense": [CountingDefense() for _ in range(3)], "psnr": [44, 47.15, 50]}
    posedrift.evaluate(image_directory, first=2, out=tmp_path / "out", **ORACLE_OPTIONS | grid)
    assert calls == {"attack": 2 * 3, "defense": 2 * 3 * (1 + 3 + 3)}


def test_each_value_of_each_list_is_run_and_is_a_column(image_directory, tmp_path):
    grid = {"bitrate": ["800k", "2.5M"], "seed": [4, 5], "max_side": [80, 160], "fps": [15, 30]}
    posedrift.evaluate(image_directory, out=tmp_path, **ORACLE_OPTIONS | grid)
    with (tmp_path / "results.csv").open(newline="") as file:
        lines = [line for line in csv.DictReader(file) if (line["attack"], line["metric"]) == ("noise", "drift_mm")]
    assert len({tuple(line[name] for name in grid) for line in lines}) == len(lines) == 16
    assert {(line["fps"], line["samples"]) for line in lines} == {("15.0", "3"), ("30.0", "6")}


def test_latin_1_and_duplicate_clip_names_are_scored_separately(image_directory, tmp_path):
    clips = [shutil.copytree(image_directory, tmp_path / name) for name in (os.fsdecode(b"caf\xe9"), "other/images")]
    evaluation = posedrift.evaluate([image_directory, *clips], first=1, out=tmp_path / "out", **ORACLE_OPTIONS)
    assert len(evaluation.results[1].clip_means) == 3
    assert posedrift.Evaluation.open(tmp_path / "out").markdown() == evaluation.markdown()


def test_an_unsure_frame_is_counted_and_never_averaged(threedpw, tmp_path):
    options = ORACLE_OPTIONS | {"estimator": f"{fake_estimators.__name__}:UncertainOracle", "way": "both"}
    for result in posedrift.evaluate(f"3dpw:{threedpw}/outdoors_one_00", out=tmp_path, **options).results:
        assert (result.counts["ok"], result.counts["unsure"]) == (5, 1)
        assert result.metrics["mpjpe"].control == pytest.approx(10)


def test_judge_scores_each_undefended_run_and_videos_are_kept_only_with_record(image_directory, tmp_path):
    (script := tmp_path / "my judge.py").write_text(JUDGE_SCRIPT)
    options = ORACLE_OPTIONS | {
        "judge": shlex.join([sys.executable, str(script), "7"]),
        "defense": "none,blur",
        "first": 4,
    }
    evaluation = posedrift.evaluate(image_directory, out=tmp_path / "out", **options)
    judged = {
        (result.attack, result.settings["defense"], name): estimate.value
        for result in evaluation.results
        for name, estimate in result.metrics.items()
        if name.startswith("judge_")
    }
    assert judged == {
        ("noise", "none", f"judge_{name}"): n for name, n in {"drift_mm": 7, "sent": 4, "control": 4}.items()
    }
    assert not list(tmp_path.rglob("*.mkv"))
    posedrift.evaluate(image_directory, out=tmp_path / "out", record=True, **options)
    runs = {line["run"] for line in read_samples(tmp_path / "out")}
    assert [len(list(StoredRun(tmp_path / "out" / run).read_poses())) for run in runs] == [4] * 4


@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise SystemExit('nobody is in view')", "failed on .*nobody is in view"), ("print(3)", "no JSON")],
)
def test_judge_failure_reports_its_output(image_directory, tmp_path, code, cause):
    with pytest.raises(posedrift.UserError, match=cause):
        posedrift.evaluate(
            image_directory, first=1, out=tmp_path, judge=shlex.join([sys.executable, "-c", code]), **ORACLE_OPTIONS
        )


def test_cache_key_depends_on_clip_content_and_code(image_directory, tmp_path, monkeypatch):
    def measure_reused_fraction(clip=image_directory, **options):
        calls = []
        overrides = ORACLE_OPTIONS | {"dataset": clip, "out": tmp_path / "out", "first": 2} | options
        run_evaluation(parse_evaluation_options(overrides), lambda *call: calls.append(call), overwrite=True)
        return calls[0][0] / calls[0][1]

    assert [
        measure_reused_fraction(),
        measure_reused_fraction(),
        measure_reused_fraction(shutil.copytree(image_directory, tmp_path / "copy")),
    ] == [0, 1, 1]
    first, second, *_ = sorted(image_directory.iterdir())
    times = first.stat().st_atime_ns, first.stat().st_mtime_ns
    first.write_bytes(second.read_bytes())
    os.utime(first, ns=times)
    assert [
        measure_reused_fraction(),
        measure_reused_fraction(),
        measure_reused_fraction(threads=2),
        measure_reused_fraction(lead_in=1, first=None, frames=2),
    ] == [0, 1, 0, 0]
    software = cache_keys.get_software_provenance()
    monkeypatch.setattr(cache_keys, "get_software_provenance", lambda: software | {"code_checksum": "other"})
    assert measure_reused_fraction() == 0
    (plugin := tmp_path / "mine.py").write_text("from posedrift import Defense\n")
    for defense in (Blur(), f"{plugin}:Defense"):  # either may depend on anything
        assert [
            measure_reused_fraction(defense=["none", defense]),
            measure_reused_fraction(defense=["none", defense]),
        ] == [0.5, 0.5]
