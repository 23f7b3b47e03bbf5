"""The attack of adversarial training: a bank of universal perturbations, each refined by one step when it is used."""

from collections.abc import Callable
from itertools import cycle, islice

import torch
from torch import Tensor
from torch.nn import functional

from streamer.hardening.distance import Features

EPSILON_LEVELS = 3.0  # the L-infinity bound and the step size: about the budget's worst window after the codec
WARM_START_DECAY = 0.7  # a step starts from this fraction of the stored perturbation
# The perturbation's resolution relative to the crop, cycled per batch: the part may fill the frame or be distant.
PERTURBATION_SCALES = 0.5, 1.0, 0.5, 0.33
# The feature that an attack raises (1) or lowers (-1), cycled per crop. None moves the points in a random direction.
SUBGOALS: list[tuple[str, int] | None] = [("mouth", 1), ("reach", 1), ("reach", -1), None, ("mouth", 1)]
SUBGOALS += [None, ("mouth", -1), None, ("presence", -1), None]
DIRECTION_LIFETIME = 32  # in batches, so that a stored perturbation can adapt to its direction
DIRECTION_OFFSET = 0.03  # of the points' RMS radius; a larger displacement outweighs the random direction


class PerturbationBank:
    """One perturbation for each scale and each row of a batch. Crops are aligned, so it carries over to the next crop.

    Attributes:
        perturbations: For each of `PERTURBATION_SCALES`, a tensor (batch_size, 3, H, W) in 8-bit levels.
    """

    def __init__(self, batch_size: int, crop_size: tuple[int, int], seed: int, device: str) -> None:
        generator = torch.Generator().manual_seed(seed)
        sizes = [[round(scale * side) for side in crop_size] for scale in PERTURBATION_SCALES]
        self.perturbations = [torch.randn(batch_size, 3, *size, generator=generator).to(device) for size in sizes]

    def perturb_crops(
        self, crops: Tensor, clean: Features, compute_features: Callable[[Tensor], Features], batch_index: int
    ) -> Tensor:
        """Take one signed gradient step on the batch's perturbations, and return the perturbed crops.

        Args:
            crops: (batch_size, 3, H, W), from 0 to 1.
            clean: The teacher's features of `crops`.
            compute_features: The network under attack.
            batch_index: Selects the scale, the subgoals and the random directions.
        """
        scale_index = batch_index % len(self.perturbations)
        start = (WARM_START_DECAY * self.perturbations[scale_index]).requires_grad_()
        features = compute_features(_apply_perturbation(crops, start))
        drifts = _compute_directed_drifts(features, clean, batch_index - batch_index % DIRECTION_LIFETIME + scale_index)
        subgoals = cycle(subgoal for subgoal in SUBGOALS if subgoal is None or subgoal[0] in clean.values)
        scores = [
            subgoal[1] * features.values[subgoal[0]][row].mean() if subgoal else drifts[row]
            for row, subgoal in enumerate(islice(subgoals, scale_index * len(crops), (scale_index + 1) * len(crops)))
        ]
        (gradient,) = torch.autograd.grad(torch.stack(scores).sum(), start)
        stepped = start.detach() + EPSILON_LEVELS * gradient.nan_to_num().sign()
        self.perturbations[scale_index] = stepped.clamp(-EPSILON_LEVELS, EPSILON_LEVELS)
        return _apply_perturbation(crops, self.perturbations[scale_index])


def _compute_directed_drifts(perturbed: Features, clean: Features, seed: int) -> Tensor:
    """Return the (N,) mean displacements of the points, biased towards a random rotation, scaling and shear each."""
    points, clean_points = (features.values["points"].unflatten(1, (-1, 3)) for features in (perturbed, clean))
    matrices = torch.randn(len(points), 3, 3, generator=torch.Generator().manual_seed(seed)).to(points.device)
    offsets = DIRECTION_OFFSET / 3**0.5 * clean_points @ matrices
    drifts: Tensor = (points - clean_points + offsets).norm(dim=-1).mean(1)
    return drifts


def _apply_perturbation(crops: Tensor, perturbation: Tensor) -> Tensor:
    return crops + functional.interpolate(perturbation / 255, crops.shape[2:], mode="bilinear")
