"""The search's decisions, on scripted outcomes."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamer.audit.protocol import PRESETS
from streamer.audit.search import find_inconclusive_loss, search_part, trace_security_curve
from streamer.audit.survey import Candidate, is_defense_random
from streamer.audit.trial import TrialOutcome, TrialResult
from streamer.defenses.registry import DEFENSES
from streamer.metrics.limits import LossCounts, MetricValue

STANDARD = PRESETS["standard"]
PSNR_DB = 47


def create_outcome(trial, drift, reach=0.0, lost_fraction=0.0, clip_length=1000):
    frame_count = min(trial.frame_count, clip_length)
    common = {"part": "hands", "description": "", "unit": "", "floor": 0, "worst_window": None}
    losses = LossCounts(frame_count, round(lost_fraction * frame_count), frame_count, 0)
    metrics = [
        MetricValue(name="hands", value=drift, limit=20, frame_count=frame_count, **common),
        MetricValue(name="reach", value=reach, limit=20, frame_count=frame_count, **common),
        MetricValue(name="lost", value=lost_fraction, limit=0.1, frame_count=frame_count, losses=losses, **common),
    ]
    return TrialOutcome(metrics=metrics, frame_count=frame_count)


def run_to_completion(search, get_outcome):
    try:
        batch = next(search)
        while True:
            batch = search.send([TrialResult(trial, get_outcome(trial)) for trial in batch])
    except StopIteration as stop:
        return stop.value


def run_search(get_outcome, goals="abcd", **survey_fields):
    fields = {
        "clip": "clip",
        "candidates": {"hands": [Candidate(goal, 60 * (goal == "slow")) for goal in goals]},
        "has_gradients": True,
        "gradient_sample_count": 1,
        "find_floor_problem": lambda part: None,
        "count_frames_until": lambda part, frame_count: frame_count,
    }
    return run_to_completion(
        search_part(SimpleNamespace(**fields | survey_fields), "hands", STANDARD, PSNR_DB), get_outcome
    )


def list_goals(search, frame_count, access="white"):
    trials = (result.trial for result in search.results)
    return [trial.goal for trial in trials if (trial.frame_count, trial.access) == (frame_count, access)]


def test_only_the_best_continue_and_a_slow_subgoal_gets_a_second_round():
    drifts = {"a": 1, "b": 30, "c": 25, "d": 2, "slow": 0}
    search = run_search(lambda trial: create_outcome(trial, drifts[trial.goal]), drifts)
    assert [list_goals(search, count) for count in (12, 20, 50)] == [[*drifts], ["b", "c", "slow"], ["b"]]
    assert list_goals(search, 12, "transfer") == list_goals(search, 12, "query") == ["b"]


@pytest.mark.parametrize(("reach", "expected"), [(1, ["a"]), (15, ["a", "d"]), (25, ["a"])])
def test_another_metrics_leader_continues_only_while_its_limit_is_in_doubt(reach, expected):
    search = run_search(lambda trial: create_outcome(trial, 9 * (trial.goal == "a"), reach * (trial.goal == "d")))
    assert list_goals(search, 50) == expected


def test_a_black_box_attack_that_beats_the_white_box_one_gets_the_full_effort():
    search = run_search(lambda trial: create_outcome(trial, 30 if trial.access == "transfer" else 2))
    assert (search.finalist.trial.access, search.finalist.trial.frame_count) == ("transfer", 50)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_part_without_gradients_is_searched_by_queries(has_gradients):
    def get_outcome(trial):
        return TrialOutcome(refusal="no gradients") if trial.access == "white" else create_outcome(trial, 5)

    search = run_search(get_outcome, has_gradients=has_gradients)
    assert {result.trial.access for result in search.results} == {"query", "transfer"}


def test_a_part_that_no_attack_reaches_has_no_finalist():
    search = run_search(lambda trial: TrialOutcome(refusal="no surrogate"))
    assert (search.finalist, search.results, len(search.refusals)) == (None, [], 4)


def test_every_step_against_a_random_defense_has_all_its_samples():
    search = run_search(lambda trial: create_outcome(trial, 5), gradient_sample_count=2)
    assert {result.trial.query_count for result in search.results} == {4, 6, 12}


def test_the_random_defenses_are_recognized():
    rgb = np.full((16, 16, 3), 128, np.uint8)
    assert {name for name, create in DEFENSES.items() if is_defense_random(create(), rgb)} == {
        "guard",
        "best",
        "jitter",
    }


@pytest.mark.parametrize(("clip_length", "is_conclusive"), [(1000, True), (30, False)])
def test_frames_are_added_until_there_are_enough_losses_or_the_clip_ends(clip_length, is_conclusive):
    def get_outcome(trial):
        lost_fraction = 0.11 if trial.query_count == 12 else 0
        return create_outcome(trial, 5, lost_fraction=lost_fraction, clip_length=clip_length)

    search = run_search(get_outcome)
    assert max(result.trial.frame_count for result in search.results) == (100 if is_conclusive else 50)
    assert (find_inconclusive_loss(search.results) is None) == is_conclusive


@pytest.mark.parametrize(
    ("breaking_db", "expected"),
    [(57, [47, 53, 56, 59]), (40, [35, 38, 41, 47]), (99, [47, 53, 59, 65]), (0, [29, 35, 41, 47])],
)
def test_the_curve_brackets_the_faintest_budget_that_breaks_a_limit(breaking_db, expected):
    def get_outcome(trial):
        return create_outcome(trial, 20 * 10 ** ((breaking_db - trial.psnr_db) / 20))

    curve = run_to_completion(trace_security_curve([run_search(get_outcome)], STANDARD), get_outcome)
    assert [point.trial.psnr_db for point in curve] == expected


def test_the_curve_has_the_least_effort_that_broke_a_limit():
    def get_outcome(trial):
        return create_outcome(trial, 3 * trial.frame_count * 10 ** ((PSNR_DB - trial.psnr_db) / 20) - 20)

    curve = run_to_completion(trace_security_curve([run_search(get_outcome)], STANDARD), get_outcome)
    assert {point.trial.frame_count for point in curve} == {20}
    assert [point.trial.psnr_db for point in curve] == [47, 50, 53]


def test_a_part_without_a_usable_floor_skips_the_last_round():
    search = run_search(lambda trial: create_outcome(trial, 5), find_floor_problem=lambda part: "Too noisy.")
    assert {(result.trial.frame_count, result.trial.access) for result in search.results} == {
        (12, "white"),
        (20, "white"),
    }


@pytest.mark.parametrize(("drift", "expected_max_drift"), [(15, 15), (19, 25), (21, 21)])
def test_candidates_are_restarted_only_just_below_a_limit(drift, expected_max_drift):
    search = run_search(
        lambda trial: create_outcome(trial, 25 if (trial.goal, trial.query_count) == ("d", 5) else drift)
    )
    assert max(result.get_value("hands") for result in search.results) == expected_max_drift
