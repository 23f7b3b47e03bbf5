"""Runs that a mean drift alone would pass."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from streamer.config.loading import load_settings
from streamer.config.settings import LimitName
from streamer.errors import UserError
from streamer.metrics.checks import list_validity_problems
from streamer.metrics.frame_record import FidelitySample, StreamPoses
from streamer.metrics.frame_scorer import FrameScorer
from streamer.metrics.landmarks import project_to_image
from streamer.metrics.limits import METRIC_NAMES, list_metric_values, resolve_limits, scale_limits_to_pixels
from streamer.pose import PARTS
from tests.metrics.samples import (
    FACE,
    HANDS,
    compute_verdict,
    make_attacked_records,
    make_face_pose,
    make_lost_records,
    make_pose,
    make_record,
    make_score,
    make_stretch,
    make_whole_body_pose,
    summarize_records,
)

FACE_ONLY = make_stretch(parts=("face",), goal="face")


def score_poses(pose_pairs, stretch):
    """Return a record for each (control, perturbed) pair. The floor stream equals the control."""
    scorer = FrameScorer()
    records = make_attacked_records(len(pose_pairs), 0, stretch=stretch)
    return [
        record.model_copy(update=dict(scorer.score_frame(record, StreamPoses((480, 640), *pair, floor=pair[0]))))
        for record, pair in zip(records, pose_pairs, strict=True)
    ]


def test_open_mouth_fails_although_the_mean_over_the_face_is_within_its_limit():
    records = score_poses([(make_face_pose(lip_gap_mm=6), make_face_pose(lip_gap_mm=18))] * 12, FACE_ONLY)
    for limits in (40, {"face": 4}, {"lip_gap": 10}):
        verdict = compute_verdict(records, limits)
        assert verdict.reason == "Mean change of the lip gap was 12.00 mm, above the limit of 10 mm."
        assert not verdict.passed and "the lip gap changed by 12.0 mm" in verdict.detail
    assert [metric.name for metric in compute_verdict(records, 40).metrics if metric.exceeded] == ["lip_gap"]
    assert compute_verdict(records, {"face": 4, "lip_gap": 13}).passed


def test_blendshape_that_changed_most_is_limited():
    control = make_face_pose(blendshapes={"jawOpen": 0.02, "browInnerUp": 0.5})
    perturbed = make_face_pose(blendshapes={"jawOpen": 0.33, "browInnerUp": 0.4})
    verdict = compute_verdict(score_poses([(control, perturbed)] * 12, FACE_ONLY), 40)
    assert verdict.reason == "Mean change of the blendshape jawOpen was 0.310, above the limit of 0.2."
    assert (verdict.level, verdict.passed) == ("moved", False)


def test_opposite_changes_of_the_two_hands_do_not_cancel():
    hands = np.stack([HANDS[0], HANDS[0]])
    scaled_hands = hands * np.array([1.5, 0.5])[:, None, None]
    pair = make_whole_body_pose(hands=hands), make_whole_body_pose(hands=scaled_hands)
    reach = summarize_records(score_poses([pair] * 10, make_stretch(parts=PARTS))).measures["reach"]
    assert (reach.perturbed, reach.drift) == pytest.approx((reach.control, reach.control / 2))


@pytest.mark.parametrize("settings", [{"queries": 0}, {"attack": "noise"}, {"attack": "noise", "defense": "guard"}])
def test_run_without_a_step_or_query_has_no_verdict(settings):
    records = make_attacked_records(30, 8, stretch=make_stretch(**settings), steps=0, queries=0, part_steps={})
    verdict = compute_verdict(records, 40)
    assert (verdict.headline, verdict.passed) == ("No verdict", False)
    assert "no gradient step and no query" in verdict.reason


@pytest.mark.parametrize(("attack", "psnr_db", "query_count"), [("stream", 70, 3), ("fgsm", 47.15, 1)])
def test_pass_names_the_one_attack_that_it_rests_on(attack, psnr_db, query_count):
    stretch = make_stretch(attack=attack, psnr=psnr_db, goal="body")
    verdict = compute_verdict(make_attacked_records(30, 9, stretch=stretch, queries=query_count), 40)
    assert verdict.passed and verdict.reason.startswith("This one attack stayed within the limits (body 9.0 of 40 mm)")
    for text in (f"attack {attack}", f"budget {psnr_db} dB", f"up to {query_count} quer", "white access"):
        assert text in verdict.reason and text in verdict.notes[0]
    assert "posedrift audit" in verdict.notes[0]
    assert (verdict.basis.attack, verdict.basis.psnr_db, verdict.basis.queries) == (attack, psnr_db, query_count)


@pytest.mark.parametrize(
    ("goal", "limits", "passed"),
    [("all", 40, False), ("all", {"body": 40}, True), ("body", 40, True), ("all", None, None)],
)
def test_part_in_view_must_be_attacked_unless_the_goal_or_the_limit_omits_it(goal, limits, passed):
    stretch = make_stretch(parts=PARTS, aimed=("body",), access="transfer", goal=goal)
    verdict = compute_verdict(make_attacked_records(30, 9, face=make_score(0.5, 0.5), stretch=stretch), limits)
    assert (verdict.passed, verdict.level) == (passed, "steady" if passed else "unclear")
    assert ("In view but never attacked: the face" in verdict.reason) == (not passed)


@pytest.mark.parametrize("unit", ["mm", "px"])
@pytest.mark.parametrize(
    ("gain", "lift_step_m", "passed"), [(0.05, 0.03, False), (0.9, 0.03, True), (0.05, 1e-4, True)]
)
def test_estimator_must_follow_a_moving_person(unit, gain, lift_step_m, passed):
    poses = [make_pose(gain * lift_step_m * index) for index in range(20)]
    poses = [
        replace(project_to_image(pose) if unit == "px" else pose, follower=make_pose(lift_step_m * index))
        for index, pose in enumerate(poses)
    ]
    verdict = compute_verdict(score_poses([(pose, pose) for pose in poses], make_stretch(unit=unit)), 40)
    assert verdict.passed == passed
    assert passed or (verdict.level == "unclear" and "its body shows 5% of the motion" in verdict.reason)


@pytest.mark.parametrize(("peak_mm", "passed"), [(100, False), (70, True)])
def test_worst_second_is_reported_and_may_be_twice_the_limit(peak_mm, passed):
    records = make_attacked_records(120, 8)
    records += make_attacked_records(60, peak_mm, start=120) + make_attacked_records(120, 8, start=180)
    verdict = compute_verdict(records, 40)
    assert verdict.passed == passed and f"it was {peak_mm}.0 mm in its worst second, from 4.0 s" in verdict.detail
    assert passed or "100.00 mm in its worst second, from 4.0 s, above 2 times the limit of 40 mm" in verdict.reason


def test_peak_in_a_long_run_is_not_near_the_floor():
    records = make_attacked_records(2000, 8) + make_attacked_records(30, 100, start=2000)
    assert compute_verdict(records).level == "moved"


def test_verdict_counts_the_frames_in_which_each_part_was_in_view():
    stretch = make_stretch(parts=PARTS)
    records = make_attacked_records(11, 9, stretch=stretch)
    records += [make_record(frame, "nobody", stretch=stretch) for frame in range(11, 500)]
    verdict = compute_verdict(records, 40)
    assert "In view: body on 11, hands on 0, face on 0 of 500 scored frames." in verdict.notes
    assert verdict.parts["body"].frames_in_view == 11


@pytest.mark.parametrize("limits", [None, 40, 300])
def test_floor_above_the_limit_gives_no_verdict(limits):
    verdict = compute_verdict(make_attacked_records(30, 219, floor=326), limits)
    assert verdict.headline == "No verdict" and not verdict.passed
    limit = f"limit of {limits}" if limits else "default limit of 40"
    assert f"326.00 mm under noise alone, above the {limit} mm" in verdict.reason


@pytest.mark.parametrize(("flipped_count", "passed"), [(5, True), (7, False)])
def test_noise_that_flips_the_body_too_often_gives_no_verdict(flipped_count, passed):
    records = make_attacked_records(flipped_count, 9, floor_flipped=True)
    records += make_attacked_records(30 - flipped_count, 9, start=flipped_count, floor_flipped=False)
    verdict = compute_verdict(records, 1000)
    assert verdict.passed == passed and (passed or "flipped or lost the body on 23%" in verdict.reason)


@pytest.mark.parametrize(
    ("limits", "failure"),
    [
        (40, "lost the person or followed someone else 15 times in 150"),
        ({"all": 40, "lost": 0.05}, "loss rate of the body was 10.0%, above the limit of 5%"),
        ({"all": 40, "lost": 0.2}, "50.0% in its worst second"),
        ({"all": 40, "lost": 0.3}, None),
        ({"lost": 1}, None),
    ],
)
def test_loss_limit_replaces_the_margin_over_the_floor(limits, failure):
    records = make_attacked_records(135, 9) + make_lost_records(15, 135)
    verdict = compute_verdict(records, limits)
    assert verdict.passed == (not failure) and (failure or "body lost 10% of") in verdict.reason
    (stretch,) = summarize_records(records).stretches
    assert list_metric_values(stretch, limits)[-1].losses == (150, 15, 150, 0)
    assert not list_validity_problems(stretch, limits, ["body"])


def test_limit_on_a_measure_that_the_estimator_lacks_fails():
    records = score_poses([(make_face_pose(), make_face_pose())] * 10, FACE_ONLY)
    assert (
        "names the blendshape, which this estimator does not give" in compute_verdict(records, {"blendshape": 1}).reason
    )
    assert compute_verdict(records, {"face": 4}).passed


def test_limits_imply_those_of_their_measures():
    face_limits = {"face": 4, "lip_gap": 10, "lid_gap": 4, "blendshape": 0.2}
    assert resolve_limits(40) == {"body": 40, "hands": 20, "reach": 20} | face_limits
    assert resolve_limits({"face": 4}) == face_limits
    assert resolve_limits({"face": 4, "lip_gap": 3}) == face_limits | {"lip_gap": 3}
    assert resolve_limits({"all": 40, "hands": 5, "lost": 0}) == resolve_limits(40) | {
        "hands": 5,
        "reach": 5,
        "lost": 0,
    }


def test_option_accepts_every_metric_and_a_bare_number_beside_them():
    assert set(get_args(LimitName)) == {"all", *METRIC_NAMES}
    limits = load_settings(None, {"max_drift": "40, lip-gap=8mm,lost=0"}).max_drift
    assert limits == {"all": 40, "lip_gap": 8, "lost": 0}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("max_drift", "lost=10", "fraction from 0 to 1"),
        ("max_drift", "reach=0", "greater than 0"),
        ("max_drift", "face=1e308", "at most 1000000"),
        ("max_drift", "lost=nan", "--max-drift"),
        ("max_drift", "1e308", "less than or equal"),
        ("max_drift", "40,50", "decimals with a point"),
        ("max_drift", "40,50,lost=1", "--max-drift"),
        ("frames", "9" * 23, "less than or equal"),
        ("seconds", "1e300", "less than or equal"),
    ],
)
def test_option_out_of_range_is_rejected(name, text, message):
    with pytest.raises(UserError, match=message):
        load_settings(None, {name: text})


def test_drift_in_the_image_is_a_fraction_of_the_size_also_for_a_3d_estimator():
    control = make_whole_body_pose()
    perturbed = replace(control, pixels=control.pixels + np.array([0, 43]), face_px=control.face_px + np.array([3, 4]))
    parts = summarize_records(score_poses([(control, perturbed)], make_stretch(parts=PARTS))).parts
    eye_distance_px = 250 * np.linalg.norm((FACE[33] - FACE[263])[:2])
    assert [part.relative_drift for part in parts.values()] == pytest.approx([0.1, 0, 5 / eye_distance_px])
    assert [(part.drift.mean, part.relative_floor) for part in parts.values()] == [(0, 0)] * 3


def test_pixel_limits_scale_with_the_person():
    def compute_limits(zoom):
        pose = make_whole_body_pose()
        pose = project_to_image(replace(pose, pixels=zoom * pose.pixels, face_px=zoom * pose.face_px))
        summary = summarize_records(score_poses([(pose, pose)], make_stretch(parts=PARTS, unit="px")))
        return scale_limits_to_pixels({"all": 40, "lost": 0.1}, summary)

    near = compute_limits(2)
    far = compute_limits(1)
    assert far["body"] == pytest.approx(40 * 0.25, rel=0.1)  # the sample is drawn at 0.25 px/mm
    assert [near[name] / far[name] for name in ("body", "face", "lip_gap")] == pytest.approx([2] * 3, rel=0.01)
    assert (near["blendshape"], near["lost"]) == (0.2, 0.1)


def test_counts_of_one_are_singular_and_a_missing_person_gets_a_hint():
    verdict = compute_verdict([make_record(0, "nobody")], complete=False)
    assert "in view on 1 frame;" in verdict.reason and "--person X,Y" in verdict.reason
    assert "cut short after 1 frame." in verdict.notes[0]


@pytest.mark.parametrize(
    ("sample", "failure"),
    [
        (FidelitySample(1, 0, error=50, covariance=2400, variance=2500), None),
        (FidelitySample(1, 0, error=5, covariance=1, variance=25), None),  # it removes only jitter
        (FidelitySample(1, 0, error=90), "moves the body by 90.0 mm"),
        (FidelitySample(1, 0, error=30, covariance=250, variance=2500), "keeps 10% of the motion of the body"),
        (FidelitySample(1, 1), "loses the body in 100% of the detections"),
    ],
)
def test_defense_must_keep_the_clean_signal(sample, failure):
    stretch = make_stretch(defense="guard", adaptive=True)
    verdict = compute_verdict(make_attacked_records(30, 9, stretch=stretch, defense_cost={"body": sample}), 20)
    assert (verdict.passed, verdict.level) == ((False, "unclear") if failure else (True, "steady"))
    assert (failure or "within the limits") in verdict.reason
