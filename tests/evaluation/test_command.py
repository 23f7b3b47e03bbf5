import json
from pathlib import Path

import pytest

from tests.evaluation import fake_estimators


def test_eval_prints_progress_and_both_ways_and_resumes_automatically(run_cli, threedpw, tmp_path):
    arguments = (
        "eval",
        f"3dpw:{threedpw}",
        "--estimator",
        f"{fake_estimators.__name__}:OracleEstimator",
        "--attack",
        "noise",
    )
    status, output, progress = run_cli(*arguments)
    assert status == 0 and "8 of 8 jobs" in progress
    assert all(text in output for text in ("The paper's way", "As received", "noise (floor)", "(+50.0±0.0%)"))
    (directory,) = (tmp_path / "evals").iterdir()
    assert {"tables.md", "results.csv", "results.json", "costs.csv"} < {path.name for path in directory.iterdir()}
    assert "Resuming: 8 of 8" in run_cli(*arguments)[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["3dpw:."], "no imageFiles directory"),
        (["ubody:."], "is not UBody"),
        (["3dpw"], "demo, 3dpw:ROOT, ubody:ROOT"),
        (["TREE", "--out", str(Path(__file__).parents[1] / "storage/stored/format-1")], "holds a run"),
        (["notes.mp4"], "notes.mp4"),
        (["TREE", "--judge", "no-such-judge --fast"], "not a program"),
        *((["TREE", flag, "9" * 23], flag) for flag in ("--frames", "--first", "--stride", "--lead-in", "--threads")),
        *((["TREE", "--drift-limit", limit], "--drift-limit") for limit in ("nan", "-5", "1e999", "lost=0.1")),
        (["TREE", "--baseline", "psnr=33"], "No row has the settings of --baseline"),
        (["TREE", "--baseline", "seed=0"], "seeds are pooled"),
        (["TREE", "--fps", "10"], "give --stride"),
        (["--open", "."], "Give a directory that `posedrift eval` wrote"),
        (["TREE", "--estimator", "hand4whole:absent.pth"], "absent.pth is not a file"),
        (["TREE", "--estimator", "smpler-x-s"], "smpl-x.is.tue.mpg.de"),
        (
            ["TREE", "--estimator", f"{fake_estimators.__name__}:OracleEstimator", "--out", "notes.mp4/in"],
            "Cannot write",
        ),
    ],
)
def test_bad_input_exits_with_status_2_and_names_the_cause(
    run_cli, threedpw, no_body_files, tmp_path, arguments, cause
):
    (tmp_path / "notes.mp4").write_text("not a video")
    status, _, message = run_cli("eval", *(argument.replace("TREE", f"3dpw:{threedpw}") for argument in arguments))
    assert status == 2 and cause in message
    assert not (tmp_path / "evals").exists()


def test_demo_in_3dpw_format_gives_the_same_errors_as_the_demo(run_cli, demo_3dpw, tmp_path):
    def measure_errors(source, out):
        options = "--every-frame", "--headless", "--attack", "none", "--no-alarm", "--frames", 3, "--out", out
        assert run_cli("run", source, *options)[0] == 0
        return [json.loads(line)["error_control_mm"] for line in (out / "frames.jsonl").read_text().splitlines()]

    expected = measure_errors("demo", tmp_path / "demo")
    assert len(expected) == 3 and min(expected) > 0
    assert measure_errors(f"3dpw:{demo_3dpw}/demo", tmp_path / "3dpw") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        (["--adaptive"], [True]),
        (["--adaptive", "false,true"], [False, True]),
        (["--no-adaptive", "--adaptive"], [False, True]),
    ],
)
def test_boolean_flags_take_optional_lists_and_repeated_options_keep_every_value(
    run_cli, threedpw, tmp_path, arguments, values
):
    common_arguments = (
        "--estimator",
        f"{fake_estimators.__name__}:OracleEstimator",
        "--attack",
        "none",
        "--first",
        1,
        "--no-alarm",
        "--out",
        "out",
    )
    assert (
        run_cli("eval", *arguments, f"3dpw:{threedpw}", "--bitrate", "800k", "--bitrate", "2.5M", *common_arguments)[0]
        == 0
    )
    options = json.loads((tmp_path / "out/results.json").read_text())["options"]
    assert (options["adaptive"], options["bitrate"]) == (values, [800_000, 2_500_000])
    assert "noise (floor), 0.8 Mb/s" in run_cli("eval", "--open", "out")[1]
    assert "Resuming: 8 of 8" in run_cli("eval", "--config", "out", "--out", "out", "--trust-config")[2]


def test_the_webcam_demo_is_scored_against_its_ground_truth(run_cli, tmp_path):
    assert run_cli("eval", "Demo:Webcam", "--attack", "noise", "--first", 2, "--out", "out")[0] == 0
    document = json.loads((tmp_path / "out/results.json").read_text())
    assert document["dataset"] == "demo"
    assert document["results"][0]["clips"]["demo:webcam"]["mpjpe_limbs"] > 0
