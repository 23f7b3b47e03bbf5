"""Validity checks: the conditions under which a low drift proves nothing.

Each `check_*` function returns a sentence with the cause and the remedy, or None if the stretch passes. A check takes
effect by being listed in one of the three functions below, according to its scope.
"""

import math
from collections.abc import Iterator, Sequence

from streamer.metrics.fidelity import get_size_fraction_per_mm, has_enough_motion
from streamer.metrics.formatting import format_frame_count
from streamer.metrics.limits import MIN_FLOOR_RATIO as MIN_FLOOR_RATIO
from streamer.metrics.limits import MIN_FRAME_COUNT as MIN_FRAME_COUNT
from streamer.metrics.limits import (
    PART_SCALES,
    Limits,
    add_default_limits,
    compute_loss_margin,
    list_metric_values,
    resolve_limits,
)
from streamer.metrics.measures import METRIC_PARTS, get_metric_label
from streamer.metrics.stretch_metrics import PartMetrics, ScoreMetrics, StretchMetrics
from streamer.pose import Part

MIN_LINK_PSNR_DB = 34.5  # below this the codec alone moved real poses by 25 to 100 mm
MIN_STEPS_PER_FRAME = 0.5  # below this a live attack is starved
MIN_BODY_TRAVEL = {"mm": 1.0, "px": 0.3}  # the jitter of real estimators is several times as large
MIN_MOVING_FRAME_COUNT = 5
MAX_UNSTABLE_FRACTION = 0.2  # of the detections, that noise or a defense alone may flip or lose
MIN_FOLLOWER_SLOPE = 0.3  # of an estimator's motion on MediaPipe's
MIN_DEFENDED_SLOPE = 0.5  # of a defended estimator's motion on its undefended motion
MAX_DEFENSE_ERROR_RATIO = 2  # of its error on clean video to the limit; smoothing alone reaches 1.2 on fast hands
MAX_MEASURE_ERROR_FRACTION = 0.5  # of its undefended mean, by which a defense may change a measure,
MIN_MEASURE_ERROR_RATIO = 0.3  # unless that change is below this multiple of the measure's limit


def list_validity_problems(stretch: StretchMetrics, limits: Limits | None, parts: Sequence[Part]) -> list[str]:
    """Return every reason why the stretch cannot show that `parts` are within `limits`."""
    if problem := find_data_problem(stretch):
        return [problem]
    return [*filter(None, [find_attack_problem(stretch)]), *list_validity_warnings(stretch, parts, limits)]


def find_data_problem(stretch: StretchMetrics) -> str | None:
    """Return the first reason why the stretch can have no verdict at all."""
    return check_link_quality(stretch) or check_frame_count(stretch)


def find_attack_problem(stretch: StretchMetrics) -> str | None:
    """Return the first reason why the attack was too weak to show that any part is robust."""
    if not stretch.aimed:
        return None
    checks = (check_changed_frames, check_step_count, check_gradients, check_access, check_adaptive_attack)
    return next(filter(None, (check(stretch) for check in checks)), None)


def list_validity_warnings(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None = None) -> list[str]:
    """Return every reason why a low drift in `parts` would prove nothing.

    A metric without a limit in `limits` is checked against its default limit.
    """
    parts = [part for part in parts if part in stretch.parts]
    checks = (check_defense_cost, check_estimator_motion, check_floor, check_attacked_parts, check_step_rate)
    return [warning for check in checks if (warning := check(stretch, parts, limits))]


def check_link_quality(stretch: StretchMetrics) -> str | None:
    """Fail if the link degraded the control stream below `MIN_LINK_PSNR_DB`."""
    if stretch.link_psnr_db is None or stretch.link_psnr_db >= MIN_LINK_PSNR_DB:
        return None
    return (
        f"The link wrecked the control stream, which arrived at {stretch.link_psnr_db:.1f} dB where "
        f"{MIN_LINK_PSNR_DB:g} are needed, so raise --bitrate or lower --fps or --max-side."
    )


def check_frame_count(stretch: StretchMetrics) -> str | None:
    """Fail if no part has `MIN_FRAME_COUNT` frames with a drift, unless the attack caused that by losing a part."""
    frame_count = max((part.drift.frames for part in stretch.parts.values()), default=0)
    if frame_count >= MIN_FRAME_COUNT or any(map(is_lost_beyond_floor, stretch.parts.values())):
        return None
    if not stretch.frames.read:
        return "No video arrived, so check that the camera is connected and allowed, or that the source is sending."
    if not stretch.frames.received:
        return "No frame got through the link, so check the network and the receiver."
    undetected_count = sum(stretch.status[name] for name in ("nobody", "lost_control", "unsure"))
    remedy = "run for longer"
    if undetected_count:
        remedy = (
            f"nobody was clearly in view on {format_frame_count(undetected_count)}; if the person is small in the "
            "frame, point at them with --person X,Y (fractions of its width and height)"
        )
    return f"Too few frames had a drift, {frame_count} where {MIN_FRAME_COUNT} are needed: {remedy}."


def check_changed_frames(stretch: StretchMetrics) -> str | None:
    """Fail if every frame was sent unchanged."""
    return None if stretch.changed_frames else "The attack changed no frame, so it tested nothing."


def check_step_count(stretch: StretchMetrics) -> str | None:
    """Fail if the attack made no gradient step and no query, as noise does."""
    if stretch.steps or stretch.queries.total:
        return None
    return "The attack made no gradient step and no query, so a low drift shows nothing about what an attacker can do."


def check_gradients(stretch: StretchMetrics) -> str | None:
    """Fail if more than half of the steps had a zero or NaN gradient."""
    if stretch.failed_steps <= stretch.steps / 2:
        return None
    return f"{stretch.failed_steps:,} of {stretch.steps:,} steps of the attack failed (zero or NaN gradients)."


def check_access(stretch: StretchMetrics) -> str | None:
    """Fail if the attack fell back to a weaker threat model than the requested one."""
    requested = stretch.settings.get("access")
    if not (requested and stretch.access and requested != stretch.access and stretch.is_guided):
        return None
    return (
        f"The estimator offers no {requested} access, so the attack ran with the weaker {stretch.access} access; "
        f"give --access {stretch.access} if that is the test you want."
    )


def check_adaptive_attack(stretch: StretchMetrics) -> str | None:
    """Fail if there is a defense and the attack was not adaptive."""
    if stretch.is_adversarial and stretch.defense != "none" and not stretch.is_adaptive:
        return "The attack did not know the defence. Repeat the run with --adaptive before you rely on it."
    return None


def check_defense_cost(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None = None) -> str | None:
    """Fail if the defense destroys the clean signal of any of `parts`."""
    damages = "; ".join(list_defense_damages(stretch, parts, limits))
    return f"The defence destroys the clean signal: with no attack, it {damages}." if damages else None


def list_defense_damages(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None) -> Iterator[str]:
    """Yield a predicate for each part or measure whose control stream no longer follows the undefended estimator.

    A limit in `limits` can raise the tolerated error above that of the default limit, but not lower it.
    """
    default_limits = add_default_limits(None, stretch)
    given_limits = resolve_limits(limits)
    for name, cost in stretch.defense_cost.items():
        part = METRIC_PARTS[name]
        if part not in parts or cost.frames < MIN_FRAME_COUNT:
            continue
        label = get_metric_label(name)
        error = cost.mean_error or 0
        limit = max(default_limits.get(name, math.inf), given_limits.get(name, 0))
        max_error = MAX_DEFENSE_ERROR_RATIO * limit
        if cost.reference_mean is not None:
            max_change = max(MAX_MEASURE_ERROR_FRACTION * cost.reference_mean, MIN_MEASURE_ERROR_RATIO * limit)
            max_error = min(max_error, max_change)
        scale = 1 if stretch.unit == "mm" else stretch.all_parts[part].px_per_mm
        if name == part and cost.lost_fraction > MAX_UNSTABLE_FRACTION:
            yield f"loses the {label} in {cost.lost_fraction:.0%} of the detections"
        elif scale and has_enough_motion(name, cost, scale) and (cost.motion_slope or 0) < MIN_DEFENDED_SLOPE:
            yield f"keeps {cost.motion_slope:z.0%} of the motion of the {label}"
        elif error > max_error:
            reference = "" if cost.reference_mean is None else f" from {cost.reference_mean:.1f} {stretch.unit}"
            yield f"moves the {label} by {error:.1f} {stretch.unit}{reference}"


def check_estimator_motion(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None = None) -> str | None:
    """Fail if any of `parts` is frozen, or does not follow the motion that MediaPipe sees."""
    if frozen_parts := " and ".join(part for part in parts if is_frozen(stretch, part)):
        return f"The estimator is frozen: its {frozen_parts} hardly varied though the picture moved."
    for part in parts:
        if is_ignoring_motion(stretch, part):
            slope = stretch.follower_fidelity[part].motion_slope
            return (
                f"The estimator does not follow the person: its {part} shows {slope:z.0%} of the motion that MediaPipe "
                f"sees in the control stream, where {MIN_FOLLOWER_SLOPE:.0%} are needed."
            )
    return None


def check_floor(stretch: ScoreMetrics, parts: Sequence[Part], limits: Limits | None = None) -> str | None:
    """Fail if noise alone exceeds a limit of any of `parts`, or flips or loses the part too often."""
    remedy = "so this video cannot tell an attack from noise. Use a clearer view of one person, or --person"
    for metric in list_metric_values(stretch, add_default_limits(limits, stretch)):
        if metric.part not in parts or metric.floor is None or metric.frame_count < MIN_FRAME_COUNT:
            continue
        if metric.name != "lost" and metric.is_floor_exceeded:
            limit = "limit" if metric.name in resolve_limits(limits) else "default limit"
            return (
                f"{metric.description} was {metric.format_value(metric.floor, 1)} under noise alone, above the {limit} "
                f"of {metric.format_limit()}, {remedy}."
            )
        if metric.name == "lost":
            flipped_fraction = (stretch.floor_flipped_share or 0) if metric.part == "body" else 0
            unstable_fraction = metric.floor + (1 - metric.floor) * flipped_fraction
            if unstable_fraction > MAX_UNSTABLE_FRACTION:
                verb = "flipped or lost" if flipped_fraction else "lost"
                return f"Noise alone {verb} the {metric.part} on {unstable_fraction:.0%} of the frames, {remedy}."
    return None


def check_attacked_parts(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None = None) -> str | None:
    """Fail if any of `parts` was in view and is a part of the goal, but the attack never made a step on it."""
    if not (stretch.aimed and stretch.steps):  # the checks of the attack report these
        return None
    goal_parts = stretch.parts if stretch.settings.get("goal") == "all" else stretch.aimed
    unattacked_parts = " and ".join(
        part
        for part in parts
        if part in goal_parts
        and stretch.parts[part].frames >= MIN_FRAME_COUNT
        and not (part in stretch.aimed and (stretch.parts[part].steps or is_starved(stretch, part)))
    )
    if not unattacked_parts:
        return None
    return (
        f"In view but never attacked: the {unattacked_parts}. Use an access or surrogates with gradients for it, or "
        "leave it out of --goal or --max-drift."
    )


def check_step_rate(stretch: StretchMetrics, parts: Sequence[Part], limits: Limits | None = None) -> str | None:
    """Fail if the attack on any of `parts` was starved."""
    rates = [
        f"{part} {_compute_step_rate(stretch, part):.2f}"
        for part in parts
        if part in stretch.aimed and stretch.parts[part].drift.frames >= MIN_FRAME_COUNT and is_starved(stretch, part)
    ]
    if not rates:
        return None
    return (
        f"The attack was starved (steps a frame: {', '.join(rates)}; {MIN_STEPS_PER_FRAME} are needed), so that "
        "drift is only a lower bound; repeat the run with --every-frame."
    )


def is_ignoring_motion(stretch: StretchMetrics, part: Part) -> bool:
    """Return whether the part did not follow the motion seen by the MediaPipe that tracks for the estimator."""
    fidelity = stretch.follower_fidelity.get(part)
    return (
        fidelity is not None
        and fidelity.frames >= MIN_FRAME_COUNT
        and has_enough_motion(part, fidelity, get_size_fraction_per_mm(part))
        and (fidelity.motion_slope or 0) < MIN_FOLLOWER_SLOPE
    )


def is_frozen(stretch: StretchMetrics, part: Part) -> bool:
    """Return whether the part stayed near its first pose in the control stream, although the image changed."""
    travel = stretch.parts[part].travel
    min_travel = MIN_BODY_TRAVEL[stretch.unit] * PART_SCALES[part]
    return travel.frames >= MIN_MOVING_FRAME_COUNT and travel.mean is not None and travel.mean < min_travel


def is_starved(stretch: StretchMetrics, part: Part) -> bool:
    """Return whether a live attack took fewer than `MIN_STEPS_PER_FRAME` steps on the part, which must have frames."""
    return stretch.live and stretch.is_guided and _compute_step_rate(stretch, part) < MIN_STEPS_PER_FRAME


def is_lost_beyond_floor(metrics: PartMetrics) -> bool:
    """Return whether a part was lost more often than the floor stream's losses explain."""
    return (metrics.lost_share or 0) > compute_loss_margin(metrics)


def _compute_step_rate(stretch: StretchMetrics, part: Part) -> float:
    """Return the steps on the part per frame that showed it, rounded down to hundredths."""
    metrics = stretch.parts[part]
    step_count = metrics.steps if stretch.steps else stretch.vae_seeds  # an attack by the VAE alone has no other steps
    return 100 * step_count * stretch.frames.scored // (stretch.frames.read * metrics.frames) / 100
