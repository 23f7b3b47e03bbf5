"""Projects a perturbation onto the budget and quantizes it. All of it is tensor work, with no read by the host."""

import torch
from torch import Tensor

from streamer.attacks import image_ops
from streamer.attacks.budget import MAX_CHANGE, WINDOW_TARGET_FRACTION, Budget
from streamer.metrics.visibility import MAX_PIXEL_VALUE, WINDOW_SIZE
from streamer.runtime.cuda import compile_for_cuda

DITHER_AMPLITUDE = 0.1  # of the gain; without it, equal magnitudes, as in a sign pattern, would all round up together
SAMPLE_COUNT = 1024  # pixels on which the gain is searched
CANDIDATE_COUNT = 8  # intervals per round of the search
SEARCH_ROUND_COUNT = 5
MAX_GAIN_OCTAVES = 10  # above the gain that would use the budget without any limit or rounding
MIN_BUDGET_FRACTION = 0.965  # that the search aims to use, allowing for the sampling error


def sum_squared_channels(change: Tensor) -> Tensor:
    """Reduce (..., 3, h, w) to the squared norm of each pixel, (..., h, w)."""
    red, green, blue = change.unbind(-3)
    return (red * red).addcmul_(green, green).addcmul_(blue, blue)


def compute_window_gains(energy: Tensor, limit: Tensor, window_side: int) -> Tensor:
    """Return each pixel's largest gain (N, h, w) that keeps all windows over it within `limit`.

    Args:
        energy: The squared change of each pixel, (N, h, w).
        limit: The largest sum of `energy` over one window.
        window_side: In pixels.
    """
    peaks = image_ops.compute_window_peaks(image_ops.compute_window_sums(energy, window_side), window_side)
    return (limit / peaks.clamp_(min=1e-12)).sqrt_()


@compile_for_cuda
def project_to_budget(frame: Tensor, change: Tensor, budget: Budget, window_side: int = WINDOW_SIZE) -> Tensor:
    """Add `change` to `frame`, scaled to use the budget and never exceed it, after rounding and clipping.

    Where a window would exceed its limit the change is attenuated, and the gain elsewhere rises to compensate.

    Args:
        frame: (H, W, 3) uint8.
        change: (3, H, W), at any scale.
        budget: The limits.
        window_side: In pixels.

    Returns:
        (H, W, 3) uint8.
    """
    source = image_ops.split_channels(frame).short()
    energy = sum_squared_channels(change).nan_to_num_(0, 0)
    dither = 1 - DITHER_AMPLITUDE * _create_dither_pattern(energy)
    max_gains = torch.full_like(energy, 1e9)  # without a window limit, only MAX_CHANGE bounds a pixel
    if budget.window is not None:
        max_gains = compute_window_gains(energy[None], WINDOW_TARGET_FRACTION * budget.window, window_side)[0]
    gains = dither.mul_(max_gains.clamp(max=_search_gain(source, change, energy, dither, max_gains, budget.total)))
    levels = (change * gains).nan_to_num_(0, 0, 0).round_().clamp_(-MAX_CHANGE, MAX_CHANGE).short()
    levels = levels.add_(source).clamp_(0, MAX_PIXEL_VALUE).sub_(source)
    squared_levels = sum_squared_channels(levels).float()
    if budget.window is not None:  # where rounding exceeded the limit, one level less is below the unrounded value
        is_over = image_ops.compute_window_sums(squared_levels[None], window_side) > budget.window
        levels -= levels.sign() * image_ops.compute_window_peaks(is_over.byte(), window_side).short()
    # If the sampled gain was too large, the top rows are left unchanged.
    row_fits = squared_levels.sum(1).flip(0).cumsum(0).flip(0) <= budget.total * (1 - 1e-5)
    levels *= row_fits.short()[:, None]
    return image_ops.merge_channels(levels.add_(source).byte())


def add_unbounded(frame: Tensor, change: Tensor) -> Tensor:
    """Return `frame` (H, W, 3) plus `change` (3, H, W), rounded and clipped to uint8 with no budget."""
    perturbed = image_ops.split_channels(frame) + change.nan_to_num(0, 0, 0)
    return image_ops.merge_channels(perturbed.round_().clamp_(0, MAX_PIXEL_VALUE).byte())


def _create_dither_pattern(like: Tensor) -> Tensor:
    """Return a fixed low-discrepancy pattern from 0 to 1, of the shape (h, w) of `like`."""
    rows, columns = (torch.arange(side, device=like.device) for side in like.shape)
    return (0.7548777 * rows[:, None] + 0.5698403 * columns).frac_()


def _search_gain(
    source: Tensor, change: Tensor, energy: Tensor, dither: Tensor, max_gains: Tensor, total: Tensor
) -> Tensor:
    """Return the gain whose quantized change has the squared sum `total`, estimated by importance sampling."""
    unconstrained_gain = (total / energy.sum().clamp(min=1e-30)).sqrt()
    importance = (max_gains.clamp(max=4 * unconstrained_gain).square_() * energy).flatten()
    cumulative = importance.cumsum(0)
    ranks = torch.arange(SAMPLE_COUNT, device=source.device)
    indices = torch.searchsorted(cumulative, (ranks + 0.5) * cumulative[-1] / SAMPLE_COUNT)
    indices = indices.clamp_(max=len(cumulative) - 1)
    weights = cumulative[-1] / SAMPLE_COUNT / importance[indices].clamp(min=1e-30)
    values = change.flatten(1)[:, indices] * dither.flatten()[indices]
    pixels = source.flatten(1)[:, indices]
    headroom = torch.where(values > 0, MAX_PIXEL_VALUE - pixels, pixels).clamp(max=MAX_CHANGE)
    magnitudes = values.abs()
    sampled_max_gains = max_gains.flatten()[indices]
    gain = unconstrained_gain / 4
    octaves = float(MAX_GAIN_OCTAVES + 2)
    for _ in range(SEARCH_ROUND_COUNT):
        octaves /= CANDIDATE_COUNT
        candidates = gain * torch.exp2(octaves * (ranks[: CANDIDATE_COUNT - 1] + 1))
        levels = (
            (magnitudes * torch.minimum(candidates[:, None, None], sampled_max_gains)).round_().clamp_(max=headroom)
        )
        deviation, mean = torch.std_mean(levels.square_().sum(1) * weights, 1)
        lower_bounds = SAMPLE_COUNT * mean - 2 * SAMPLE_COUNT**0.5 * deviation.clamp(max=mean * 4)
        gain = gain * torch.exp2(octaves * (lower_bounds <= MIN_BUDGET_FRACTION * total).sum())
    return gain
