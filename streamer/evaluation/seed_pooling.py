"""Prepares results for the tables and charts: pools the seeds, and replaces uninformative intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from streamer.evaluation.records import group_results
from streamer.evaluation.result import GROWTH_SUFFIX, ConditionResult, Estimate, GroupMean
from streamer.metrics.intervals import GroupedRatio, Interval

MAX_LISTED_CLIP_COUNT = 3  # Student's t is 12.7 for two clips, and 4.3 for three
MAX_RELATIVE_MARGIN = 0.5  # with so few clips, a wider interval is replaced by the clips' values


@dataclass
class PooledEstimate(Estimate):
    """An estimate over all seeds of a condition."""

    worst: float | None = None  # the value of the worst seed; None with one seed
    clip_values: tuple[float, ...] = ()  # if there are any, they replace the interval


def pool_seeds(results: Sequence[ConditionResult]) -> list[ConditionResult]:
    """Return one result for each set of `results` that differ only in the seed. Its metrics are `PooledEstimate`s.

    Seeds share their footage, so they add no degrees of freedom: an interval still rests on the sequences. Results
    that were stored without `group_means` keep one row per seed.
    """
    pooled = []
    for seeds in group_results(results, ["seed"]):
        can_pool = all(result.group_means for result in seeds)
        pooled += [_pool_results(seeds)] if can_pool else [_pool_results([result]) for result in seeds]
    return pooled


def compute_group_interval(group_means: Mapping[str, GroupMean]) -> Interval | None:
    """Return the weighted mean of the groups with its 95% margin, or None if there is no group."""
    ratio = GroupedRatio()
    for group, (mean, weight) in group_means.items():
        ratio.add(group, mean * weight, weight)
    return ratio.compute_interval()


def replace_wide_interval(estimate: PooledEstimate, clip_values: Sequence[float]) -> PooledEstimate:
    """Return `estimate` with `clip_values` instead of its interval, if they are too few for an informative one."""
    if not 1 < len(clip_values) <= MAX_LISTED_CLIP_COUNT:
        return estimate
    if _is_wide(estimate.growth_pct, estimate.growth_margin_pct):
        estimate = replace(estimate, growth_margin_pct=None)
    if _is_wide(estimate.value, estimate.margin):
        estimate = replace(estimate, margin=None, low=None, high=None, clip_values=tuple(clip_values))
    return estimate


def _is_wide(value: float | None, margin: float | None) -> bool:
    return margin is None or margin > MAX_RELATIVE_MARGIN * abs(value or 0)


def _pool_results(seeds: Sequence[ConditionResult]) -> ConditionResult:
    pooled = replace(seeds[0], metrics={})
    if len(seeds) > 1:
        pooled.seed_count = len(seeds)
        pooled.settings = pooled.settings | {"seed": None}
        pooled.counts = sum((result.counts for result in seeds), Counter())
        pooled.targeted_parts = tuple(dict.fromkeys(part for result in seeds for part in result.targeted_parts))
        pooled.memory_gb = max(result.memory_gb or 0 for result in seeds)
        pooled.clip_means = _pool_clip_means(seeds)
        pooled.group_means = _pool_group_means(seeds)
    for metric in dict.fromkeys(metric for result in seeds for metric in result.metrics):
        estimates = [result.metrics[metric] for result in seeds if metric in result.metrics]
        clip_values = [means[metric] for means in pooled.clip_means.values() if metric in means]
        estimate = _pool_estimates(metric, estimates, pooled.group_means)
        pooled.metrics[metric] = replace_wide_interval(estimate, clip_values)
    return pooled


def _pool_clip_means(seeds: Iterable[ConditionResult]) -> dict[str, dict[str, float]]:
    values: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in seeds:
        for clip, means in result.clip_means.items():
            for metric, mean in means.items():
                values[clip][metric].append(mean)
    return {clip: {metric: fmean(means) for metric, means in by_metric.items()} for clip, by_metric in values.items()}


def _pool_group_means(seeds: Iterable[ConditionResult]) -> dict[str, dict[str, GroupMean]]:
    pooled: defaultdict[str, dict[str, GroupMean]] = defaultdict(dict)
    for result in seeds:
        for metric, groups in result.group_means.items():
            for group, group_mean in groups.items():
                pooled[metric][group] = group_mean.merge(pooled[metric].get(group))
    return dict(pooled)


def _pool_estimates(
    metric: str, estimates: Sequence[Estimate], group_means: Mapping[str, Mapping[str, GroupMean]]
) -> PooledEstimate:
    first = estimates[0]
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    if len(values) < 2:
        return PooledEstimate(**vars(first))
    value, margin = compute_group_interval(group_means.get(metric, {})) or Interval(fmean(values), None)
    pooled = PooledEstimate(**vars(Estimate.from_margin(metric, value, margin)))
    pooled.worst = min(values) if metric.endswith(("psnr_db", "ssim")) else max(values, key=abs)
    pooled.published = first.published
    pooled.published_growth_pct = first.published_growth_pct
    if controls := [estimate.control for estimate in estimates if estimate.control is not None]:
        pooled.control = fmean(controls)
    if growth := compute_group_interval(group_means.get(metric + GROWTH_SUFFIX, {})):
        pooled.growth_pct, pooled.growth_margin_pct = growth
    return pooled
