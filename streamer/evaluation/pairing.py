"""Paired differences between two rows of an evaluation, which were scored on the same footage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from streamer.errors import UserError
from streamer.evaluation.options import GRID_SETTINGS, SettingValue
from streamer.evaluation.result import BASELINE_ATTACKS, ConditionResult, GroupMean
from streamer.evaluation.seed_pooling import PooledEstimate, compute_group_interval, replace_wide_interval

type Selector = Mapping[str, SettingValue]  # values of `GRID_SETTINGS`, and optionally `way`


def compute_paired_difference(result: ConditionResult, baseline: ConditionResult, metric: str) -> PooledEstimate | None:
    """Return `metric` of `result` minus that of `baseline`, with a 95% interval from the differences within groups.

    A group is a sequence, or a block of the only sequence. The variation between groups, which both rows share,
    cancels. Returns None if no group has `metric` in both rows.
    """
    baseline_means = _get_group_means(baseline, metric)
    differences = {
        group: GroupMean(mean - baseline_means[group].mean, (weight + baseline_means[group].weight) / 2)
        for group, (mean, weight) in _get_group_means(result, metric).items()
        if group in baseline_means
    }
    if not (interval := compute_group_interval(differences)):
        return None
    value, margin = interval
    estimate = PooledEstimate(value, margin)
    if margin is not None:
        estimate.low = value - margin
        estimate.high = value + margin
    return estimate


def compute_displayed_difference(
    result: ConditionResult, baseline: ConditionResult, metric: str
) -> PooledEstimate | None:
    """Return `compute_paired_difference`, with the clips' differences instead of an uninformative interval."""
    clip_differences = [
        means[metric] - baseline.clip_means[clip][metric]
        for clip, means in result.clip_means.items()
        if metric in means and metric in baseline.clip_means.get(clip, {})
    ]
    difference = compute_paired_difference(result, baseline, metric)
    return difference and replace_wide_interval(difference, clip_differences)


def check_baseline(rows: Iterable[Selector], baseline: Selector) -> None:
    """Raise a `UserError` unless the settings of one of `rows` match `baseline`, the value of --baseline."""
    if not any(matches_selector(settings, baseline) for settings in rows):
        raise UserError(f"No row has the settings of --baseline, {dict(baseline)!r:.200}.")


def matches_selector(settings: Selector, selector: Selector) -> bool:
    """Return whether `settings` has every value of `selector`. Case is ignored, as it is in a component's name."""
    return all(
        name in settings and (settings[name] == value or str(settings[name]).lower() == str(value).lower())
        for name, value in selector.items()
    )


def select_row(results: Sequence[ConditionResult], selector: Selector) -> ConditionResult:
    """Return the only result that matches `selector`, disregarding the clean and noise rows if another matches."""
    matches = [result for result in results if matches_selector(_get_row_settings(result), selector)]
    matches = [result for result in matches if result.attack not in BASELINE_ATTACKS] or matches
    if not matches:
        raise UserError(f"No row has the settings {dict(selector)!r:.200}.")
    if len(matches) > 1:
        names = _list_differing_settings(matches[0], matches[1])
        raise UserError(f"{len(matches)} rows have the settings {dict(selector)!r:.200}. Add {' or '.join(names)}.")
    return matches[0]


def pair_rows(
    results: Sequence[ConditionResult], selector: Selector
) -> Iterator[tuple[ConditionResult, ConditionResult]]:
    """Yield each attack's row with its baseline: the row that matches `selector` and differs in the fewest settings.

    Args:
        results: Results with pooled seeds that were all scored the same way.
        selector: If empty, it is the first attack row's value of the first setting in which the attack rows differ.
    """
    measured = [result for result in results if result.settings]
    attacked = [result for result in measured if result.attack not in BASELINE_ATTACKS]
    if not selector:
        names = {name for result in attacked for name in _list_differing_settings(attacked[0], result)} - {"seed"}
        preferred_names = (name for name in ("attack", "defense", *GRID_SETTINGS) if name in names)
        if not (name := next(preferred_names, None)):
            return
        selector = {name: attacked[0].settings.get(name)}
    candidates = [result for result in measured if matches_selector(result.settings, selector)]
    for result in attacked:
        if candidates and not matches_selector(result.settings, selector):
            distances = [len(_list_differing_settings(result, candidate)) for candidate in candidates]
            yield result, candidates[distances.index(min(distances))]


def _get_row_settings(result: ConditionResult) -> dict[str, SettingValue]:
    return {"way": result.way, **result.settings} if result.settings else {}


def _list_differing_settings(result: ConditionResult, other: ConditionResult) -> list[str]:
    other_settings = _get_row_settings(other)
    return [name for name, value in _get_row_settings(result).items() if other_settings.get(name) != value]


def _get_group_means(result: ConditionResult, metric: str) -> Mapping[str, GroupMean]:
    """A result that was stored without `group_means` has only its clips' means, which then have equal weights."""
    if result.group_means or len(result.clip_means) < 2:
        return result.group_means.get(metric, {})
    return {clip: GroupMean(means[metric], 1) for clip, means in result.clip_means.items() if metric in means}
