"""The differentiable form of a described estimator."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import ValueInfoProto
from torch import Tensor

from streamer.arrays import Array
from streamer.estimators.base import Outputs
from streamer.estimators.custom.described import DescribedEstimator
from streamer.estimators.custom.heads import ArrayOps
from streamer.estimators.custom.runtimes import FileRuntime
from streamer.estimators.graphs.builder import UnsupportedGraph
from streamer.estimators.graphs.cpu_optimization import optimize_for_cpu
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.graphs.peaks import apply_straight_through, compute_peak_weights, find_argmax_logits
from streamer.estimators.graphs.trainable import TrainableFile

# The maximum error of the torch graph against the runtime, as a fraction of the output's standard deviation.
FLOAT_TOLERANCE = 0.02
QUANTISED_TOLERANCE = 0.25


class TensorOps(ArrayOps):
    """`ArrayOps` for tensors. A peak has the value of the argmax and the gradient of a soft argmax."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._tensor_cache: dict[int, tuple[Array, Tensor]] = {}  # keyed by id; the reference prevents its reuse

    def convert_constant(self, array: Array) -> Tensor:
        if id(array) not in self._tensor_cache:
            self._tensor_cache[id(array)] = array, torch.tensor(array, dtype=torch.float32, device=self.device)
        return self._tensor_cache[id(array)][1]

    def compute_log(self, values: Any) -> Tensor:
        return torch.log(values)

    def gather_at_peak(self, scores: Any, table: Any) -> Tensor:
        return apply_straight_through(
            table.take_along_dim(scores.argmax(-1, keepdim=True), 1), compute_peak_weights(scores) @ table
        )


class DescribedNetwork:
    """A `Network` that applies `encode`, `backbone` and `decode` in turn.

    `backbone` returns the head's outputs for a batch, followed by any intermediate tensors that may be heatmaps.
    """

    has_heatmaps = False

    def __init__(
        self, estimator: DescribedEstimator, backbone: Callable[[Tensor], Sequence[Tensor]], device: str
    ) -> None:
        self.size = estimator.size
        self.repeat_edge = estimator.repeat_edge
        self.padding_level = estimator.description.padding
        self._estimator = estimator
        self._backbone = backbone
        self._get_ops = cache(TensorOps)  # per device: the module's may differ from the attack's
        self._probe = torch.from_numpy(estimator.probe).to(device).permute(2, 0, 1)[None] / 255

    def __call__(self, crops: Tensor, /) -> Outputs:
        return self.decode(self._backbone(self.encode(crops)))

    def encode(self, crops: Tensor) -> Tensor:
        """Convert RGB `crops` (N, 3, H, W), from 0 to 1, to the model's layout and normalisation."""
        matrix = self._get_ops(crops.device).convert_constant(self._estimator.input.matrix)
        image = crops.permute(0, 2, 3, 1) @ (255 * matrix[:, :3].T) + matrix[:, 3]
        return image.permute(0, 3, 1, 2) if self._estimator.input.channels_first else image

    def decode(self, outputs: Sequence[Tensor]) -> Outputs:
        """Convert the outputs of `backbone` to keypoints and, for a 2D model, heatmaps."""
        head = self._estimator.head
        joints = self._estimator.joints
        head_outputs = [output.float() for output in outputs[: head.output_count]]
        intermediates = outputs[head.output_count :]
        heatmap_candidates = (
            output for output in intermediates if output.ndim == 4 and output.shape[1] == joints.point_count
        )
        has_body_maps = self._estimator.unit == "px" and bool(joints.names)
        maps = next(heatmap_candidates, head.get_heatmaps(head_outputs)) if has_body_maps else None
        heatmaps = None if maps is None else maps[:, : len(joints.names)]
        parameters = head.decode_parameters(head_outputs)
        if parameters is None:
            points = head.decode_points(head_outputs, self._get_ops(head_outputs[0].device))
        else:
            points = head.compute_posed_points(parameters)
        return Outputs(**joints.split(points), parameters=parameters, heatmaps=heatmaps)

    def check_gradient(self) -> None:
        """Set `has_heatmaps`, and reject a model without a usable gradient, which would appear robust."""
        with torch.inference_mode(False), torch.enable_grad():
            crops = self._probe.clone().requires_grad_()
            outputs = self(crops)
            joints = next(points for points in (outputs.joints, outputs.hands, outputs.face) if points is not None)
            self.has_heatmaps = outputs.heatmaps is not None
            weights = torch.linspace(1, 2, joints.numel(), device=joints.device).reshape(joints.shape)
            gradient = (
                torch.autograd.grad(joints, crops, weights, allow_unused=True)[0] if joints.requires_grad else None
            )
        if gradient is None or not gradient.any() or not gradient.isfinite().all():
            raise UnsupportedGraph(
                f"The gradient of `joints` with respect to the input of {self._estimator.name} is missing, zero or "
                "non-finite."
            )


class FileNetwork(DescribedNetwork):
    """Runs the file's graph converted to torch, after checking it against the file's own runtime."""

    def __init__(self, estimator: DescribedEstimator, model: FileRuntime, device: str) -> None:
        converted = model.read_graph(estimator.output_indices, estimator.input.shape)
        converted.graph.output.extend(ValueInfoProto(name=name) for name in find_argmax_logits(converted.graph))
        torch_graph = TorchGraph(converted).to(device)
        if device == "cpu":
            optimize_for_cpu(torch_graph)
        super().__init__(estimator, torch_graph.run_batch, device)
        self.path = model.path
        self.checksum = estimator.checksums[model.path.name]
        self.relative_error = self._measure_relative_error(torch_graph, model)
        if not self.relative_error <= (QUANTISED_TOLERANCE if model.quantised else FLOAT_TOLERANCE):
            raise UnsupportedGraph(
                f"Its torch conversion differs from {model.name} by {self.relative_error:.0%} of the output's standard "
                "deviation."
            )

    def create_trainable_copy(self) -> TrainableFile:
        """Return a copy of `backbone` with trainable weights, to run between `encode` and `decode`."""
        return TrainableFile(self.path, self._estimator.output_indices, self._estimator.input.shape, file_layout=True)

    def _measure_relative_error(self, torch_graph: TorchGraph, model: FileRuntime) -> float:
        expected = model(self._estimator.input.encode(self._estimator.probe))
        try:
            with torch.no_grad():
                outputs = torch_graph.run_batch(self.encode(self._probe).expand(2, -1, -1, -1))
        except (NotImplementedError, TypeError, RuntimeError, LookupError, ValueError) as error:
            raise UnsupportedGraph(f"Its graph fails in torch: {error}.") from error
        # Use the median if the graph has an argmax: rounding can move a peak, and a few outputs with it.
        has_argmax = any(step.kind in ("ArgMax", "TopK") for step in torch_graph.steps)
        relative_errors = []
        for output, index in zip(outputs, self._estimator.output_indices, strict=False):
            actual = output[0].cpu().numpy().ravel()
            reference = expected[index].astype(np.float64).ravel()
            squared_errors = (actual - reference) ** 2 if actual.shape == reference.shape else np.array(np.inf)
            distance = (np.median(squared_errors) if has_argmax else squared_errors.mean()) ** 0.5
            relative_errors.append(distance / (reference.std() + 1e-6))
        return float(np.max(relative_errors))
