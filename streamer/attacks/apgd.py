"""Auto-PGD (Croce and Hein, 2020) in the L2 norm, with AutoAttack's step schedule, restarted on each frame."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from streamer.attacks.base import Attack
from streamer.attacks.config import PerFrameConfig

if TYPE_CHECKING:
    from torch import Tensor

    from streamer.attacks.objective import Objective

INITIAL_STEP_SIZE = 2.0  # in radii of the L2 ball
MOMENTUM = 0.25  # the weight of the previous displacement
MAX_OSCILLATING_FRACTION = 0.75  # if at most this fraction of the steps raised the score, the step size is halved
# Intervals between checkpoints, as fractions of the step count.
FIRST_INTERVAL = 0.22
INTERVAL_DECREMENT = 0.03
MIN_INTERVAL = 0.06


class Apgd(Attack):
    """Maximizes the goal's score. The random start takes one query, and each further query is one step."""

    config_type = PerFrameConfig

    def change(self, objective: Objective[PerFrameConfig]) -> Tensor:
        import torch

        def evaluate(change: Tensor) -> tuple[float, Tensor]:
            variable = change.detach().requires_grad_()
            score = objective(variable)
            (gradient,) = torch.autograd.grad(score, variable)
            if not objective.count_step(gradient):  # a random direction escapes from a flat region
                gradient = objective.noise()
            return float(score.detach().nan_to_num(-math.inf)), gradient

        start = objective.rms * objective.noise()
        radius = objective.rms * start.numel() ** 0.5
        project = _create_projection(objective, radius)
        return maximize_score(evaluate, project, project(start), radius, objective.settings.queries)


def list_checkpoints(step_count: int) -> list[int]:
    """Return the numbers of the steps after which the step size may be halved."""
    interval, decrement, min_interval = (
        max(int(fraction * step_count), 1) for fraction in (FIRST_INTERVAL, INTERVAL_DECREMENT, MIN_INTERVAL)
    )
    checkpoints = [interval]
    while checkpoints[-1] + (interval := max(interval - decrement, min_interval)) <= step_count:
        checkpoints.append(checkpoints[-1] + interval)
    return checkpoints


def maximize_score(
    evaluate: Callable[[Tensor], tuple[float, Tensor]],
    project: Callable[[Tensor], Tensor],
    start: Tensor,
    radius: float,
    query_count: int,
) -> Tensor:
    """Run APGD.

    Args:
        evaluate: Returns the score at a point, and its nonzero gradient.
        project: Maps a point into the feasible set.
        start: A feasible point.
        radius: The L2 radius of the feasible set.
        query_count: The number of calls of `evaluate`.

    Returns:
        The evaluated point with the highest score. With one query, the result of its step, which is not evaluated.
    """
    if not query_count:
        return start
    step_size = INITIAL_STEP_SIZE * radius
    point = previous_point = best_point = start
    best_score, gradient = evaluate(start)
    if query_count == 1:
        return project(start + step_size * gradient / gradient.norm())
    best_gradient = gradient
    checkpoint_score = best_score
    scores = [best_score]  # since the last checkpoint
    was_halved = True
    checkpoints = list_checkpoints(query_count - 1)
    for step_number in range(1, query_count):
        target = project(point + step_size * gradient / gradient.norm())
        if step_number > 1:
            target = project(point + (1 - MOMENTUM) * (target - point) + MOMENTUM * (point - previous_point))
        previous_point = point
        point = target
        score, gradient = evaluate(point)
        scores.append(score)
        if score > best_score:
            best_score = score
            best_point = point
            best_gradient = gradient
        if step_number in checkpoints:
            increase_count = sum(later > earlier for earlier, later in pairwise(scores))
            is_oscillating = increase_count <= MAX_OSCILLATING_FRACTION * (len(scores) - 1)
            was_halved = is_oscillating or (not was_halved and best_score <= checkpoint_score)
            checkpoint_score = best_score
            scores = [score]
            if was_halved:
                step_size /= 2
                point = best_point
                gradient = best_gradient
    return best_point


def _create_projection(objective: Objective[PerFrameConfig], radius: float) -> Callable[[Tensor], Tensor]:
    """Project onto the L2 ball and the budget's local limits, which would otherwise distort the optimized result."""
    from streamer.attacks.budget import MAX_CHANGE, WINDOW_MARGIN_DB
    from streamer.attacks.projection import compute_window_gains, sum_squared_channels
    from streamer.metrics.visibility import WINDOW_SIZE

    shape = objective.settings.vae_shape
    cells_per_pixel = (math.prod(shape) / objective.observation.box.area) ** 0.5
    window_side = min(max(round(WINDOW_SIZE * cells_per_pixel), 1), *shape)
    window_limit = 3 * (window_side * objective.rms) ** 2 * 10 ** (WINDOW_MARGIN_DB / 10)

    def project(change: Tensor) -> Tensor:
        change = (change * (radius / change.norm()).clamp(max=1)).clamp(-MAX_CHANGE, MAX_CHANGE)
        gains = compute_window_gains(sum_squared_channels(change)[None], change.new_tensor(window_limit), window_side)
        return change * gains.clamp(max=1)

    return project
