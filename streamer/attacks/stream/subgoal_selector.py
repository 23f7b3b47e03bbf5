"""Chooses among a goal's subgoals, by the score that each one achieves."""

import math
from dataclasses import dataclass

from streamer.goals.base import Goal, Subgoal

SCORE_DECAY = 0.85  # of the moving average of a subgoal's score
MIN_BEST_SCORE_FRACTION = 0.35  # below this fraction of its best score, a subgoal has stopped working
RETRY_QUERY_COUNT = 300  # after this many queries, an abandoned subgoal counts as untried


@dataclass
class _Candidate:
    subgoal: Subgoal
    score: float = 0.0  # a moving average
    best_score: float = 0.0
    abandoned_at: float = -math.inf  # a query count


class SubgoalSelector:
    """Keeps a subgoal for as long as it works, because each trial of another one costs frames of the video."""

    def __init__(self, subgoals: list[Subgoal]) -> None:
        self._candidates = [_Candidate(subgoal) for subgoal in subgoals]
        self._current = self._candidates[0]
        self._query_count = 0
        self._selected_at = 0

    @property
    def goal(self) -> Goal:
        """The current subgoal."""
        return self._current.subgoal.goal

    def observe_score(self, score: float) -> bool:
        """Take the parent goal's score at one query, and return whether another subgoal is now selected."""
        current = self._current
        self._query_count += 1
        current.score = SCORE_DECAY * current.score + (1 - SCORE_DECAY) * (score if math.isfinite(score) else 0)
        current.best_score = max(current.best_score, current.score)
        min_score = max(current.subgoal.min_score, MIN_BEST_SCORE_FRACTION * current.best_score)
        if self._query_count - self._selected_at < current.subgoal.min_query_count or current.score >= min_score:
            return False

        def get_priority(candidate: _Candidate) -> float:
            is_untried = candidate is not current and self._query_count - candidate.abandoned_at > RETRY_QUERY_COUNT
            return math.inf if is_untried else candidate.score

        self._current = max([current, *self._candidates], key=get_priority)
        if self._current is current:
            return False
        current.abandoned_at = self._selected_at = self._query_count
        self._current.best_score = 0.0
        return True
