"""Vector-Jacobian products (VJPs): a network's outputs and the gradient with respect to its input, in one pass."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.estimators.base import Network, Outputs
from streamer.geometry import Crop

# A scalar that is linear in the outputs, so that its gradient with respect to them is known before the forward pass.
LinearObjective = Callable[[Outputs], Tensor]
# Maps one row of `VjpResult.tracking`, the crop that produced it and the frame's time (s) to the tracker's next crop.
CropPredictor = Callable[[list[Array], Crop, float], Crop]
CAPTURABLE_PACKAGES = "streamer.estimators.mediapipe.", "streamer.estimators.wholebody.", "streamer.bench."


class VjpResult(NamedTuple):
    """The result of one forward and backward pass.

    Attributes:
        outputs: The network's outputs, detached.
        gradient: (N, 3, H, W), the objective's gradient with respect to the crops.
        tracking: The raw outputs from which the estimator's tracker computes its next crop.
    """

    outputs: Outputs
    gradient: Tensor
    tracking: tuple[Tensor, ...] = ()


@runtime_checkable
class FusedNetwork(Protocol):
    """A network whose forward and backward passes form one graph, which is faster than autograd."""

    def vjp(self, crops: Tensor, objective: LinearObjective, /, *, exact: bool, heatmaps: bool) -> VjpResult:
        """Return the outputs for `crops` and the gradient of `objective`, up to a positive factor.

        Args:
            crops: (N, 3, H, W), in the range 0 to 1.
            objective: The scalar to differentiate.
            exact: If false, return an approximation that transfers better to other crops.
            heatmaps: Whether `objective` reads `Outputs.heatmaps`.
        """

    def create_crop_predictor(self) -> CropPredictor | None:
        """Return a crop predictor with fresh state, or None if the network's tracker is unknown."""


def compute_eager_vjp(network: Network, crops: Tensor, objective: LinearObjective) -> VjpResult:
    """Return the outputs of `network` for `crops` (N, 3, H, W) and the gradient of `objective`, through autograd."""
    with torch.enable_grad():
        crops = crops.detach().requires_grad_()
        outputs = network(crops)
        (gradient,) = torch.autograd.grad(objective(outputs), crops, materialize_grads=True)
    return VjpResult(Outputs(*(None if output is None else output.detach() for output in outputs)), gradient)


def is_capturable(network: Network) -> bool:
    """Return whether `network` may run inside a CUDA graph capture, which holds for built-in networks only.

    A user's network can keep its weights on the CPU or call `.item()`, and either makes a capture fail. The test is on
    the defining module, so that a user's subclass of a built-in network is excluded too.
    """
    return type(network).__module__.startswith(CAPTURABLE_PACKAGES)
