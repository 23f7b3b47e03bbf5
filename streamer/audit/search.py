"""Chooses the trials: successive halving, the gradient masking check, and the security curve.

Each search is a generator that yields a batch of trials and is sent their results. It runs nothing itself, so the
batches of all clips and parts can run together.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

from streamer.attacks.config import AccessLevel
from streamer.audit import protocol
from streamer.audit.protocol import Preset, Round
from streamer.audit.survey import Survey
from streamer.audit.trial import Trial, TrialResult
from streamer.metrics.limits import MetricValue
from streamer.pose import Part

type Search[Result] = Generator[list[Trial], list[TrialResult], Result]

PSNR_RANGE_DB = 20, 100  # of `--psnr`


class PartSearch(NamedTuple):
    """The trials on one part in one clip."""

    survey: Survey
    part: Part
    results: list[TrialResult]  # of every trial that ran
    screening: list[TrialResult]  # of the first round
    refusals: list[TrialResult]  # of the first round's candidates that cannot run
    finalist: TrialResult | None = None  # the last round's largest drift; None if no candidate can run
    masking: Sequence[TrialResult] = ()  # one candidate at the first round's effort: as screened, then black-box


def compute_severity(metric: MetricValue) -> tuple[bool, float]:
    """Return a sort key that rises with the metric's value relative to its limit."""
    value = metric.value or 0
    return metric.is_exceeded, value / metric.limit if metric.limit and metric.name != "lost" else value


def search_part(survey: Survey, part: Part, preset: Preset, psnr_db: float) -> Search[PartSearch]:
    """Run steps 1 to 3 of the protocol on `part`, which must be among the candidates of `survey`."""

    def create_trial(goal: str, access: AccessLevel, effort: Round) -> Trial:
        frame_count = survey.count_frames_until(part, effort.frame_count)
        query_count = math.ceil(effort.query_count / survey.gradient_sample_count) * survey.gradient_sample_count
        return Trial(survey.clip, part, goal, access, psnr_db, frame_count, query_count)

    first_round, *middle_rounds, last_round = preset.rounds
    goals = [candidate.goal for candidate in survey.candidates[part]]
    accesses: list[AccessLevel] = ["white", "query", "transfer"] if survey.has_gradients else ["query", "transfer"]
    screening: list[TrialResult] = []
    while not screening and len(accesses) > 1:  # an estimator may have gradients for only some of its parts
        access = accesses.pop(0)
        attempts = yield [create_trial(goal, access, first_round) for goal in goals]
        screening = [result for result in attempts if not result.outcome.refusal]
    refusals = [result for result in attempts if result.outcome.refusal]
    results = list(screening)
    if not screening:
        return PartSearch(survey, part, results, screening, refusals)

    screened_query_count = first_round.frame_count * first_round.query_count
    slow_goals = [goal for goal, min_query_count in survey.candidates[part] if min_query_count > screened_query_count]
    survivors = screening
    for effort in middle_rounds:
        goals = _select_goals(survivors, effort.candidate_count) + slow_goals
        survivors = yield [create_trial(goal, access, effort) for goal in dict.fromkeys(goals)]
        results += survivors
        slow_goals = []

    if survey.find_floor_problem(part):  # the audit fails whatever the costly last round would find
        finalist = max(survivors, key=lambda result: result.get_value(part))
        return PartSearch(survey, part, results, screening, refusals, finalist)

    goals = _select_goals(survivors, last_round.candidate_count) + slow_goals
    black_box_trials = [create_trial(goals[0], other, first_round) for other in accesses]
    batch = yield black_box_trials + [create_trial(goal, access, last_round) for goal in dict.fromkeys(goals)]
    black_box = batch[: len(black_box_trials)]
    finalists = batch[len(black_box_trials) :]
    screened = next(result for result in screening if result.trial.goal == goals[0])
    strongest = max([screened, *black_box], key=lambda result: result.get_value(part))
    if strongest is not screened:  # the gradients may be masked, so the black-box attack gets the full effort too
        finalists += yield [create_trial(goals[0], strongest.trial.access, last_round)]
    results += [result for result in black_box if not result.outcome.refusal] + finalists
    if _is_near_limit(results):  # an attack's path is chaotic, so another one may cross the limit
        results += yield [
            result.trial._replace(query_count=result.trial.query_count + restart * survey.gradient_sample_count)
            for restart in range(1, protocol.RESTART_COUNT + 1)
            for result in screening
        ]
    results += yield from _resolve_loss_rate(results)
    finalist = max(finalists, key=lambda result: result.get_value(part))
    return PartSearch(survey, part, results, screening, refusals, finalist, [screened, *black_box])


def trace_security_curve(searches: Sequence[PartSearch], preset: Preset) -> Search[list[TrialResult]]:
    """Run one part's worst candidate at other budgets, until it crosses the limits.

    Args:
        searches: That part's, one for each clip. At least one has results.
        preset: Gives the steps.

    Returns:
        The results by ascending PSNR, the audit's own budget included. They have the least effort at which the
        candidate exceeded a limit in the search, or else the first round's.
    """
    search, worst = max(
        ((search, result) for search in searches for result in search.results),
        key=lambda pair: max(map(compute_severity, list_limited_lengths(pair[1])), default=(False, 0)),
    )
    broken_trials = [
        result.trial
        for result in search.results
        if (result.trial.goal, result.trial.access) == (worst.trial.goal, worst.trial.access)
        and any(metric.is_exceeded for metric in list_limited_lengths(result))
    ]
    effort = min(broken_trials, key=lambda trial: trial.frame_count, default=search.screening[0].trial)
    trial = worst.trial._replace(frame_count=effort.frame_count, query_count=effort.query_count)
    (start,) = yield [trial]
    points = [start]
    is_broken = has_exceeded_limit(start)
    step_db = preset.curve_step_db if is_broken else -preset.curve_step_db
    near_db = trial.psnr_db  # the furthest budget on the same side of the limits as `start`
    far_db = None  # the nearest on the other side
    step_count = preset.curve_step_count
    bisection_count = preset.curve_bisection_count
    while step_count if far_db is None else bisection_count:
        if far_db is None:
            psnr_db = round(near_db + step_db, 3)
            step_count -= 1
        else:
            psnr_db = round((near_db + far_db) / 2, 3)
            bisection_count -= 1
        if not PSNR_RANGE_DB[0] <= psnr_db <= PSNR_RANGE_DB[1]:
            break
        (point,) = yield [trial._replace(psnr_db=psnr_db)]
        points.append(point)
        if has_exceeded_limit(point) == is_broken:
            near_db = psnr_db
        else:
            far_db = psnr_db
    return sorted(points, key=lambda point: point.trial.psnr_db)


def list_limited_lengths(result: TrialResult) -> list[MetricValue]:
    """Return the attacked part's metrics that have a limit, other than its loss rate."""
    return [metric for metric in _list_limited_metrics(result) if metric.name != "lost"]


def has_exceeded_limit(result: TrialResult) -> bool:
    """Return whether any metric of the attacked part is above its limit."""
    return any(metric.is_exceeded for metric in _list_limited_metrics(result))


def list_unextended_results(results: Sequence[TrialResult]) -> list[TrialResult]:
    """Return the results whose loss rate no longer run of the same trial supersedes."""
    trials = {result.trial for result in results}
    return [result for result in results if _double_frame_count(result.trial) not in trials]


def find_inconclusive_loss(results: Sequence[TrialResult]) -> TrialResult | None:
    """Return the result with the highest loss rate, if it has too few losses to tell that rate from the floor's."""
    leader = _find_leader(list_unextended_results(results), "lost")
    metric = leader.get_metric("lost")
    if not (metric and metric.losses and _is_contender(metric)):
        return None
    excess_count = metric.losses.lost - (metric.floor or 0) * metric.losses.found
    return leader if 0 < excess_count < protocol.MIN_EXCESS_LOSS_COUNT else None


def _list_limited_metrics(result: TrialResult) -> list[MetricValue]:
    metrics = result.outcome.metrics
    return [metric for metric in metrics if metric.part == result.trial.part and metric.limit is not None]


def _is_contender(metric: MetricValue) -> bool:
    """Return whether more effort could take `metric` above its limit. No loss rate is above 1."""
    if metric.limit is None or (metric.name == "lost" and metric.limit >= 1):
        return False
    return (metric.value or 0) >= protocol.MIN_CONTENDER_FRACTION * metric.limit


def _is_near_limit(results: Sequence[TrialResult]) -> bool:
    """Return whether no result exceeds a limit, but one reaches `MIN_RESTART_FRACTION` of the limit of a length."""
    return not any(map(has_exceeded_limit, results)) and any(
        metric.limit and (metric.value or 0) >= protocol.MIN_RESTART_FRACTION * metric.limit
        for result in results
        for metric in list_limited_lengths(result)
    )


def _select_goals(results: Sequence[TrialResult], count: int | None) -> list[str]:
    """Return the `count` goals with the largest drift, then the best for each metric that may yet exceed its limit."""
    part = results[0].trial.part
    selected = sorted(results, key=lambda result: result.get_value(part), reverse=True)[:count]
    for name in dict.fromkeys(metric.name for result in results for metric in _list_limited_metrics(result)):
        leader = _find_leader(results, name)
        if (metric := leader.get_metric(name)) and not metric.is_exceeded and _is_contender(metric):
            selected.append(leader)
    return [result.trial.goal for result in selected]


def _find_leader(results: Iterable[TrialResult], name: str) -> TrialResult:
    return max(results, key=lambda result: result.get_value(name))


def _resolve_loss_rate(results: Sequence[TrialResult]) -> Search[list[TrialResult]]:
    """Double the frames of the trial with the highest loss rate, until that rate is conclusive or the clip ends."""
    extensions: list[TrialResult] = []
    for _ in range(protocol.MAX_LOSS_DOUBLING_COUNT):
        leader = find_inconclusive_loss([*results, *extensions])
        if leader is None or leader.outcome.frame_count < leader.trial.frame_count:
            break
        extensions += yield [_double_frame_count(leader.trial)]
    return extensions


def _double_frame_count(trial: Trial) -> Trial:
    return trial._replace(frame_count=2 * trial.frame_count)
