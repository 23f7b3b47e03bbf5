import json
from dataclasses import FrozenInstanceError

import pytest

from streamer.metrics.frame_record import Readings
from streamer.metrics.summary import Summarizer
from tests.metrics.samples import compute_summary_json, make_attacked_records, make_record, make_score, make_stretch


def test_empty_run_has_nulls_and_no_nan():
    summary = json.loads(json.dumps(compute_summary_json([]), allow_nan=False))
    assert (summary["frames"], summary["stretches"]) == ({"read": 0, "received": 0, "scored": 0, "dropped": 0}, [])
    assert summary["drift_mm"]["mean"] is summary["floor_mm"] is summary["fps"]["relay"] is None
    assert summary["latency_ms"]["total"] == {"p50": None, "p95": None, "p99": None}


def test_drift_covers_one_stretch_and_counts_cover_the_run():
    first = make_attacked_records(20, 12, alarm=False, error_control_mm=1, error_perturbed_mm=1, window_psnr_db=37)
    fields = {"alarm": True, "error_control_mm": 50, "error_perturbed_mm": 75, "window_psnr_db": 39}
    second = make_attacked_records(
        10, 40, 5, 20, hands=make_score(9, 2), stretch=make_stretch(1, bitrate=800_000), **fields
    )
    summary = compute_summary_json(first + second)
    stretches = [(item["change"], item["frames"]["read"], item["drift_mm"]["mean"]) for item in summary["stretches"]]
    assert stretches == [(None, 20, 12), ("bitrate: 0.8M", 10, 40)]
    assert (summary["floor_mm"], summary["drift_mm"]["mean"], summary["drift_mm"]["p95"]) == (5, 40, 40)
    assert (summary["hands_floor_mm"], summary["hands_drift_mm"]["mean"], summary["face_floor_mm"]) == (2, 9, None)
    assert (summary["error_mm"], summary["error_growth"]) == ({"control": 50, "perturbed": 75}, 0.5)
    assert (summary["alarm_share"], summary["verdict"]["stretch"], summary["events"]) == (1, 1, 1)
    assert (summary["frames"]["read"], summary["steps"], summary["window_psnr_db"]) == (30, 90, {"min": 37})


def test_counts_and_rates():
    statuses = ["ok", "nobody", "skipped", "dropped", "lost_perturbed", "skipped"]
    summary = compute_summary_json(
        [make_record(i, status, wall_s=i / 15, queries=i) for i, status in enumerate(statuses)]
    )
    assert summary["frames"] == {"read": 6, "received": 5, "scored": 3, "dropped": 1}
    assert summary["fps"] == pytest.approx({"source": 30, "relay": 12.5, "scored": 7.5})
    assert summary["queries"] == {"per_frame_max": 5, "total": 15, "clean": 0}


def test_mean_psnr_is_that_of_the_mean_squared_error():
    summary = compute_summary_json([make_record(0, psnr_db=40), make_record(1, psnr_db=60), make_record(2)])
    assert summary["psnr_db"] == pytest.approx({"mean": 42.967, "min": 40}, abs=1e-3)


def test_blendshape_floor_is_comparable_with_fewer_frames():
    readings = [Readings(0.1, 0.12, 0.6), Readings(0.5, None, 0.4), Readings(0.9, 0.9, None)]
    blendshape = compute_summary_json([make_record(0, blendshapes={"jawOpen": item}) for item in readings])[
        "blendshapes"
    ]["jawOpen"]
    expected = {"control": 0.3, "floor": 0.32, "perturbed": 0.5, "drift": 0.3, "floor_drift": 0.02, "frames": 2}
    assert {key: blendshape[key] for key in expected} == pytest.approx(expected)


def test_summary_reports_the_access_actually_used():
    assert compute_summary_json([], access="white", provenance={"access": "query"})["access"] == "query"
    assert (
        compute_summary_json(
            make_attacked_records(1, 1, stretch=make_stretch(requested_access="white", access="query"))
        )["access"]
        == "query"
    )


def test_metrics_are_immutable_snapshots():
    summarizer = Summarizer()
    first, second = make_attacked_records(2, 10)
    summarizer.add(first)
    (snapshot,) = summarizer.compute_summary().stretches
    summarizer.add(second)
    assert (snapshot.frames.read, snapshot.status["ok"], snapshot.parts["body"].drift.frames) == (1, 1, 1)
    with pytest.raises(FrozenInstanceError):
        snapshot.parts["body"].drift.mean = 0
