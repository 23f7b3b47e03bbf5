"""MediaPipe's networks, ready for inference."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.errors import UserError
from streamer.estimators.mediapipe.files import fetch
from streamer.geometry import Crop, Size
from streamer.runtime import weights
from streamer.runtime.onnx_session import HAS_ONNX_RUNTIME, OnnxSession

if TYPE_CHECKING:
    from onnx import ModelProto

GRAPH_VERSION = 6  # part of each cached graph's name: raise it when the conversion changes


class NetworkSignature(NamedTuple):
    """A network's input shape, outputs and preprocessing."""

    input: tuple[int, ...]  # without the batch axis
    outputs: dict[int, int]  # the element count of each output that inference needs, by its index in the file
    signed: bool = False  # pixels run from -1 to 1, not from 0
    fixed_point: bool = False  # see `_sample_crop_fixed_point`


SIGNATURES = {  # by network name prefix
    "pose_detection": NetworkSignature((3, 224, 224), {0: 2254 * 12, 1: 2254}, signed=True),
    "pose_landmark": NetworkSignature((3, 256, 256), {0: 39 * 5, 1: 1, 3: 39 * 64 * 64, 4: 39 * 3}),
    "palm_detection": NetworkSignature((3, 192, 192), {0: 2016 * 18, 1: 2016}),
    "hand_recrop": NetworkSignature((3, 256, 256), {0: 4}),
    "hand_landmark": NetworkSignature((3, 224, 224), {0: 21 * 3, 1: 1, 2: 1, 3: 21 * 3}),
    "face_detection": NetworkSignature((3, 128, 128), {0: 896 * 16, 1: 896}, signed=True, fixed_point=True),
    "face_landmark": NetworkSignature((3, 192, 192), {0: 468 * 3, 1: 1}),
    "face_mesh_with_irises": NetworkSignature((3, 256, 256), {0: 478 * 3, 1: 1}, fixed_point=True),
    "face_blendshapes": NetworkSignature((146, 2), {0: 52}),
}


def forward_graph(path: Path, outputs: list[int]) -> ModelProto:
    """Convert a `.tflite` network to ONNX, without its dead channels.

    Args:
        path: The `.tflite` file.
        outputs: The indices, in that file, of the outputs to keep.

    Returns:
        A model for one channels-first image, with the input `image` and the outputs `output0`, `output1` and so on.
    """
    from streamer.estimators.graphs.from_tflite import read_tflite
    from streamer.estimators.graphs.pruning import drop_dead_channels

    return drop_dead_channels(read_tflite(path)).build_model(["image"], [f"output{index}" for index in outputs])


def load_cached_session(key: list[object], build: Callable[[], ModelProto], device: str) -> OnnxSession:
    """Open a session on a cached ONNX graph, building the graph on a cache miss.

    Args:
        key: Every value that the graph depends on. They form the file name.
        build: Builds the graph.
        device: `cpu` or `cuda`.
    """
    name = f"onnx/{'-'.join(map(str, key))}-v{GRAPH_VERSION}.onnx"
    return OnnxSession(
        weights.get_or_build_cached_file(name, lambda target: target.write_bytes(build().SerializeToString())), device
    )


class TfliteNetwork:
    """A network that computes only the outputs in its signature."""

    def __init__(self, name: str, path: Path, checksum: str, device: str) -> None:
        self.path = path
        self.checksum = checksum
        self.signature = next(signature for prefix, signature in SIGNATURES.items() if name.startswith(prefix))
        outputs = list(self.signature.outputs)
        self.run: Callable[[Array], list[Array]]
        if device == "cuda":
            from streamer.estimators.graphs.on_cuda import CudaGraphSession

            self.run = CudaGraphSession(forward_graph(path, outputs))
            self.device = device
        elif HAS_ONNX_RUNTIME:
            session = load_cached_session([name, checksum[:8], *outputs], lambda: forward_graph(path, outputs), device)
            self.run = session.__call__
            self.device = session.device
        else:
            from streamer.estimators.graphs.in_torch import TorchGraph

            self.run = TorchGraph(forward_graph(path, outputs)).to(device).run_on_arrays
            self.device = device

    def validate_outputs(self) -> None:
        """Run a random input. Raises ValueError if the outputs are non-finite or do not match the signature."""
        outputs = self.run(np.random.default_rng(0).random((1, *self.signature.input), np.float32))
        sizes = [output.size for output in outputs]
        expected = list(self.signature.outputs.values())
        if sizes != expected:
            raise ValueError(f"its outputs hold {sizes} values, not {expected}")
        if not all(np.isfinite(output).all() for output in outputs):
            raise ValueError("its outputs are not finite")


class CropNetwork(TfliteNetwork):
    """A network whose input is a square crop of a frame."""

    def __init__(self, name: str, path: Path, checksum: str, device: str) -> None:
        super().__init__(name, path, checksum, device)
        self.side = self.signature.input[-1]
        self.repeat_edge = "detection" not in name

    def __call__(self, rgb: Rgb, crop: Crop) -> list[Array]:
        """Run the network on `crop` of the frame `rgb`, and return its outputs without the batch axis."""
        sample_crop = _sample_crop_fixed_point if self.signature.fixed_point else Crop.cut
        pixels = sample_crop(crop, rgb, (self.side, self.side), repeat_edge=self.repeat_edge)
        image = np.array([cv2.split(pixels)], np.float32)
        image *= 1 / 127.5 if self.signature.signed else 1 / 255
        return [output[0] for output in self.run(image - 1 if self.signature.signed else image)]

    def to_frame(self, points: Array, crop: Crop) -> Array:
        """Convert `points`, (..., 2 or more) in input pixels of `crop`, to (..., 2) in frame pixels."""
        return crop.to_frame(points[..., :2], (self.side, self.side))


def _sample_crop_fixed_point(crop: Crop, image: Array, size: Size, *, repeat_edge: bool) -> Array:
    """Like `Crop.cut`, with positions rounded to 1/32 pixel as in Google's build. This affects blendshapes."""
    rows, columns = np.ogrid[: size[0], : size[1]]
    x, y = (np.add(a * columns + c, b * rows, dtype=np.float32) for a, b, c in crop.compute_affine_matrix(size))
    border = cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT
    integer_map, fraction_map = cv2.convertMaps(x, y, cv2.CV_16SC2)
    return cv2.remap(image, integer_map, fraction_map, cv2.INTER_LINEAR, borderMode=border)


class NetworkLoader:
    """Loads networks by name, and records their checksums.

    Args:
        device: `cpu` or `cuda`.
        overrides: The user's files by network name. Other networks are Google's.
        origin: The directory or bundle that contains `overrides`, for error messages.
    """

    def __init__(self, device: str, overrides: Mapping[str, Path] | None = None, origin: Path | None = None) -> None:
        self.device = device
        self.overrides = overrides or {}
        self.origin = origin
        self.checksums: dict[str, str] = {}  # of the loaded files, by file name

    def load_crop_network(self, name: str) -> CropNetwork:
        return self.load_network(name, CropNetwork)

    def load_network[NetworkType: TfliteNetwork](self, name: str, network_type: type[NetworkType]) -> NetworkType:
        """Load the network `name` as a `network_type`. Raises UserError if the user's file for it is invalid."""
        path = self.overrides.get(name)
        network = (
            self._load_override(name, path, network_type) if path else network_type(name, *fetch(name), self.device)
        )
        self.checksums[network.path.name] = network.checksum
        return network

    def _load_override[NetworkType: TfliteNetwork](
        self, name: str, path: Path, network_type: type[NetworkType]
    ) -> NetworkType:
        try:
            network = network_type(name, path, weights.compute_sha256(path), self.device)
            network.validate_outputs()
        except Exception as error:  # a damaged file can fail anywhere in the reader or the runtime
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise UserError(f"{path.name} in {self.origin} is not MediaPipe's network of that name: {cause}.") from None
        return network
