"""A regressor combined with the body model, for gradients, inference in torch, and export to ONNX."""

import warnings
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from streamer.arrays import Array
from streamer.body.smplx_model import SmplxModel
from streamer.estimators.base import Outputs
from streamer.estimators.wholebody.joints import BODY_INDICES, FACE_INDICES, HAND_INDICES
from streamer.geometry import Size
from streamer.runtime.cuda import TensorFunction, capture_cuda_graph, use_half_precision
from streamer.runtime.tensors import upload


def create_inference_function(
    regressor: nn.Module, device: str, postprocess: TensorFunction = lambda *outputs: outputs
) -> TensorFunction:
    """Return a function that runs `regressor`, then `postprocess` on its outputs.

    On a GPU it is one CUDA graph, with `regressor` in half precision and `postprocess` in single precision.
    """
    regress = use_half_precision(regressor, device)
    return capture_cuda_graph(lambda crops: postprocess(*regress(crops)), device)


class RegressorWithBodyModel(nn.Module):
    def __init__(self, regressor: nn.Module, body: SmplxModel) -> None:
        super().__init__()
        self.regressor = regressor
        self.body = body

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return SMPL-X's joints (N, 127, 3), the parameters (N, 179) and the translation (N, 3)."""
        return self.apply_body_model(*self.regressor(crops))

    def apply_body_model(self, *regression: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs of `forward` from the fields of a `Regression`."""
        rotations, betas, expression, translation, *_ = regression
        parameters = torch.cat([rotations.flatten(1), betas, expression], 1)
        return self.body.compute_joints(rotations, betas, expression), parameters, translation


class WholeBodyNetwork(nn.Module):
    """The differentiable `Network` of a whole-body estimator."""

    repeat_edge = False
    body_joints: Tensor
    hand_joints: Tensor

    def __init__(self, regressor: nn.Module, body: SmplxModel, size: Size) -> None:
        super().__init__()
        self.size = size
        self.model = RegressorWithBodyModel(regressor, body).eval()
        self.register_buffer("body_joints", torch.tensor(BODY_INDICES))
        self.register_buffer("hand_joints", torch.tensor(HAND_INDICES).flatten())

    def forward(self, crops: Tensor) -> Outputs:
        joints, parameters, _ = self.model(crops)
        hands = joints.index_select(1, self.hand_joints).unflatten(1, (2, -1))
        return Outputs(joints.index_select(1, self.body_joints), parameters, hands, joints[:, FACE_INDICES])

    @torch.no_grad()
    def infer(self, crops: Array) -> list[Array]:
        """Return the exported file's outputs for `crops` (N, 3, *size): joints, parameters and translation."""
        return [
            output.cpu().numpy() for output in self._inference_function(upload(crops, self.body_joints.device.type))
        ]

    @cached_property
    def _inference_function(self) -> TensorFunction:
        return create_inference_function(
            self.model.regressor, self.body_joints.device.type, self.model.apply_body_model
        )

    def export(self, path: Path) -> None:
        """Write an ONNX file for a batch of one. Above 2 GB, the weights go to additional files beside `path`."""
        with warnings.catch_warnings(action="ignore"):  # tracer warnings about constant shapes, which are intended
            # The tracing exporter needs no further package.
            torch.onnx.export(
                self.model,
                (torch.zeros(1, 3, *self.size, device=self.body_joints.device),),
                str(path),
                input_names=["crops"],
                output_names=["joints", "parameters", "translation"],
                opset_version=17,
                dynamo=False,
            )
