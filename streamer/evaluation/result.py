"""The result of one condition: a row of an evaluation's tables."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.evaluation.options import SettingValue, Way
from streamer.metrics.measures import MEASURES
from streamer.pose import Part

BASELINE_ATTACKS = ("none", "noise")  # every evaluation includes them, for the clean error and the floor
JUDGE_PREFIX = "judge_"  # of the name of each metric that the judge reports
GROWTH_SUFFIX = "_growth_pct"  # of the key in `group_means` that holds an error's growth over the control


class GroupMean(NamedTuple):
    """The mean of a metric in one jackknife group: a sequence, or a block of the only sequence."""

    mean: float
    weight: float

    def merge(self, other: GroupMean | None) -> GroupMean:
        """Return the weighted mean of both."""
        if other is None:
            return self
        weight = self.weight + other.weight
        return GroupMean((self.mean * self.weight + other.mean * other.weight) / weight, weight)


@dataclass
class Estimate:
    """One metric of a condition. `low` and `high` bound its 95% confidence interval."""

    value: float | None = None
    margin: float | None = None  # half the interval's width; None if the interval was clipped, for example at zero
    control: float | None = None  # for an error: its value without the attack, on the same samples
    growth_pct: float | None = None
    growth_margin_pct: float | None = None
    published: float | None = None
    published_growth_pct: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_margin(cls, metric: str, value: float, margin: float | None) -> Estimate:
        """Return `value` with the interval `value ± margin`, clipped to the valid range of `metric`."""
        if margin is None:
            return cls(value)
        is_signed = "change" in metric or (
            metric.startswith(JUDGE_PREFIX) and not metric.endswith(("drift_mm", "_share", "_lost"))
        )
        low = value - margin if is_signed else max(value - margin, 0.0)
        high = min(value + margin, 1.0) if metric.endswith(("_share", "ssim")) else value + margin
        is_clipped = (low, high) != (value - margin, value + margin)
        return cls(value, None if is_clipped else margin, low=low, high=high)


@dataclass
class ConditionResult:
    """The metrics of one estimator under one combination of settings, scored one way."""

    estimator: str
    way: Way
    attack: str
    settings: dict[str, SettingValue] = field(default_factory=dict)  # empty if the row has published values only
    access: str = ""  # the threat model actually used
    unit: str = "mm"
    targeted_parts: tuple[Part, ...] = ()
    measure: str | None = None  # the quantity that a targeted goal changes: a key of `MEASURES`
    metrics: dict[str, Estimate] = field(default_factory=dict)
    clip_means: dict[str, dict[str, float]] = field(default_factory=dict)  # by video or sequence, then by metric
    group_means: dict[str, dict[str, GroupMean]] = field(default_factory=dict)  # by metric, then by group
    drift_limits: dict[Part, float] = field(default_factory=dict)  # those of `get_limit_metric_names`, in `unit`
    seed_count: int = 1  # above 1 only after `pool_seeds`
    verdict: str = ""
    defense_effect: str | None = None  # a sentence that compares with the same condition without a defense
    counts: Counter[str] = field(default_factory=Counter)  # samples, each status, unmatched and failed_steps
    max_queries: int = 0  # per frame
    memory_gb: float | None = None
    published_memory_gb: float | None = None
    seconds: float = 0.0

    def get_value(self, metric: str) -> float | None:
        """Return the measured value of `metric`, or None if there is none."""
        return self.metrics[metric].value if metric in self.metrics else None

    def is_untested(self, part: Part) -> bool:
        """Return whether the attack did not target `part`, whose small drift is then no evidence of robustness."""
        return self.attack not in BASELINE_ATTACKS and part not in self.targeted_parts


def get_limit_metric_names(part: Part) -> tuple[str, str]:
    """Return the metric names for the fraction of frames above the limit, in the perturbed and in the floor stream."""
    return f"{part}_over_limit_share", f"{part}_floor_over_limit_share"


def get_measure_metric_names(measure: str, unit: str) -> tuple[str, str]:
    """Return the metric names for the change of a goal's `measure` in the perturbed and in the floor stream."""
    suffix = f"_{unit}" if MEASURES[measure].is_length else ""
    return f"{measure}_change{suffix}", f"{measure}_floor_change{suffix}"
