"""Counts an attack's queries and steps, and enforces the query limit."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamer.pose import Part


@dataclass
class AttackStats:
    """The counts for one frame. The field names are those of `FrameRecord`."""

    queries: int = 0
    clean_queries: int = 0
    steps: int = 0
    failed_steps: int = 0
    vae_seeds: int = 0
    part_steps: dict[Part, int] = field(default_factory=dict)

    def __add__(self, other: AttackStats) -> AttackStats:
        totals = {name: value + getattr(other, name) for name, value in vars(self).items() if isinstance(value, int)}
        return AttackStats(**totals, part_steps=dict(Counter(self.part_steps) + Counter(other.part_steps)))


class QueryLimitError(RuntimeError):
    """An attack tried to exceed the query limit. The estimator was not shown the image."""


class QueryCounter:
    """Accumulates the `AttackStats` of the current frame."""

    def __init__(self, max_query_count: int) -> None:
        self.max_query_count = max_query_count
        self.stats = AttackStats()

    def count_queries(self, count: int) -> None:
        """Add `count` queries, or raise QueryLimitError if that would exceed the limit for one frame."""
        total = self.stats.queries + count
        if total > self.max_query_count:
            raise QueryLimitError(f"{total} queries in one frame, and the cap is {self.max_query_count}")
        self.stats.queries = total

    def count_step(self, parts: Iterable[Part], gradient_norm: float) -> bool:
        """Count a step on `parts`, and return whether its gradient is usable.

        A zero or NaN gradient is a failed step, not evidence of robustness.
        """
        is_usable = 0 < gradient_norm < math.inf
        self.stats.steps += 1
        self.stats.failed_steps += not is_usable
        for part in parts if is_usable else ():
            self.stats.part_steps[part] = self.stats.part_steps.get(part, 0) + 1
        return is_usable

    def end_frame(self) -> AttackStats:
        """Return the current frame's counts, and reset them."""
        stats = self.stats
        self.stats = AttackStats()
        return stats
