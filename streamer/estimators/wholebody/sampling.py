"""Samples positions and regions of feature maps, with static shapes and no host synchronisation."""

import torch
from torch import Tensor
from torch.nn import functional


def soft_argmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities of heatmaps (N, J, [depth,] H, W), and the expected cells (N, J, 2 or 3), x first."""
    probabilities = logits.float().flatten(2).softmax(2).view(logits.shape)
    axes = range(logits.ndim - 1, 1, -1)
    marginals = (probabilities.sum([other for other in axes if other != axis]) for axis in axes)
    cells = [(marginal * torch.arange(marginal.shape[2], device=logits.device)).sum(2) for marginal in marginals]
    return probabilities, torch.stack(cells, 2)


def sample_points(features: Tensor, cells: Tensor) -> Tensor:
    """Sample `features` (N, C, H, W) bilinearly at `cells` (N, J, 2 or more), x first, giving (N, J, C)."""
    height, width = features.shape[2:]
    grid = torch.stack([cells[..., 0] / (width - 1), cells[..., 1] / (height - 1)], 2) * 2 - 1
    return functional.grid_sample(features.float(), grid[:, :, None], align_corners=True)[..., 0].transpose(1, 2)


def roi_align(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """Apply RoIAlign (average, adaptive sampling, not aligned). It is separable, so it is two matrix products.

    Args:
        features: (N, C, H, W).
        boxes: (N, 4), one per map: left, top, right and bottom, in cells.
        bins: The output's side.

    Returns:
        (N, C, bins, bins).
    """
    rows = _compute_bin_weights(boxes[:, 1], boxes[:, 3], bins, features.shape[2])
    columns = _compute_bin_weights(boxes[:, 0], boxes[:, 2], bins, features.shape[3])
    return rows[:, None] @ features @ columns[:, None].transpose(2, 3)


def _compute_bin_weights(low: Tensor, high: Tensor, bins: int, length: int) -> Tensor:
    """Return (N, bins, length): each cell's weight in each bin along one axis.

    A bin averages ceil(its width) samples, so their count depends on the data. But samples are always more than half
    a cell apart, so five candidates cover all that can touch one cell, for a box of any size.
    """
    low = low.view(-1, 1, 1, 1)
    high = high.view(-1, 1, 1, 1)
    width = (high - low).clamp(min=1) / bins
    sample_count = width.ceil()
    spacing = width / sample_count
    start = low + torch.arange(bins, device=low.device).view(-1, 1, 1) * width
    cell = torch.arange(length, device=low.device).view(-1, 1)
    index = ((cell - 1 - start) / spacing - 0.5).floor().clamp(min=0) + torch.arange(5, device=low.device)
    position = start + (index + 0.5) * spacing
    is_valid = (index < sample_count) & (position >= -1) & (position <= length)
    weight = (1 - (position.clamp(0, length - 1) - cell).abs()).clamp(min=0)
    return (weight * is_valid / sample_count).sum(3)
