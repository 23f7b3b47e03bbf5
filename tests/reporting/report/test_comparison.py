"""Comparisons of runs, and figures that a reader could mistake."""

import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from streamer.defenses.base import Defense
from streamer.errors import UserError
from streamer.estimators.person import PersonChoice
from streamer.metrics.frame_record import Readings
from streamer.pipeline.frames import STREAMS, Delivery, ReceivedFrames
from streamer.pipeline.receiver import ReceiverStage
from streamer.pose import PARTS
from streamer.reporting.metric_labels import format_limit_rows, format_pose_metrics
from streamer.reporting.report.comparison import Bar, compare_runs
from streamer.reporting.report.page import write_report
from streamer.reporting.report.run_data import NamedRun, load_run_data
from streamer.reporting.report.timeline import format_timestamp
from streamer.reporting.report.worst_frames import load_worst_frames
from tests.metrics.samples import (
    compute_verdict,
    make_attacked_records,
    make_face_pose,
    make_score,
    make_stretch,
    summarize_records,
    write_run,
)
from tests.pipeline.factories import create_metadata

STORED_RUNS = Path(__file__).parents[2] / "storage/stored"


def list_effects(*paths):
    return compare_runs([NamedRun(path.name, load_run_data(path)) for path in paths]).defense_effects


def write_checksummed_run(path, drift, source="clip.mp4", checksum="a1", frame_count=30, **settings):
    records = make_attacked_records(frame_count, drift, stretch=make_stretch(source=source, **settings))
    write_run(path, records, source=source, **settings)
    config = yaml.safe_load((path / "config.yaml").read_text())
    config["provenance"]["input_checksums"] = {"source": checksum}
    (path / "config.yaml").write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"source": "/videos/clip.mp4"}, "second against plain: The defence guard helped"),
        ({"checksum": "b2"}, "second is not compared with plain: their source has the same name, but another content."),
        ({"source": "other.mp4", "checksum": "b2"}, "they differ in source (clip.mp4 and other.mp4)."),
        ({"psnr": 40}, "they differ in psnr (47.15 and 40)."),
        ({"defense": "none"}, "neither has a defence."),
        ({"frame_count": 3}, "second has no verdict."),
    ],
)
def test_runs_are_compared_by_content_or_the_reason_is_given(tmp_path, options, expected_text):
    plain = write_checksummed_run(tmp_path / "plain", 40)
    second = write_checksummed_run(tmp_path / "second", 16, **{"defense": "guard"} | options)
    (effect,) = list_effects(plain, second)
    assert expected_text in effect


def test_each_defended_run_finds_its_own_baseline(tmp_path):
    paths = [
        write_checksummed_run(tmp_path / f"{defense}{psnr}", drift, defense=defense, psnr=psnr)
        for defense, drift in (("guard", 16), ("none", 40))
        for psnr in (40, 50)
    ]
    assert [effect.split(":")[0] for effect in list_effects(*paths)] == [
        "guard40 against none40",
        "guard50 against none50",
    ]


class StripeEstimator:
    """Reads the lip gap, in millimeters, from the contrast of the image's stripes."""

    person = PersonChoice()

    def tracker(self):
        return lambda rgb, time_s: make_face_pose(float(rgb.std()) / 10)


class HeavyBlur(Defense):
    def filter(self, rgb):
        return cv2.GaussianBlur(rgb, (0, 0), 5.0)


class Quantize(Defense):
    def filter(self, rgb):
        return rgb & 0b11111100


def run_stripe_estimator(path, defense, name, attack_level):
    """Score stripes of 128 levels, which read as a lip gap of 6.4 mm, against stripes of `attack_level`."""
    stretch = make_stretch(parts=("face",), defense=name, adaptive=True)
    stage = ReceiverStage.from_estimator(StripeEstimator(), defense, stretch, alarm=None)
    stripes = np.zeros((16, 16, 3), np.uint8)
    stripes[::2] = 1
    images = dict.fromkeys(STREAMS, 128 * stripes) | {"perturbed": attack_level * stripes}
    records = []
    for frame in range(12):
        metadata = create_metadata(frame, stretch=stretch)
        record, _ = stage.process_frame(ReceivedFrames(images, Delivery(metadata, *[metadata.ready_at] * 2), ()))
        records.append(record.model_copy(update={"psnr_db": 47.2, "queries": 3, "link_psnr_db": None}))
    return write_run(path, records, defense=name, max_drift=40).path


def test_defense_that_destroys_the_clean_signal_fails_and_is_given_no_credit(tmp_path):
    plain = run_stripe_estimator(tmp_path / "plain", Defense(), "none", 250)
    blurred = run_stripe_estimator(tmp_path / "blurred", HeavyBlur(), "HeavyBlur", 250)
    verdict = load_run_data(blurred).verdict
    assert verdict.passed is False and verdict.level != "steady"
    (effect,) = list_effects(plain, blurred)
    for text in (verdict.reason, effect):
        assert "destroys the clean signal: with no attack, it moves the lip gap by 6.3 mm from 6.4 mm" in text
    assert "helped" not in effect and not load_run_data(plain).summary.defense_cost


def test_comparison_gives_the_cost_of_a_harmless_defense(tmp_path):
    plain = run_stripe_estimator(tmp_path / "plain", Defense(), "none", 131)
    quantized = run_stripe_estimator(tmp_path / "quantized", Quantize(), "Quantize", 131)
    (effect,) = list_effects(plain, quantized)
    assert "helped" in effect and "Its mean error on clean video: face 0.0 mm, lip gap 0.0 mm" in effect
    assert load_run_data(quantized).verdict.passed


def test_bars_omit_untested_parts_and_show_the_goals_measure(tmp_path):
    def load_run(name, **fields):
        stretch = make_stretch(parts=PARTS, **fields)
        records = make_attacked_records(30, 9, face=make_score(3, 1), measure=Readings(6, 7, 18), stretch=stretch)
        return NamedRun(name, load_run_data(write_run(tmp_path / name, records).path))

    comparison = compare_runs([load_run("mouth", aimed=("face",), measure="mouth"), load_run("body", aimed=("body",))])
    assert comparison.bars == {
        "Body drift, mm": [Bar("mouth", "not tested"), Bar("body", None, 9, 8)],
        "Face drift, mm": [Bar("mouth", None, 3, 1), Bar("body", "not tested")],
        "Change of the lip gap, mm": [Bar("mouth", None, 12, 1)],
    }
    assert dict(comparison.rows)["Body drift"] == ["9.0 mm (not tested)", "9.0 mm"]


def test_limits_table_marks_exceeded_and_untested_metrics():
    stretch = make_stretch(parts=PARTS, aimed=("body",))
    verdict = compute_verdict(make_attacked_records(30, 50, face=make_score(1, 1), stretch=stretch), 40)
    assert list(format_limit_rows(verdict))[:3] == [
        ("body, mm", "exceeded", ["50.0", "8.0", "50.0", "40.0"]),
        ("body lost", None, ["0%", "0%", "", "7%"]),
        ("face, mm", "not tested", ["1.0", "1.0", "1.0", "4.0"]),
    ]


def test_peak_comes_before_lost_hands_and_times_are_distinct(tmp_path):
    stretch = make_stretch(parts=PARTS)
    records = make_attacked_records(25, 97, hands=make_score(5, found=2, lost=1), stretch=stretch)
    records[13:14] = make_attacked_records(1, 130, start=13, hands=make_score(5), stretch=stretch)
    frames = load_worst_frames(load_run_data(write_run(tmp_path, records).path))
    assert frames[0].description == "Body drift of 130.0 mm" and "A hand lost" in [item.description for item in frames]
    times = re.findall(r">([\d:.]+), frame", write_report([tmp_path])[0].read_text(encoding="utf-8"))
    assert times[0] == "00:00.43" and len(set(times)) == len(frames)
    assert format_timestamp(3599.9999, 2) == "1:00:00.00"


def test_true_zero_and_small_floor_are_shown():
    records = make_attacked_records(30, 0.4, 0.046, stretch=make_stretch(unit="px"))
    texts = format_pose_metrics(summarize_records(records))
    assert (texts["Body lost"], texts["Body lost under noise"], texts["Body floor"]) == ("0%", "0%", "0.046 px")
    assert "8.7 times the 0.046 px" in compute_verdict(records).detail


def test_panels_of_a_changed_run_name_their_scope(tmp_path):
    records = make_attacked_records(30, 90) + make_attacked_records(70, 9, start=30, stretch=make_stretch(1, psnr=50))
    page = write_report([write_run(tmp_path, records).path])[0].read_text(encoding="utf-8")
    stream_panel = page.split("<h3>Stream <small>worst stretch</small></h3>")[1].split("</dl>")[0]
    assert "<dt>Queries</dt><dd>90</dd>" in stream_panel and "<h3>Latency, ms <small>whole run" in page


def test_run_of_an_earlier_version_keeps_its_stored_verdict(tmp_path):
    path = shutil.copytree(STORED_RUNS / "format-2", tmp_path / "run")
    run = load_run_data(path)
    stored_verdict = run.stored.stored_summary["verdict"]
    assert (run.verdict.reason, run.verdict.passed) == (stored_verdict["reason"], stored_verdict["passed"])
    assert "rules of an earlier version" in run.verdict.notes[-1]
    assert not load_run_data(write_run(tmp_path / "new", make_attacked_records(30, 9)).path).notes


def test_report_replaces_only_its_own_page(tmp_path):
    path = write_run(tmp_path / "run\x1b[2J", []).path
    page_path, lines = write_report([path])
    assert write_report([path])[0] == page_path and "\x1b" not in page_path.read_text(encoding="utf-8") + lines[0]
    own_file = tmp_path / "own.html"
    own_file.write_text("mine")
    page_path.unlink()
    page_path.symlink_to(own_file)
    for output_path in (own_file, None):
        with pytest.raises(UserError, match="--overwrite"):
            write_report([path], output_path)
    write_report([path], overwrite=True)
    assert own_file.read_text() == "mine" and not page_path.is_symlink()
