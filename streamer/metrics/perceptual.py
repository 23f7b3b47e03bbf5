"""LPIPS and FID, from torchmetrics, which downloads the AlexNet and Inception weights on first use."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from streamer.arrays import Array, Rgb
from streamer.errors import UserError

LPIPS_CLASS = "torchmetrics.image.lpip:LearnedPerceptualImagePatchSimilarity"
FID_CLASS = "torchmetrics.image.fid:FrechetInceptionDistance"
FID_FEATURE_COUNT = 2048
MIN_LPIPS_SIDE = 32  # AlexNet's pooling reduces a smaller image to zero size


@cache
def load_perceptual_networks(device: str) -> tuple[Any, Any]:
    """Return the LPIPS metric and FID's Inception network on `device`. Raises `UserError` if either is unavailable."""
    try:
        lpips = resolve_name(LPIPS_CLASS)("alex", normalize=True)
        return lpips.to(device), resolve_name(FID_CLASS)(FID_FEATURE_COUNT).inception.to(device)
    except (ImportError, RuntimeError) as error:  # a torchvision built for another torch raises the latter
        raise UserError(
            f"LPIPS and FID cannot be loaded: {error}. Install posedrift[perceptual], with a torchvision built for "
            "your torch, or omit --perceptual."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot download the weights for LPIPS and FID: {error}. Put them in {torch.hub.get_dir()}/checkpoints "
            "(docs/paper.md lists them), or omit --perceptual."
        ) from None


def _convert_to_batch(rgb: Rgb, device: str) -> Tensor:
    return torch.tensor(rgb, device=device).permute(2, 0, 1)[None]


@torch.no_grad()
def compute_lpips(image: Rgb, other_image: Rgb, device: str) -> float | None:
    """Return the LPIPS distance of two (H, W, 3) uint8 images, or None if a side is below `MIN_LPIPS_SIDE`."""
    if min(image.shape[:2]) < MIN_LPIPS_SIDE:
        return None
    metric = load_perceptual_networks(device)[0]
    metric.reset()
    return float(metric(_convert_to_batch(image, device) / 255, _convert_to_batch(other_image, device) / 255))


@torch.no_grad()
def extract_fid_features(rgb: Rgb, device: str) -> Array:
    """Return the (2048,) Inception features of an (H, W, 3) uint8 image, for `FidAccumulator`."""
    features: Array = load_perceptual_networks(device)[1](_convert_to_batch(rgb, device))[0].cpu().numpy()
    return features


class FidAccumulator:
    """Accumulates the moments of precomputed features, so that workers need not return images."""

    def __init__(self, feature_count: int = FID_FEATURE_COUNT) -> None:
        identity: Any = torch.nn.Identity()
        identity.num_features = feature_count
        self._metric = resolve_name(FID_CLASS)(identity)
        self._pair_count = 0

    def add(self, clean_features: Array, perturbed_features: Array) -> None:
        self._metric.update(torch.tensor(clean_features)[None], real=True)
        self._metric.update(torch.tensor(perturbed_features)[None], real=False)
        self._pair_count += 1

    def compute_fid(self) -> float | None:
        """Return the FID, or None with fewer than two pairs."""
        return max(float(self._metric.compute()), 0.0) if self._pair_count > 1 else None
