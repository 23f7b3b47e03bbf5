"""The metrics of scripts/score_run.py, on synthetic landmarks. Stock MediaPipe is not installed here."""

import runpy
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest

from streamer.evaluation.report.clip_tables import JUDGE_MEASURE_METRICS

SCRIPT = Path(__file__).parents[1] / "scripts" / "score_run.py"


@pytest.fixture
def scorer():
    spec = spec_from_file_location("score_run", SCRIPT)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def control(scorer):
    """A pose whose legs are not visible, with 2 mm per pixel at the hands and 3 mm per pixel at the face."""
    body = np.zeros((33, 4))
    body[:25, 3] = 1
    hand = np.zeros((21, 3))
    hand[9, 1] = 45
    face = np.zeros((468, 3))
    face[263, 0] = 30
    return scorer.Landmarks(body, hand, hand, face)


def score_frames(scorer, monkeypatch, control_frames, perturbed_frames):
    frames = {"control.mkv": control_frames, "perturbed.mkv": perturbed_frames}
    monkeypatch.setattr(scorer, "track_video", lambda path: frames[path.name])
    return scorer.score_run(Path())


def test_known_displacements_give_known_metrics(scorer, control, monkeypatch):
    perturbed = scorer.Landmarks(*(points + 7 for points in control))  # a translation is no drift
    perturbed.body[[15, 27], 2] += 0.08  # one of eight visible joints, and an ankle that is not visible
    perturbed.left_hand[8, 0] += 42
    perturbed.face[14, 1] += 5
    metrics = score_frames(scorer, monkeypatch, [control] * 2, [perturbed._replace(right_hand=None)] * 2)
    expected = {"frames": 2, "drift_mm": 10, "hands_drift_mm": 4, "reach_mm": 21, "mouth_mm": 15, "eyes_mm": 0}
    expected |= {"face_drift_mm": 2 * 15 * 467 / 468**2, "body_lost": 0, "hands_lost": 0.5, "face_lost": 0}
    assert metrics == pytest.approx(expected, abs=1e-3)
    assert set(JUDGE_MEASURE_METRICS.values()) <= set(metrics)


def test_a_lost_or_absent_part_has_no_drift(scorer, control, monkeypatch):
    metrics = score_frames(scorer, monkeypatch, [control._replace(face=None)], [control._replace(body=None)])
    assert [metrics[name] for name in ("body_lost", "drift_mm", "face_lost", "face_drift_mm")] == [1, None, None, None]


def test_a_run_without_videos_is_rejected(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), str(tmp_path)])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "--record" in capsys.readouterr().err
