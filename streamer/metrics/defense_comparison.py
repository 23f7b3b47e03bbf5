"""Describes the effect of a defense, from two stretches that differ only in their defense."""

from typing import NamedTuple

from streamer.metrics.checks import is_frozen, is_starved, list_defense_damages
from streamer.metrics.formatting import format_length
from streamer.metrics.limits import MIN_FLOOR_RATIO, MIN_FRAME_COUNT, Limits
from streamer.metrics.measures import get_metric_label
from streamer.metrics.setting_changes import format_setting
from streamer.metrics.stretch_metrics import PartMetrics, StretchMetrics
from streamer.pose import Part

MATCHED_SETTINGS = ("source", "estimator", "person", "goal", "attack", "queries", "psnr", "bitrate", "max_side", "fps")
MIN_REMOVED_FRACTION = 0.2  # for a defense to have helped, since other frames or another seed also change the drift
MIN_REPORTED_LOSS_FRACTION = 0.05
POSSESSIVES: dict[Part, str] = {"body": "body's", "hands": "hands'", "face": "face's"}


class _Effect(NamedTuple):
    removed_fraction: float  # of the drift or of the losses, whichever is less
    description: str


def describe_defense_effect(
    baseline: StretchMetrics, defended: StretchMetrics, limits: Limits | None = None
) -> str | None:
    """Return how much of the baseline's drift and losses the defense removed, and what it costs on clean video.

    Args:
        baseline: A stretch with no defense, or with another one.
        defended: The stretch with the defense. If it has none, the two arguments are swapped.
        limits: The value of `--max-drift`, as `list_defense_damages` takes it.

    Returns:
        None if the stretches differ in `MATCHED_SETTINGS` or access, or if there was nothing to remove.
    """
    if defended.defense == "none":
        baseline, defended = defended, baseline
    if explain_incomparability(baseline, defended):
        return None
    cost = describe_defense_cost(defended)
    if damages := "; ".join(list_defense_damages(defended, list(defended.parts), limits)):
        return (
            f"The defence {defended.defense} did not help, because it destroys the clean signal: with no attack, it "
            f"{damages}. {cost}"
        )
    effects = {part: effect for part in defended.aimed if (effect := _compare_part(part, baseline, defended))}
    if not effects:
        return None
    helped_parts = [part for part, effect in effects.items() if effect.removed_fraction >= MIN_REMOVED_FRACTION]
    scope = "" if len(helped_parts) == len(effects) else f" only the {' and '.join(helped_parts)}"
    outcome = f"helped{scope}" if helped_parts else "did not help"
    reference = "" if baseline.defense == "none" else f" more than {baseline.defense}"
    weaknesses = [] if defended.is_adaptive else ["did not know it"]
    if any(is_starved(defended, part) for part in helped_parts):
        weaknesses.append("was starved")
    caveat = f", against an attack that {' and '.join(weaknesses)}" if helped_parts and weaknesses else ""
    descriptions = "; ".join(effect.description for effect in effects.values())
    return f"The defence {defended.defense} {outcome}{reference}{caveat}: it {descriptions}. {cost}"


def describe_defense_cost(defended: StretchMetrics) -> str:
    """Return a sentence on how far the control stream lies from the undefended estimator's on the same frames."""
    errors = ", ".join(
        f"{get_metric_label(name)} {format_length(cost.mean_error, defended.unit)}"
        for name, cost in defended.defense_cost.items()
        if cost.mean_error is not None
    )
    return f"Its mean error on clean video: {errors}." if errors else "Its cost on clean video was not measured."


def compute_removed_fraction(baseline_drift: float, baseline_floor: float, new_drift: float) -> float:
    """Return the fraction of the baseline's drift above its floor that a fix removed: at most 1, negative if it grew.

    The floor is the baseline's, so a fix that only raises the floor removes nothing. `baseline_drift` must exceed it.
    """
    return min((baseline_drift - new_drift) / (baseline_drift - baseline_floor), 1)


def explain_incomparability(baseline: StretchMetrics, defended: StretchMetrics) -> str | None:
    """Return a clause on why the two stretches do not show the effect of a defense, or None if they do."""
    if baseline.defense == defended.defense:
        return "neither has a defence" if baseline.defense == "none" else "they have the same defence"
    first, second = ({**stretch.settings, "access": stretch.access} for stretch in (baseline, defended))
    differences = [
        f"{key} ({format_setting(key, first.get(key))} and {format_setting(key, second.get(key))})"
        for key in (*MATCHED_SETTINGS, "access")
        if first.get(key) != second.get(key)
    ]
    if differences:
        return f"they differ in {', '.join(differences)}"
    return None if defended.is_adversarial else f"--attack {defended.attack} is no attack"


def _compare_part(part: Part, baseline: StretchMetrics, defended: StretchMetrics) -> _Effect | None:
    """Return None if the attack did not affect this part, or if it has fewer than `MIN_FRAME_COUNT` frames."""
    old = baseline.parts.get(part)
    new = defended.parts.get(part)
    if not old or not new or min(old.frames, new.frames) < MIN_FRAME_COUNT:
        return None
    if is_frozen(defended, part):
        return _Effect(0, f"froze the {part}")
    effects = list(filter(None, [_compare_drift(part, old, new, defended.unit), _compare_losses(part, old, new)]))
    if not effects:
        return None
    return _Effect(
        min(effect.removed_fraction for effect in effects), " and ".join(effect.description for effect in effects)
    )


def _compare_drift(part: Part, old: PartMetrics, new: PartMetrics, unit: str) -> _Effect | None:
    old_drift = old.drift.mean or 0
    new_drift = new.drift.mean or 0
    floor = old.floor.mean or 0
    if min(old.drift.frames, new.drift.frames) < MIN_FRAME_COUNT or old_drift <= MIN_FLOOR_RATIO * floor:
        return None
    removed = compute_removed_fraction(old_drift, floor, new_drift)
    subject = f"the {POSSESSIVES[part]} drift"
    qualifier = " above the floor" if floor else ""
    clause = f"removed {removed:.0%} of {subject}{qualifier}" if removed >= 0 else f"raised {subject}"
    return _Effect(removed, f"{clause} ({format_length(old_drift)} to {format_length(new_drift, unit)})")


def _compare_losses(part: Part, old: PartMetrics, new: PartMetrics) -> _Effect | None:
    floor = old.floor_lost_share or 0
    old_excess, new_excess = (max((metrics.lost_share or 0) - floor, 0) for metrics in (old, new))
    if max(old_excess, new_excess) < MIN_REPORTED_LOSS_FRACTION:
        return None
    clause = f"left the {POSSESSIVES[part]} losses at {new.lost_share:.0%} ({old.lost_share:.0%} before)"
    return _Effect(1 - new_excess / max(old_excess, MIN_REPORTED_LOSS_FRACTION), clause)
