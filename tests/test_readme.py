"""Runs every `posedrift` command in the README, in order, on a tiny model and short synthetic videos."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import cv2
import pytest
from typer.testing import CliRunner

import posedrift
from streamer.audit.protocol import PRESETS, Preset, Round
from streamer.audit.survey import Candidate
from streamer.cli.main import app
from streamer.estimators.custom.described import DescribedEstimator
from tests.hardening.tiny_model import create_full_frame_tracker, write_blob_video, write_model
from tests.test_manual import ROOT, list_commands

# The tiny model has only a body. A misspelled value in the README is not replaced, so its command fails.
REPLACEMENTS = {
    ("--part", "face"): "body",
    ("--max-drift", "face=4"): "body=40",
    ("--reference", "mediapipe"): "model.onnx",
    ("--estimator", "hardened"): "hardened/model.onnx",
}
# These precede the README's own arguments, which therefore take precedence.
SHORTENING_OPTIONS = {
    "audit": ["--estimator=model.onnx", "--reference=model.onnx", "--workers=1", "--json"],
    "harden": ["--estimator=model.onnx", "--samples=1"],
    "run": ["--headless", "--frames=14", "--attack=none", "--no-alarm", "--out=run"],
}


@pytest.fixture
def create_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")
    for phase, name in enumerate(["clip.mp4", "a.mp4", "b.mp4"]):
        write_blob_video(tmp_path / name, phase)
    Path("portraits").mkdir()
    cv2.imwrite("portraits/0.png", next(posedrift.open_source("a.mp4").frames()).rgb)


@pytest.fixture
def minimize_effort(monkeypatch):
    """Also remove each use of MediaPipe by the tiny model, since MediaPipe finds nobody in the videos."""
    for name in PRESETS:
        monkeypatch.setitem(PRESETS, name, Preset((Round(10, 1, None), Round(10, 1, 1)), 6, 0, 0))
    monkeypatch.setattr(DescribedEstimator, "tracker", create_full_frame_tracker)
    monkeypatch.setattr(DescribedEstimator, "create_person_tracker", create_full_frame_tracker)
    monkeypatch.setattr("streamer.attacks.threat_model.DEFAULT_SURROGATES", ())
    monkeypatch.setattr("streamer.audit.trial.SURROGATES", ())
    monkeypatch.setattr("streamer.audit.survey._list_candidates", Mock(return_value=[Candidate("body-up")]))
    monkeypatch.setattr("streamer.audit.api.render_page", Mock(return_value=""))
    monkeypatch.setattr("streamer.hardening.blending.BLEND_FRACTIONS", (0.1,))
    monkeypatch.setattr("streamer.hardening.dataset.MIN_TRAINING_SAMPLES", 5)
    monkeypatch.setattr("streamer.hardening.dataset.MIN_HELD_OUT_SAMPLES", 5)
    monkeypatch.setattr("streamer.hardening.training.CALIBRATION_CROP_COUNT", 4)
    monkeypatch.setattr("streamer.hardening.training.TEST_BATCH_COUNT", 1)
    monkeypatch.setattr(
        "streamer.hardening.checks.audit", lambda clips, **options: posedrift.audit(clips, **options | {"workers": 1})
    )


def check_audit(invocation):
    result = json.loads(invocation.stdout)
    assert result["trials"]
    assert invocation.exit_code == (0 if result["passed"] else 1)


def check_harden(invocation):
    """One training sample cannot pass, so rename the rejected model for the README's next command."""
    assert invocation.exit_code == 1
    assert "Do not ship" in invocation.stdout
    Path("hardened/model.onnx.rejected").rename("hardened/model.onnx")
    shutil.copy("model.yaml", "hardened")


def check_run(invocation):
    assert invocation.exit_code == 0
    assert posedrift.RunResult("run").summary["frames"]["read"] == 14  # the video has 12, so it was looped


@pytest.mark.usefixtures("create_input_files", "minimize_effort")
def test_every_command_in_the_readme_runs():
    checks = {"audit": check_audit, "harden": check_harden, "run": check_run}
    commands = list_commands(ROOT / "README.md")
    assert {command[0] for command in commands} == set(checks)
    for name, *arguments in commands:
        arguments = [REPLACEMENTS.get(pair, pair[1]) for pair in zip([name, *arguments], arguments, strict=False)]
        checks[name](CliRunner().invoke(app, [name, *SHORTENING_OPTIONS[name], *arguments], catch_exceptions=False))
