"""A model's perturbed input, differentiable with respect to the perturbation, behind any known defense."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from streamer.attacks import image_ops
from streamer.attacks.grid import Grid, compute_crop_matrices
from streamer.attacks.model import AttackModel, CropTransform
from streamer.attacks.threat_model import CleanPrediction
from streamer.defenses.base import BackwardApproximation, Defense, EstimatorWrapperDefense
from streamer.geometry import Crop


class FilteredFrame(NamedTuple):
    """The perturbed frame after a known defense's filter, and that filter's approximate derivative (BPDA)."""

    frame: Tensor  # (H, W, 3) uint8
    backward: BackwardApproximation | None  # None: the identity

    @classmethod
    def from_frame(cls, perturbed: Tensor, defense: Defense, random: np.random.Generator) -> Self:
        """Filter `perturbed` (H, W, 3) on the host."""
        rgb = perturbed.cpu().numpy()
        filtered = np.ascontiguousarray(defense.preprocess_frame(rgb, random))
        return cls(torch.from_numpy(filtered).to(perturbed.device), defense.approximate_backward(rgb))


def has_filter(defense: Defense | None) -> bool:
    """Return whether `defense` changes the frame's pixels before the estimator sees them."""
    defense_type = type(defense or Defense())
    is_overridden = (defense_type.preprocess_frame, defense_type.filter) != (Defense.preprocess_frame, Defense.filter)
    return is_overridden and defense_type.preprocess_frame is not EstimatorWrapperDefense.preprocess_frame


def sample_defended_crops(
    model: AttackModel, crops: Sequence[Crop | None], defense: Defense | None, random: np.random.Generator
) -> list[Crop | None]:
    """Draw the crops that a known defense might show the network in place of `crops` (EOT)."""
    views = [crop and (defense.sample_crop(crop, random, model.parts[0]) if defense else crop) for crop in crops]
    # Only a body can be mirrored, since only its joints have left and right counterparts.
    return views if model.parts == ("body",) else [crop and crop._replace(width=abs(crop.width)) for crop in views]


class ModelInput(NamedTuple):
    """How to compute N inputs of one model. It holds arrays on the host, and tensors after `move_to_device`."""

    model: AttackModel
    transform: CropTransform
    frame_to_grid: Any  # (N, 2, 3), from the frame's pixels to the perturbation's cells
    noise: Any  # (N, 3, h, w) in 8-bit levels, or None: added to the input, as a known defense would

    @classmethod
    def from_crops(
        cls,
        prediction: CleanPrediction,
        crops: Sequence[Crop | None],
        grid: Grid,
        defense: Defense | None,
        random: np.random.Generator,
        *,
        heatmaps: bool = False,
    ) -> Self:
        """Describe the inputs of `prediction.model` in `crops`, for a perturbation on `grid`."""
        model = prediction.model
        noise_images = [defense.sample_noise(model.size, random) for _ in crops] if defense else [None]
        noise = None if noise_images[0] is None else np.array(noise_images).transpose(0, 3, 1, 2)
        frame_to_grid = np.linalg.inv(compute_crop_matrices(grid.crops, grid.size))[:, :2]
        return cls(model, model.create_transform(crops, prediction.pose, heatmaps=heatmaps), frame_to_grid, noise)

    def compute_levels(self, frame: Tensor, change: Tensor, filtered: FilteredFrame | None = None) -> Tensor:
        """Return the inputs (N, 3, *size) in 8-bit levels.

        Args:
            frame: The clean frame (H, W, 3).
            change: The perturbation's values (N, 3, h, w) in 8-bit levels.
            filtered: If given, the values come from it and the gradient from its backward approximation.
        """
        added = self._sample_change(change, frame)
        if filtered:
            if backward := filtered.backward:
                sigma = backward.sigma * float(self.frame_to_grid[:, 0, :2].norm(dim=1).mean())
                blurred = self._sample_change(_apply_gaussian_blur(change, sigma), frame)
                mask = backward.passthrough_mask
                sharpness = 0 if mask is None else self._extract_crops(torch.from_numpy(mask).to(frame.device))
                added = blurred + sharpness * (added - blurred)
            frame = filtered.frame
            added = added - added.detach()
        levels = self._extract_crops(frame, self.model.padding_level) + added
        return levels if self.noise is None else levels + self.noise

    def _extract_crops(self, frame: Tensor, padding_level: int = 0) -> Tensor:
        model = self.model
        return image_ops.extract_crops(
            frame, self.transform.input_to_frame, model.size, repeat_edge=model.repeat_edge, padding_level=padding_level
        )

    def _sample_change(self, change: Tensor, frame: Tensor) -> Tensor:
        return image_ops.sample_through_frame(
            change,
            self.frame_to_grid,
            (frame.shape[0], frame.shape[1]),
            self.transform.input_to_frame,
            self.model.size,
            repeat_edge=self.model.repeat_edge,
        )


def _apply_gaussian_blur(change: Tensor, sigma: float) -> Tensor:
    rows, columns = (torch.arange(side, device=change.device) / sigma for side in change.shape[2:])
    vertical, horizontal = ((-((cells[:, None] - cells) ** 2) / 2).softmax(1) for cells in (rows, columns))
    return vertical @ change @ horizontal.T
