"""A trainable copy of one of an estimator's networks."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.custom.gradients import FileNetwork
from streamer.estimators.graphs.trainable import TrainableFile
from streamer.estimators.mediapipe.gradients import LandmarkNetwork
from streamer.hardening.distance import Features, extract_features
from streamer.pose import Part

CHANNEL_MIXING_OPS = "Conv", "ConvTranspose", "Gemm", "MatMul"


class TrainableWeight(NamedTuple):
    values: Tensor
    step_scale: Tensor  # the RMS of each filter: batch norm is folded in, so the layers' magnitudes differ


class Student(torch.nn.Module):
    """The network of `estimator` for `part`, with frozen weights until a `Trainer` updates them."""

    def __init__(self, estimator: Estimator, part: Part) -> None:
        super().__init__()
        if part not in estimator.parts:
            raise UserError(f"{estimator.name} has no {part}. Choose --part from: {', '.join(estimator.parts)}.")
        network = estimator.networks().get(part)
        if isinstance(network, LandmarkNetwork):
            self.file = TrainableFile(network.path)
            steps = self.file.graph.steps  # scores are trained as logits, whose gradients do not vanish
            steps[:] = [step._replace(function=torch.clone) if step.kind == "Sigmoid" else step for step in steps]
            # Also match the deeper blocks, which carry far more information than a few landmarks.
            blocks = [step.outputs[0] for step in steps if step.kind == "Add"]
            self._output_count = len(self.file.graph.outputs)
            self.file.graph.outputs += blocks[len(blocks) * 3 // 5 :: max(len(blocks) // 5, 1)]
        elif isinstance(network, FileNetwork):
            self.file = network.create_trainable_copy()
        else:
            raise UserError(
                f"{estimator.name} cannot be hardened. Give MediaPipe, a .task bundle, or a .onnx or .tflite file."
            )
        self.network = network
        self.part = part
        self.requires_grad_(False)

    def forward(self, crops: Tensor, kernels: AbstractContextManager[Any] | None = None) -> Features:
        """Return the features of `crops` (N, 3, H, W), from 0 to 1, computed under the context `kernels`.

        All outputs of a MediaPipe network are included, since an app may read those that posedrift does not.
        """
        if isinstance(self.network, FileNetwork):
            raw = self.file(self.network.encode(crops))
            return extract_features(raw, self.network.decode(raw), self.part)
        with kernels or nullcontext():
            raw = [output.float() for output in self.file.graph(crops)]
        outputs = self.network.decode({head: raw[head] for head in self.network.shapes})
        return extract_features(raw[: self._output_count], outputs, self.part, raw[self._output_count :])

    def list_trainable_weights(self) -> list[TrainableWeight]:
        """Return the weights of the channel-mixing layers. Gradients for depthwise filters would triple the time."""
        weights = {}
        for step in self.file.graph.steps:
            names = [name for name in step.inputs[1:3] if name in self.file.weight_names]
            if step.kind not in CHANNEL_MIXING_OPS or not names:
                continue
            filters, *bias = map(self.file.graph.get_constant, names)
            if filters.ndim < 2 or (filters.ndim == 4 and filters.shape[1] == 1):
                continue
            step_scale = filters.square().mean(list(range(1, filters.ndim)), keepdim=True).sqrt()
            weights[names[0]] = TrainableWeight(filters, step_scale)
            if bias:  # an output's bias holds the mean shape, which is far larger than any update that it needs
                weights[names[1]] = TrainableWeight(bias[0], bias[0].square().mean().sqrt().minimum(filters[0].norm()))
        return list(weights.values())
