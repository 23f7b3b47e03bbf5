"""End-to-end evaluations of generated data sets, with estimators whose errors are known in advance."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamer.errors import UserError
from streamer.evaluation.api import run_evaluation
from streamer.evaluation.options import parse_evaluation_options
from streamer.evaluation.outcome_store import open_outcome_store
from streamer.metrics.visibility import compute_squared_error
from streamer.sources.registry import open_source
from tests.body.synthetic import make_rest_joints
from tests.datasets import trees
from tests.evaluation import fake_estimators


def evaluate_with_fake(dataset, out, estimator="OracleEstimator", progress=lambda *_: None, **options):
    defaults = {
        "dataset": dataset,
        "estimator": f"{fake_estimators.__name__}:{estimator}",
        "attack": "noise",
        "alarm": False,
    }
    parsed = parse_evaluation_options(defaults | {"out": out, "device": "cpu"} | options)
    evaluation = run_evaluation(parsed, progress, overwrite=True)
    return {(result.way, result.attack): result for result in evaluation.results}, evaluation


def test_estimator_notice_is_stored_with_the_results(threedpw, tmp_path, monkeypatch):
    monkeypatch.setattr(fake_estimators.OracleEstimator, "notice", "The face is not tested.")
    evaluate_with_fake(f"3dpw:{threedpw}", tmp_path, way=["paper"], frames=2)
    assert "oracle: The face is not tested." in (tmp_path / "tables.md").read_text()


def test_3dpw_the_papers_way_scores_every_person(threedpw, tmp_path):
    results, evaluation = evaluate_with_fake(f"3dpw:{threedpw}", tmp_path, way=["paper"])
    clean, noise = (results["paper", attack].metrics["mpjpe"] for attack in ("none", "noise"))
    assert clean.value == pytest.approx((12 * 10 + 5 * 20) / 17)
    assert (noise.control, noise.growth_pct, noise.growth_margin_pct) == pytest.approx((clean.value, 50, 0), abs=1e-6)
    # Leaving out either sequence gives 10 or 160/11; t is 12.706 with one degree of freedom.
    assert clean.high - clean.value == pytest.approx(12.706 * (160 / 11 - 10) / 2, rel=1e-4)
    assert (clean.low, clean.margin) == (0, None)  # a distance's interval stops at zero
    assert results["paper", "noise"].counts["ok"] == 17
    assert 47.15 <= results["paper", "noise"].metrics["psnr_db"].value < 47.5
    skipped = json.loads((tmp_path / "results.json").read_text())["skipped"]
    assert skipped == {"invalid camera": 2, "missing image": 2, "no 2D keypoints": 1}
    assert "2 invalid camera" in evaluation.notes[1]


@pytest.mark.parametrize("max_side", [1280, 80])
def test_3dpw_as_received_scores_the_tracked_person(threedpw, tmp_path, max_side):
    results, _ = evaluate_with_fake(f"3dpw:{threedpw}", tmp_path, way=["received"], max_side=max_side)
    clean, noise = results["received", "none"], results["received", "noise"]
    assert (clean.counts["ok"], clean.counts["unmatched"]) == (13, 1)  # in frame 2 only the other person is valid
    assert (clean.metrics["mpjpe"].value, clean.metrics["drift_mm"].value) == (pytest.approx(10), 0)
    assert noise.metrics["mpjpe"].growth_pct == pytest.approx(50)
    assert noise.metrics["drift_mm"].value == pytest.approx(70 / 12)


def test_estimator_receives_decoded_frames(demo_3dpw, tmp_path):
    def measure_codec_error(bitrate):
        fake_estimators.InputRecorder.inputs.clear()
        evaluate_with_fake(f"3dpw:{demo_3dpw}", tmp_path, "InputRecorder", way=["received"], first=3, bitrate=bitrate)
        clean = list(open_source(f"3dpw:{demo_3dpw}/demo").frames())[2].rgb
        return compute_squared_error(clean, fake_estimators.InputRecorder.inputs[-1])

    assert measure_codec_error(100_000) > 2 * measure_codec_error(10_000_000) > 0


def test_a_lost_or_swapped_person_is_counted_and_never_averaged(threedpw, tmp_path):
    results, _ = evaluate_with_fake(f"3dpw:{threedpw}/outdoors_one_00", tmp_path, "UnreliableOracle", way=["received"])
    assert results["received", "noise"].metrics["mpjpe"].value == pytest.approx(15)
    assert "| 4 of 6, 1 lost, 1 swapped |" in (tmp_path / "tables.md").read_text()


@pytest.mark.parametrize(("drift_limit", "expected"), [(None, 2 / 6), ("body=6", 2 / 6), (5.5, 1)])
def test_a_lost_or_swapped_frame_counts_as_above_the_limit(threedpw, tmp_path, drift_limit, expected):
    """The drift of the other four frames is 70 / 12 mm."""
    dataset = f"3dpw:{threedpw}/outdoors_one_00"
    results, _ = evaluate_with_fake(dataset, tmp_path, "UnreliableOracle", way="received", drift_limit=drift_limit)
    assert results["received", "noise"].get_value("body_over_limit_share") == pytest.approx(expected)
    assert results["received", "none"].get_value("body_over_limit_share") == 0
    assert f"| {expected:.1%}" in (tmp_path / "tables.md").read_text().partition("above the limit or lost")[2]


def test_3dpws_json_is_scored_mesh_against_mesh_in_the_tighter_crop(tmp_path, body_files):
    root = trees.write_3dpw_json(tmp_path, turn=(0, 0, 0))
    fake_estimators.SmplxOracle.crop_heights.clear()
    results, _ = evaluate_with_fake(f"3dpw:{root}", tmp_path, "SmplxOracle", way=["paper"])
    joints = (make_rest_joints() - make_rest_joints()[0])[[1, 2, 4, 5, 7, 8, 12, 15, 16, 17, 18, 19, 20, 21]] * (
        1,
        -1,
        -1,
    )
    expected = 1000 * np.linalg.norm(Rotation.from_rotvec((0, 0, 0.1)).apply(joints) - 1.2 * joints, axis=1).mean()
    metrics = results["paper", "none"].metrics
    assert (metrics["mpjpe"].value, metrics["pa_mpjpe"].value) == pytest.approx((expected, 0), abs=0.01)
    assert (metrics["mpjpe"].published, metrics["pa_mpjpe"].published) == (82.67, 56.65)
    assert fake_estimators.SmplxOracle.crop_heights[0] == pytest.approx(79 * 1.2)


def test_3dpw_json_without_smpl_reports_the_download_page(tmp_path, no_body_files):
    with pytest.raises(UserError, match=r"SMPL_MALE\.pkl.*smpl\.is\.tue"):
        evaluate_with_fake(f"3dpw:{trees.write_3dpw_json(tmp_path)}", tmp_path)


def test_ubody_gives_the_papers_eight_metrics_both_ways(tmp_path, body_files):
    entries = [
        (video, frame, {}, trees.make_smplx_fit()) for video in ("Talk_S1_Trim1", "Talk_S2") for frame in (1, 2, 3)
    ]
    results, _ = evaluate_with_fake(
        f"ubody:{trees.write_scene(tmp_path, 'Speech', entries)}", tmp_path, "SmplxOracle", stride=3
    )
    for way in ("paper", "received"):
        metrics = results[way, "noise"].metrics
        for part in ("all", "hands", "face"):
            assert metrics[f"mpvpe_{part}"].growth_pct == pytest.approx(
                100 * (np.sin(0.1) / np.sin(0.05) - 1), abs=0.01
            )
            assert metrics[f"pa_mpvpe_{part}"].value < 0.01
        assert metrics["pa_mpjpe"].value < 0.01 and metrics["pa_mpjpe_hands"].value < 0.01
    assert results["paper", "none"].metrics["mpvpe_all"].published == 57.23
    assert results["received", "none"].metrics["mpvpe_all"].published is None


def test_videos_have_drift_and_no_error(threedpw, tmp_path):
    results, _ = evaluate_with_fake(str(threedpw / "imageFiles/outdoors_one_00"), tmp_path)
    for way in ("paper", "received"):
        assert not any("mpjpe" in metric for metric in results[way, "noise"].metrics)
        assert results[way, "noise"].metrics["drift_mm"].value == pytest.approx(70 / 12)


def test_only_outcomes_with_unchanged_inputs_are_reused(threedpw, tmp_path):
    def measure_reused_fraction(estimator="OracleEstimator", **options):
        calls = []
        evaluate_with_fake(
            f"3dpw:{threedpw}", tmp_path, estimator, lambda *call: calls.append(call), **{"frames": 4} | options
        )
        return calls[0][0] / calls[0][1]

    # The paper's way has no codec, and its clean row no random choice.
    assert [
        measure_reused_fraction(),
        measure_reused_fraction(),
        measure_reused_fraction(bitrate=10**6),
        measure_reused_fraction(seed=1),
        measure_reused_fraction(fresh=True),
    ] == [0, 1, 0.5, 0.25, 0]
    assert [measure_reused_fraction("OracleWithoutChecksums"), measure_reused_fraction("OracleWithoutChecksums")] == [
        0,
        0,
    ]


def test_two_evaluations_cannot_share_an_output_directory(threedpw, tmp_path):
    with open_outcome_store(tmp_path), pytest.raises(UserError, match="Another evaluation"):
        evaluate_with_fake(f"3dpw:{threedpw}", tmp_path)


def test_memory_is_nearly_constant_at_ten_times_the_samples(tmp_path):
    def measure_peak_bytes(frames):
        trees.write_walk(tmp_path / str(frames), "walk", frames)
        tracemalloc.start()
        try:
            evaluate_with_fake(f"3dpw:{tmp_path / str(frames)}", tmp_path / str(frames), lead_in=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(4)  # imports
    baseline_bytes = measure_peak_bytes(8)
    max_growth_bytes = 72 * 6000  # a sample's annotation may stay in memory; its image alone has 57,600 bytes
    # The interpreter's hash tables are resized in rare large steps, so one attempt may fail.
    assert any(measure_peak_bytes(frames) - baseline_bytes < max_growth_bytes for frames in (80, 81))
