"""Aggregates the stored outcomes of each condition into its `ConditionResult`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamer.evaluation.grid import Condition
from streamer.evaluation.options import GRID_SETTINGS
from streamer.evaluation.outcome import ClipOutcome, Sample
from streamer.evaluation.outcome_store import OutcomeStore
from streamer.evaluation.plan import Plan
from streamer.evaluation.published import add_published_values
from streamer.evaluation.records import group_results
from streamer.evaluation.result import (
    BASELINE_ATTACKS,
    GROWTH_SUFFIX,
    JUDGE_PREFIX,
    ConditionResult,
    Estimate,
    GroupMean,
    get_limit_metric_names,
    get_measure_metric_names,
)
from streamer.evaluation.seed_pooling import compute_group_interval
from streamer.metrics.accumulators import ScoreAccumulator
from streamer.metrics.defense_comparison import describe_defense_effect
from streamer.metrics.frame_record import FrameRecord
from streamer.metrics.intervals import GroupedRatio, Interval
from streamer.metrics.limits import Limits, get_part_limit
from streamer.metrics.measures import MEASURES
from streamer.metrics.perceptual import FidAccumulator
from streamer.metrics.stretch_metrics import PART_KEY_PREFIXES, ScoreMetrics, StretchMetrics
from streamer.metrics.summary import Summarizer
from streamer.pose import PARTS, Part


class WeightedMean(NamedTuple):
    metric: str
    value: float | None
    weight: float  # the number of observations that `value` is the mean of


def aggregate_results(plan: Plan, store: OutcomeStore) -> list[ConditionResult]:
    """Return the result of each of the plan's conditions, and the rows that have published values only."""
    all_results = []
    for (spec, way), conditions in groupby(plan.conditions, lambda item: (item.settings.estimator, item.way)):
        aggregates = [_aggregate_condition(plan, condition, store) for condition in conditions]
        _add_defense_effects(aggregates)
        results = [result for result, _ in aggregates]
        if way == "paper":
            add_published_values(results, plan.dataset.name, plan.cache_keys.estimators[spec].name)
        all_results += results
    return all_results


def _aggregate_condition(
    plan: Plan, condition: Condition, store: OutcomeStore
) -> tuple[ConditionResult, StretchMetrics]:
    """Clips are added in the plan's order, so that the result does not depend on their order of completion."""
    accumulator = _ConditionAccumulator(condition, plan.options.drift_limit)
    for clip in plan.list_clips(condition):
        outcome = store[plan.compute_cache_key(condition, clip)]
        accumulator.add_outcome(clip.group, plan.create_group_function(condition, clip), outcome)
    return accumulator.build_result()


def _add_defense_effects(aggregates: list[tuple[ConditionResult, StretchMetrics]]) -> None:
    """Compare each attack's result with the first that differs only in having no defense."""
    metrics_by_id = {id(result): metrics for result, metrics in aggregates}
    attacked = [result for result, _ in aggregates if result.attack not in BASELINE_ATTACKS]
    for group in group_results(attacked, ["defense", "adaptive"]):
        if undefended := next((result for result in group if result.settings["defense"] == "none"), None):
            baseline = metrics_by_id[id(undefended)]
            for result in group:
                result.defense_effect = describe_defense_effect(baseline, metrics_by_id[id(result)])


class _ConditionAccumulator:
    """Holds sums rather than samples. A metric that a run also reports is computed by the same code."""

    def __init__(self, condition: Condition, limits: Limits) -> None:
        way, settings = condition
        values = {name: getattr(settings, name) for name in GRID_SETTINGS}
        self._result = ConditionResult(settings.estimator, way, settings.attack, values)
        self._result.drift_limits = {part: limit for part in PARTS if (limit := get_part_limit(limits, part))}
        self._summarizer = Summarizer()
        self._clip_means: defaultdict[str, defaultdict[str, GroupedRatio]] = defaultdict(
            lambda: defaultdict(GroupedRatio)
        )
        self._control_means: defaultdict[str, GroupedRatio] = defaultdict(GroupedRatio)
        self._fid: FidAccumulator | None = None

    def add_outcome(self, clip: str, get_group: Callable[[int], str], outcome: ClipOutcome) -> None:
        """Add one clip. `get_group` maps a frame index to the jackknife group of its samples."""
        result = self._result
        stretch = outcome.stretch
        family_suffix = ", same family" if stretch.surrogates_share_family else ""
        result.access = f"{stretch.access}{family_suffix}" if stretch.guided else "none"
        result.memory_gb = max(result.memory_gb or 0, outcome.memory_gb)
        result.seconds += outcome.seconds
        group = ""
        for group, samples in groupby(outcome.iterate_samples(), lambda sample: get_group(sample.record.frame)):
            scores = ScoreAccumulator()
            sample_count = 0
            for sample in samples:
                scores.add(sample.record)
                self._add_sample(clip, group, sample)
                sample_count += 1
            for mean in _iterate_means(scores.compute_metrics(stretch), sample_count):
                self._add_mean(clip, group, mean)
        for name, value in outcome.judge_metrics.items():  # these cover the whole clip, and count in its last group
            self._add_mean(clip, group, WeightedMean(JUDGE_PREFIX + name, value, len(outcome.serialized_samples)))
        for clean_features, perturbed_features in outcome.fid_features:
            self._fid = self._fid or FidAccumulator()
            self._fid.add(np.asarray(clean_features), np.asarray(perturbed_features))

    def build_result(self) -> tuple[ConditionResult, StretchMetrics]:
        """Return the result, and the metrics of all its samples as one stretch."""
        result = self._result
        (stretch,) = self._summarizer.compute_summary().stretches
        overall_means = {mean.metric: mean.value for mean in _iterate_means(stretch, 1) if mean.value is not None}
        for metric, group_means in result.group_means.items():
            if metric.endswith(GROWTH_SUFFIX) and metric.removesuffix(GROWTH_SUFFIX) in self._control_means:
                continue
            value, margin = compute_group_interval(group_means) or Interval(math.nan, None)
            estimate = Estimate.from_margin(metric, overall_means.get(metric, value), margin)
            if control := self._control_means[metric].compute_interval():
                estimate.control = control.value
            if growth := compute_group_interval(result.group_means.get(metric + GROWTH_SUFFIX, {})):
                estimate.growth_pct, estimate.growth_margin_pct = growth
            result.metrics[metric] = estimate
        if stretch.window_psnr_db.min is not None:
            result.metrics["window_psnr_db"] = Estimate(stretch.window_psnr_db.min)
        if self._fid:
            result.metrics["fid"] = Estimate(self._fid.compute_fid())
        for clip, ratios in self._clip_means.items():
            result.clip_means[clip] = {
                name: mean.value for name, ratio in ratios.items() if (mean := ratio.compute_interval())
            }
        result.unit = stretch.unit
        result.targeted_parts = stretch.aimed
        result.measure = stretch.measure.name if stretch.measure else None
        result.max_queries = stretch.queries.per_frame_max
        result.verdict = stretch.verdict.headline
        return result, stretch

    def _add_sample(self, clip: str, group: str, sample: Sample) -> None:
        record = sample.record
        self._summarizer.add(record)
        self._result.counts.update({"samples": 1, record.status: 1, "failed_steps": record.failed_steps})
        self._result.counts["unmatched"] += sample.is_unmatched
        for metric, value in sample.metrics.items():
            self._add_mean(clip, group, WeightedMean(metric, value, 1))
        for metric, control_error in sample.control_errors.items():
            if not math.isfinite(sample.metrics[metric] - control_error):
                continue
            self._control_means[metric].add(group, control_error)
            if control_error and self._result.attack != "none":
                growth_pct = 100 * (sample.metrics[metric] - control_error) / control_error
                self._add_to_group(group, metric + GROWTH_SUFFIX, GroupMean(growth_pct, control_error))
        for mean in _iterate_limit_indicators(record, self._result.drift_limits):
            self._add_mean(clip, group, mean)

    def _add_mean(self, clip: str, group: str, mean: WeightedMean) -> None:
        if mean.value is not None and math.isfinite(mean.value) and mean.weight:
            self._add_to_group(group, mean.metric, GroupMean(mean.value, mean.weight))
            self._clip_means[clip][mean.metric].add(None, mean.value * mean.weight, mean.weight)

    def _add_to_group(self, group: str, metric: str, mean: GroupMean) -> None:
        group_means = self._result.group_means.setdefault(metric, {})
        group_means[group] = mean.merge(group_means.get(group))


def _iterate_limit_indicators(record: FrameRecord, limits: Mapping[Part, float]) -> Iterator[WeightedMean]:
    """Yield 1 or 0 for each limited part that the control stream found: whether it drifted too far, or was lost."""
    for part, score in record.parts.items():
        if part in limits and score.found:
            metric, floor_metric = get_limit_metric_names(part)
            yield WeightedMean(metric, float(score.lost > 0 or (score.drift or 0) > limits[part]), 1)
            if score.floor_lost is not None:
                yield WeightedMean(floor_metric, float(score.floor_lost > 0 or (score.floor or 0) > limits[part]), 1)


def _iterate_means(metrics: ScoreMetrics, sample_count: int) -> Iterator[WeightedMean]:
    """Yield each mean among the `metrics` of `sample_count` samples, under its name in an evaluation."""
    unit = metrics.unit
    for part, part_metrics in metrics.parts.items():
        prefix = PART_KEY_PREFIXES[part]
        drift = part_metrics.drift
        floor = part_metrics.floor
        yield WeightedMean(f"{prefix}drift_{unit}", drift.mean, drift.frames)
        yield WeightedMean(f"{prefix}floor_{unit}", floor.mean, floor.frames)
        yield WeightedMean(f"{prefix}drift_over_size", part_metrics.drift_share, drift.frames)
        yield WeightedMean(f"{prefix}floor_over_size", part_metrics.floor_share, floor.frames)
        yield WeightedMean(f"{part}_lost_share", part_metrics.lost_share, part_metrics.found)
        yield WeightedMean(f"{part}_floor_lost_share", part_metrics.floor_lost_share, part_metrics.found)
        if part == "body":
            yield WeightedMean("flipped_share", metrics.flipped_share, drift.frames)
            yield WeightedMean(f"unflipped_drift_{unit}", metrics.unflipped_drift, drift.frames)
    readings = {(f"{name}_change", f"{name}_floor_change"): reading for name, reading in metrics.blendshapes.items()}
    if metrics.measure and metrics.measure.name in MEASURES:
        readings[get_measure_metric_names(metrics.measure.name, unit)] = metrics.measure
    for names, reading in readings.items():
        for name, value in zip(names, (reading.perturbed, reading.floor), strict=True):
            change = None if value is None or reading.control is None else value - reading.control
            yield WeightedMean(name, change, reading.frames)
    yield WeightedMean("alarm_share", metrics.alarm_share, sample_count)
    yield WeightedMean("psnr_db", metrics.psnr_db.mean, sample_count)
    yield WeightedMean("ssim", metrics.ssim.mean, sample_count)
