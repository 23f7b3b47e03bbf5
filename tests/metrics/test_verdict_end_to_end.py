"""Verdicts on real networks, through the codec."""

from dataclasses import replace
from pathlib import Path

import pytest

import posedrift
from streamer.metrics.frame_record import StreamPoses
from streamer.metrics.frame_scorer import FrameScorer
from streamer.pose import LIMBS
from streamer.storage.run_reader import StoredRun
from tests.metrics.samples import compute_summary_json, make_pose, make_record

FAST_OPTIONS = {"frames": 12, "max_side": 320, "start": "noise", "alarm": False, "queries": 1}
FAST_OPTIONS |= {"surrogates": "mediapipe"}  # the default is all three variants


class ConstantEstimator:
    joint_names = LIMBS

    def __init__(self, device):
        pass

    def __call__(self, rgb):
        return make_pose().joints


class MovingEstimator(ConstantEstimator):
    """Has no gradients, and moves regardless of its input."""

    lift = 0

    def __call__(self, rgb):
        self.lift += 0.02
        return make_pose(self.lift % 0.5).joints


@pytest.fixture
def run_demo(tmp_path):
    return lambda name="run", **options: posedrift.run("demo", **FAST_OPTIONS | {"out": tmp_path / name} | options)


def test_constant_estimator_fails(run_demo):
    verdict = run_demo(estimator=ConstantEstimator, access="query", max_drift=40).verdict
    assert (verdict.level, verdict.passed) == ("unclear", False) and "frozen" in verdict.reason


def test_fallback_to_query_access_passes_only_if_requested(run_demo):
    white = run_demo("white", estimator=MovingEstimator, max_drift=400).verdict
    assert not white.passed and "no white access" in white.reason
    assert run_demo("query", estimator=MovingEstimator, access="query", max_drift=400).verdict.passed


def test_transfer_from_the_models_own_tracker_is_reported(run_demo):
    text = str(run_demo(estimator=MovingEstimator, access="transfer").verdict)
    assert "Access: transfer, with the gradients of mediapipe" in text and "of its tracker" in text


def test_large_drift_is_attributed_to_flips():
    scorer = FrameScorer()
    records = []
    for stored in StoredRun(Path(__file__).parents[1] / "storage/stored/format-1-recorded").read_poses():
        control, perturbed = (replace(item, box=make_pose().box) for item in stored.poses.values())
        record = make_record(stored.frame, psnr_db=47)
        scores = scorer.score_frame(record, StreamPoses((192, 256), control, perturbed, floor=control))
        records.append(record.model_copy(update=dict(scores)))
    summary = compute_summary_json(records)
    assert summary["flipped_share"] > 0.5 and summary["unflipped_drift"] < summary["drift_mm"]["mean"] / 2
    assert "left and right were flipped" in summary["verdict"]["detail"]


def test_body_within_its_limit_does_not_pass_the_hands(run_demo):
    result = run_demo(goal="hands", queries=3, max_drift=40)
    assert result.summary["drift_mm"]["mean"] < 40 and result.verdict.parts["body"].label == "not tested"
    assert not result.verdict.passed and "hand" in result.verdict.reason


def test_degraded_control_stream_gets_no_verdict(run_demo):
    verdict = run_demo(attack="noise", bitrate="50k", max_side=640, max_drift=400).verdict
    assert (verdict.headline, verdict.passed) == ("No verdict", False) and "The link wrecked" in verdict.reason
