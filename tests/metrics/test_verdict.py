import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.metrics.frame_record import PartScore, Readings
from streamer.metrics.verdict import Verdict
from streamer.pose import PARTS
from tests.metrics.samples import (
    compute_summary_json,
    compute_verdict,
    make_attacked_records,
    make_lost_records,
    make_record,
    make_score,
    make_stretch,
    summarize_records,
)

ALL_PARTS = make_stretch(parts=PARTS)
BODY_ONLY = make_stretch(parts=PARTS, aimed=("body",))
LIVE = make_stretch(live=True)
STATIC_BODY = {"body": make_score(0, 0, travel=0.01)}


def list_stretch_verdicts(records, **config):
    return [item.verdict for item in summarize_records(records, **config).stretches]


@pytest.mark.parametrize(
    ("records", "level", "failure"),
    [
        (make_attacked_records(30, 9), "steady", None),
        (make_attacked_records(30, 15), "moved", None),
        (make_attacked_records(30, 50), "moved", "above the limit of 20 mm"),
        (make_attacked_records(30, 3, floor=0), "moved", None),
        (make_attacked_records(30, 0, floor=0), "steady", None),
        (make_attacked_records(9, 1), "unclear", "Too few frames"),
        ([make_record(i, "nobody") for i in range(30)], "unclear", "nobody was clearly in view on 30"),
        ([make_record(i, "dropped") for i in range(30)], "unclear", "No frame got through"),
        ([], "unclear", "check that the camera is connected"),
        (make_attacked_records(30, 1, failed_steps=3), "unclear", "steps of the attack failed"),
        (make_attacked_records(30, 9, failed_steps=1), "steady", None),
        (make_attacked_records(30, 0, psnr_db=None), "unclear", "changed no frame"),
        (make_attacked_records(30, 0, stretch=make_stretch(attack="none")), "untested", "There was no attack"),
        # Losses of the person, relative to the floor stream's.
        (make_attacked_records(30, 9) + make_lost_records(1, 30), "steady", None),
        (
            make_attacked_records(30, 9) + make_lost_records(6, 30),
            "lost",
            "lost the person or followed someone else 6 times in 36",
        ),
        (make_attacked_records(30, 9) + make_lost_records(6, 30, floor_lost=1), "steady", None),
        (make_lost_records(30, status="swapped"), "lost", "30 times in 30"),
        # Too few steps, a frozen estimator, and a degraded link.
        (make_attacked_records(30, 9, stretch=LIVE), "steady", None),
        (
            make_attacked_records(14, 9, stretch=LIVE) + make_attacked_records(16, 9, stretch=LIVE, part_steps={}),
            "unclear",
            "steps a frame: body 0.46;",
        ),
        (make_attacked_records(30, 15, stretch=LIVE, part_steps={}), "moved", "starved"),
        (make_attacked_records(30, 9, part_steps={}), "unclear", "never attacked: the body"),
        (
            make_attacked_records(30, 9, stretch=make_stretch(live=True, guided=False), steps=0, part_steps={}),
            "steady",
            None,
        ),
        (
            make_attacked_records(30, 8, stretch=make_stretch(live=True, attack="noise"), steps=0, queries=0),
            "unclear",
            "no gradient step and no query",
        ),
        (make_attacked_records(30, 0, parts=STATIC_BODY, motion=0.1), "unclear", "frozen"),
        (make_attacked_records(30, 0, parts=STATIC_BODY, motion=0), "steady", None),
        (make_attacked_records(30, 9, link_psnr_db=30), "unclear", "The link wrecked the control stream"),
        (make_attacked_records(30, 90, link_psnr_db=30), "unclear", "raise --bitrate"),
        # White access that fell back to query.
        (
            make_attacked_records(30, 9, stretch=make_stretch(requested_access="white", access="query")),
            "unclear",
            "no white access",
        ),
        (
            make_attacked_records(30, 15, stretch=make_stretch(requested_access="white", access="query")),
            "moved",
            "--access query",
        ),
        (make_attacked_records(30, 9, stretch=make_stretch(access="query")), "steady", None),
    ],
)
def test_level_and_gate(records, level, failure):
    gated = compute_verdict(records, 20)
    baseline = compute_verdict(records)
    assert (gated.level, baseline.level, gated.passed, baseline.passed) == (level, level, not failure, None)
    assert (failure or "within the limit") in gated.reason and gated.reason in str(gated)


def test_each_stretch_has_its_own_verdict_in_either_order():
    unattacked = ({"drift": 0, "psnr_db": None}, {"attack": "none"})
    attack = ({"drift": 17.6}, {})
    for order, levels in [((unattacked, attack), ["untested", "moved"]), ((attack, unattacked), ["moved", "untested"])]:
        records = [
            record
            for index, (fields, settings) in enumerate(order)
            for record in make_attacked_records(
                900 if settings else 30, start=900 * index, stretch=make_stretch(index, **settings), **fields
            )
        ]
        assert [item.level for item in list_stretch_verdicts(records)] == levels
        summary = compute_summary_json(records)
        assert "2.2 times" in summary["verdict"]["detail"] and summary["drift_mm"]["mean"] == pytest.approx(17.6)


def test_run_passes_only_if_every_stretch_passes():
    def compute_run_verdict(second):
        return compute_verdict(
            make_attacked_records(300, 9)
            + make_attacked_records(12, second, start=300, stretch=make_stretch(1, psnr=40.0)),
            20,
        )

    assert (compute_run_verdict(10).passed, compute_run_verdict(10).reason) == (True, "All 2 stretches passed.")
    assert not compute_run_verdict(30).passed and compute_run_verdict(30).reason.startswith(
        "In stretch 2 of 2 (psnr: 40): Mean drift of the body"
    )


def test_noise_at_a_new_budget_is_compared_with_its_own_floor():
    default_budget = make_stretch(attack="noise")
    large_budget = make_stretch(1, attack="noise", psnr=25)
    records = make_attacked_records(30, 6, 6, stretch=default_budget) + make_attacked_records(
        30, 40, 40, 30, stretch=large_budget
    )
    assert [entry["floor_mm"] for entry in compute_summary_json(records)["stretches"]] == [6, 40]
    assert compute_verdict(records).level == "steady" and "Noise is no attack" in str(compute_verdict(records))


@pytest.mark.parametrize(
    ("drift", "floor", "settings", "expected_text"),
    [
        (29, 8, {}, "best helped, against an attack that did not know it: it removed 50% of the body's drift above"),
        (
            29,
            8,
            {"adaptive": True},
            "best helped: it removed 50% of the body's drift above the floor (50.0 to 29.0 mm)",
        ),
        (71, 8, {}, "did not help: it raised the body's drift (50.0 to 71.0 mm)"),
        (50, 50, {}, "did not help: it removed 0%"),
        (29, 8, {"psnr": 50}, None),
    ],
)
def test_defense_effect_is_described(drift, floor, settings, expected_text):
    baseline = make_attacked_records(30, 50)
    defended = make_attacked_records(30, drift, floor, stretch=make_stretch(1, defense="best", **settings))
    for records in (baseline + defended, defended + baseline):
        text = list_stretch_verdicts(records)[1].defense
        assert expected_text in text if expected_text else text is None


@pytest.mark.parametrize(("adaptive", "level"), [(False, "unclear"), (True, "steady")])
def test_defense_passes_only_against_an_adaptive_attack(adaptive, level):
    actual = compute_verdict(make_attacked_records(30, 9, stretch=make_stretch(defense="guard", adaptive=adaptive)), 40)
    assert (actual.level, actual.passed, "--adaptive" in actual.reason) == (level, adaptive, not adaptive)


def test_defense_gets_no_credit_for_a_starved_attack_or_a_lost_person():
    defended = make_stretch(1, defense="best", adaptive=True, live=True)
    starved = make_attacked_records(30, 50) + make_attacked_records(30, 9, stretch=defended, part_steps={})
    assert "against an attack that was starved" in list_stretch_verdicts(starved)[1].defense
    with_losses = (
        make_attacked_records(30, 50)
        + make_attacked_records(15, 9, stretch=defended)
        + make_lost_records(15, stretch=defended)
    )
    assert "did not help" in list_stretch_verdicts(with_losses)[1].defense


@pytest.mark.parametrize("attack_stretch", [ALL_PARTS, BODY_ONLY])
def test_steady_body_does_not_mask_hand_drift(attack_stretch):
    actual = compute_verdict(make_attacked_records(30, 4, 4, hands=make_score(136, 9), stretch=attack_stretch), 40)
    assert (actual.level, actual.passed, actual.parts["body"].level) == ("moved", False, "steady")
    assert actual.reason == "Mean drift of the hands was 136.00 mm, above the limit of 20 mm."
    assert actual.parts["hands"].label == ("moved" if attack_stretch is ALL_PARTS else "not tested")


@pytest.mark.parametrize(
    ("limits", "failure"),
    [
        (40, None),
        ({"body": 40}, None),
        ({"body": 8.5}, "limit of 8.5 mm"),
        ({"body": 40, "hands": 20}, "names the hands"),
        ({"face": 2}, "names the face"),
    ],
)
def test_untested_part_fails_only_if_the_limit_names_it(limits, failure):
    actual = compute_verdict(make_attacked_records(30, 9, hands=make_score(5, 5), stretch=BODY_ONLY), limits)
    assert actual.headline == "Drift stayed near the floor for the body"
    assert [part.label for part in actual.parts.values()] == ["near the floor", "not tested", "not tested"]
    assert actual.passed == (not failure) and (failure or "not tested: hands and face") in actual.reason


def test_undetected_target_part_is_untested():
    actual = compute_verdict(make_attacked_records(30, 9, stretch=make_stretch(parts=PARTS, aimed=("face",))), 40)
    assert (actual.level, actual.passed) == ("untested", False) and "aimed at the face" in actual.reason
    assert "does not give" in compute_verdict(make_attacked_records(30, 9), {"face": 2}).reason


def test_bare_limit_is_scaled_per_part():
    actual = compute_verdict(
        make_attacked_records(30, 9, hands=make_score(5, 5), face=make_score(4.1, 4), stretch=ALL_PARTS), 40
    )
    assert [part.limit for part in actual.parts.values()] == [40, 20, 4]
    assert "face was 4.10 mm" in actual.reason


@pytest.mark.parametrize(("floor_lost", "level"), [(0, "lost"), (1, "unclear")])
def test_hand_losses_are_compared_with_the_floor(floor_lost, level):
    records = make_attacked_records(
        30, 9, hands=make_score(5, 5, found=2, lost=1, floor_lost=floor_lost), stretch=ALL_PARTS
    )
    actual = compute_verdict(records, 40)
    assert (actual.level, actual.passed, compute_summary_json(records)["hands_lost_share"]) == (
        level,
        False,
        0.5,
    )
    assert ("lost a hand or put it on the other side 30 times in 60" in actual.detail) == (level == "lost")


def test_incomplete_run_fails():
    actual = compute_verdict(make_attacked_records(14, 9), 40, complete=False)
    assert (actual.passed, actual.reason) == (False, "The run is incomplete: it was cut short after 14 frames.")
    assert compute_verdict(make_attacked_records(14, 9), complete=False).passed is None
    assert compute_verdict(make_attacked_records(14, 9), 40, complete=None).passed


def test_step_rate_counts_only_frames_that_show_the_part():
    live = make_stretch(parts=PARTS, live=True)
    records = make_attacked_records(12, 9, hands=make_score(5, 5), stretch=live) + make_attacked_records(
        90, 9, stretch=live, part_steps={"body": 1}
    )
    assert compute_verdict(records, 40).passed


def test_flips_are_reported_with_the_unflipped_drift():
    records = make_attacked_records(15, 600, flipped=True, unflipped_drift=206) + make_attacked_records(
        15, 52, flipped=False, unflipped_drift=52
    )
    assert (
        "326.0 mm" in compute_verdict(records).detail
        and "flipped on 50% of frames, and 129.0 mm remain" in compute_verdict(records).detail
    )


def test_surrogates_of_the_same_family_are_reported():
    def format_verdict(shared):
        used = make_stretch(access="transfer", surrogates=("mediapipe",), surrogates_share_family=shared)
        return str(compute_verdict(make_attacked_records(30, 50, stretch=used)))

    assert "Access: transfer, with the gradients of mediapipe." in format_verdict(
        False
    ) and "family" not in format_verdict(False)
    assert "family of the estimator or of its tracker" in format_verdict(True)


def test_targeted_measure_counts_despite_a_low_mean_drift():
    attack_stretch = make_stretch(parts=("face",), measure="eyes")
    actual = compute_verdict(
        make_attacked_records(
            30, 0, parts={"face": make_score(0.6, 0.5)}, measure=Readings(8, 7.9, 3), stretch=attack_stretch
        )
    )
    assert actual.level == "moved" and "the lid gap went from 8.0 to 3.0 mm (7.9 under noise)" in actual.detail


def test_2d_drift_is_never_reported_in_millimeters():
    summary = compute_summary_json(
        make_attacked_records(30, 12, 3, person_px=400, stretch=make_stretch(unit="px")), max_drift=10
    )
    text = str(Verdict(**summary["verdict"]))
    assert "12.0 px (3.0% of the person's size)" in text and "limit of 10 px" in text and "mm" not in text
    assert (summary["drift_mm"]["mean"], summary["floor_mm"], summary["drift_px"]["mean"]) == (None, None, 12)


def test_printed_ratio_agrees_with_the_level():
    actual = compute_verdict(make_attacked_records(30, 11.9))
    assert actual.level == "steady" and "11.9 mm, 1.4 times" in actual.detail


LENGTHS = st.none() | st.sampled_from([0, 0.5, 8, 300])
SCORES = st.builds(
    PartScore, drift=LENGTHS, floor=LENGTHS, travel=LENGTHS, lost=st.integers(0, 1), floor_lost=st.none() | st.just(1)
)
STRETCHES = st.fixed_dictionaries(
    {
        "attack": st.sampled_from(["stream", "stream", "noise"]),
        "defense": st.sampled_from(["none", "best"]),
        "aimed": st.lists(st.sampled_from(PARTS), unique=True),
        "live": st.booleans(),
    }
)
BLOCKS = st.lists(st.tuples(STRETCHES, st.dictionaries(st.sampled_from(PARTS), SCORES)), min_size=1, max_size=3)


@hypothesis.settings(derandomize=True, max_examples=150, deadline=None)
@given(BLOCKS, st.just(40) | st.dictionaries(st.sampled_from(PARTS), st.just(40), min_size=1))
def test_passing_stretch_was_tested_and_is_within_its_limits(blocks, limits):
    records = [
        record
        for index, (fields, parts) in enumerate(blocks)
        for record in make_attacked_records(
            10, 0, parts=parts, motion=0.1, stretch=make_stretch(index, parts=PARTS, **fields)
        )
    ]
    summary = compute_summary_json(records, max_drift=limits)
    assert summary["verdict"]["passed"] == all(entry["verdict"]["passed"] for entry in summary["stretches"])
    for entry in summary["stretches"]:
        parts = Verdict(**entry["verdict"]).parts
        assert all(part in entry["aimed"] for part in parts if parts[part].level != "untested")
        if entry["verdict"]["passed"]:
            assert any(part.level != "untested" for part in parts.values())
            assert all((entry["parts"][part]["drift"]["mean"] or 0) <= (parts[part].limit or 999) for part in parts)
