"""MediaPipe's landmark networks with gradients. Each implements `Network` and `FusedNetwork`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.estimators.base import Outputs
from streamer.estimators.gradients import CropPredictor, LinearObjective, VjpResult
from streamer.estimators.mediapipe.body import (
    HEATMAP,
    JOINT_COUNT,
    LANDMARKS,
    PRESENCE,
    WORLD,
    compute_alignment_crop,
    create_crop_filter,
    refine_with_heatmaps,
)
from streamer.estimators.mediapipe.networks import load_cached_session
from streamer.estimators.mediapipe.parts import EYE_CORNER_DISTANCE_M, EYE_CORNERS
from streamer.geometry import Crop, Size
from streamer.runtime.onnx_session import HAS_ONNX_RUNTIME

if TYPE_CHECKING:
    from onnx import ModelProto

SKIP_GRADIENT_GAIN = 0.8  # the `branch_gain` of `graphs.backward`, for gradients that need not be exact
OPTIONAL_BODY_HEAD_SHAPES = {LANDMARKS: (195,), HEATMAP: (39, 64, 64)}
HAND_WORLD = 3
HAND_CROP_SIDE_M = 0.22  # typical
HAND_PIXELS_PER_DEPTH_UNIT = 2.5
Heads = dict[int, Tensor]  # raw outputs by their index in the .tflite file; a presence score is its logit
VjpFunction = Callable[..., Sequence[Tensor]]  # (crops, one cotangent per head) to (heads, gradient)


class LandmarkNetwork(ABC):
    """A landmark network from a .tflite file.

    Attributes:
        size: The input's height and width.
        shapes: The shape of each head that `decode` reads, without the batch axis.
        tracking_heads: The heads that the crop predictor reads.
    """

    size: Size
    shapes: ClassVar[dict[int, tuple[int, ...]]]
    tracking_heads: tuple[int, ...] = ()
    repeat_edge = True
    has_heatmaps = False

    def __init__(self, path: Path, checksum: str, device: str) -> None:
        self.path = path
        self.checksum = checksum
        self.device = device
        self._vjp_functions: dict[tuple[object, ...], VjpFunction] = {}

    @abstractmethod
    def decode(self, heads: Heads) -> Outputs:
        """Convert raw heads to keypoints. The map must be linear, up to one positive factor."""

    def create_crop_predictor(self) -> CropPredictor | None:
        """See `FusedNetwork`."""
        return None

    def __call__(self, crops: Tensor, /) -> Outputs:
        return self.decode(dict(zip(self.shapes, self._forward_module(crops), strict=True)))

    def vjp(self, crops: Tensor, objective: LinearObjective, *, exact: bool, heatmaps: bool) -> VjpResult:
        """See `FusedNetwork`."""
        shapes = self.shapes | ({HEATMAP: OPTIONAL_BODY_HEAD_SHAPES[HEATMAP]} if heatmaps else {})
        with torch.enable_grad():
            zeros = {head: crops.new_zeros(len(crops), *shape, requires_grad=True) for head, shape in shapes.items()}
            score = objective(self.decode(zeros))
            cotangents = torch.autograd.grad(score, list(zeros.values()), materialize_grads=True)
        key = tuple(shapes), 1.0 if exact else SKIP_GRADIENT_GAIN
        if key not in self._vjp_functions:
            self._vjp_functions[key] = self._build_vjp_function(*key)
        *results, gradient = self._vjp_functions[key](crops, *cotangents)
        heads = dict(zip(dict.fromkeys([*shapes, *self.tracking_heads]), results, strict=True))
        outputs = self.decode({head: heads[head] for head in shapes})
        return VjpResult(outputs, gradient, tuple(heads[head] for head in self.tracking_heads))

    @cached_property
    def _forward_module(self) -> torch.nn.Module:
        from streamer.estimators.graphs.in_torch import TorchGraph

        return TorchGraph(build_graph(self.path, tuple(self.shapes), None)).to(self.device)

    def _build_vjp_function(self, heads: tuple[int, ...], branch_gain: float) -> VjpFunction:
        extra_shapes = {head: OPTIONAL_BODY_HEAD_SHAPES[head] for head in self.tracking_heads if head not in heads}
        build = partial(build_graph, self.path, heads, branch_gain, tuple(extra_shapes))
        if self.device != "cpu" or not HAS_ONNX_RUNTIME:
            from streamer.estimators.graphs.on_cuda import build_fused_graph

            return build_fused_graph(build(), self.device)
        cache_key = [self.path.stem, self.checksum[:8], *heads, "vjp", branch_gain, *extra_shapes]
        session = load_cached_session(cache_key, build, "cpu")

        def run_session(crops: Tensor, *cotangents: Tensor) -> list[Tensor]:
            """Run one crop at a time. A crop whose cotangents are all zero, such as an absent hand's, is skipped."""
            shapes = *(cotangent.shape[1:] for cotangent in cotangents), *extra_shapes.values(), crops.shape[1:]
            results = [torch.zeros(len(crops), *shape) for shape in shapes]
            for index in range(len(crops)):
                inputs = [tensor[index : index + 1].contiguous().numpy() for tensor in (crops, *cotangents)]
                if len(crops) == 1 or any(cotangent.any() for cotangent in inputs[1:]):
                    for result, output in zip(results, session(*inputs), strict=True):
                        result[index] = torch.from_numpy(output[0])
            return results

        return run_session


class BodyNetwork(LandmarkNetwork):
    """The pose landmark network. `smooths_crop` and `heatmap_radius` must equal those of its tracker."""

    size = 256, 256
    shapes: ClassVar = {WORLD: (117,), PRESENCE: (1,)}
    has_heatmaps = True
    tracking_heads = LANDMARKS, HEATMAP

    def __init__(
        self, path: Path, checksum: str, device: str, *, smooths_crop: bool = True, heatmap_radius: int = 4
    ) -> None:
        super().__init__(path, checksum, device)
        self._smooths_crop = smooths_crop
        self._heatmap_radius = heatmap_radius

    def create_crop_predictor(self) -> CropPredictor:
        smooth = create_crop_filter()

        def predict_crop(heads: list[Array], crop: Crop, time_s: float) -> Crop:
            landmarks, heatmaps = heads
            alignment_rows = slice(JOINT_COUNT, JOINT_COUNT + 2)
            points = landmarks.reshape(-1, 5)[alignment_rows, :2]
            points = refine_with_heatmaps(points, heatmaps[alignment_rows], self.size[0], self._heatmap_radius)
            points = crop.to_frame(points, self.size)
            return compute_alignment_crop(
                smooth(points, time_s, 2 * math.dist(*points)) if self._smooths_crop else points
            )

        return predict_crop

    def decode(self, heads: Heads) -> Outputs:
        joints = heads[WORLD].unflatten(1, (-1, 3))[:, :JOINT_COUNT]
        heatmaps = heads[HEATMAP][:, :JOINT_COUNT] if HEATMAP in heads else None
        return Outputs(joints, presence=heads[PRESENCE].flatten(), heatmaps=heatmaps)


class HandNetwork(LandmarkNetwork):
    """The hand landmark network. Its screen landmarks are scaled to approximate metres."""

    size = 224, 224
    shapes: ClassVar = {HAND_WORLD: (63,), PRESENCE: (1,), LANDMARKS: (63,)}

    def decode(self, heads: Heads) -> Outputs:
        world, screen = (heads[head].unflatten(1, (1, 21, 3)) for head in (HAND_WORLD, LANDMARKS))
        pixels = torch.cat([screen[..., :2], HAND_PIXELS_PER_DEPTH_UNIT * screen[..., 2:]], -1)
        screen_hands = pixels * HAND_CROP_SIDE_M / self.size[0]
        return Outputs(hands=world, presence=heads[PRESENCE].flatten(), screen_hands=screen_hands)


class FaceNetwork(LandmarkNetwork):
    """The face mesh network. The mesh is scaled to metres by the distance between its outer eye corners."""

    size = 192, 192
    shapes: ClassVar = {0: (1404, 1, 1), PRESENCE: (1, 1, 1)}

    def decode(self, heads: Heads) -> Outputs:
        mesh = heads[0].reshape(len(heads[0]), -1, 3)
        right, left = EYE_CORNERS
        eye_distance = (mesh[:, right] - mesh[:, left]).detach().norm(dim=1).clamp(min=1)
        scale = EYE_CORNER_DISTANCE_M / eye_distance
        return Outputs(face=mesh * scale[:, None, None], presence=heads[PRESENCE].flatten())


def build_graph(
    path: Path, heads: tuple[int, ...], branch_gain: float | None, extra_heads: tuple[int, ...] = ()
) -> ModelProto:
    """Convert a .tflite file to a pruned ONNX graph whose presence output is a logit.

    Args:
        path: The .tflite file.
        heads: The indices of the outputs to compute and to differentiate.
        branch_gain: None for the forward pass alone. Otherwise the backward pass is appended, with this gain on the
            residual branches.
        extra_heads: Outputs that a graph with a backward pass also returns, without differentiating them.
    """
    from streamer.estimators.graphs.backward import append_backward_pass
    from streamer.estimators.graphs.from_tflite import read_tflite
    from streamer.estimators.graphs.pruning import drop_dead_channels

    graph = drop_dead_channels(read_tflite(path))
    outputs = [f"output{head}" for head in heads]
    for node in graph.nodes:
        if node.op_type == "Sigmoid":  # occurs only on a presence score, where it would make the gradient vanish
            node.op_type = "Identity"
    if branch_gain is None:
        return graph.build_model(["image"], outputs)
    return append_backward_pass(graph, outputs, branch_gain, [f"output{head}" for head in extra_heads])
