"""An estimator from the user's ONNX or TFLite file."""

from functools import cached_property
from pathlib import Path

import numpy as np

from streamer.errors import UserError
from streamer.estimators.base import Network
from streamer.estimators.custom.described import DescribedEstimator
from streamer.estimators.custom.description import MOVENET_DESCRIPTION, Description, find_description, read_description
from streamer.estimators.custom.runtimes import FileRuntime, LiteRt, OnnxRuntime
from streamer.runtime.weights import compute_sha256

RUNTIMES = {".onnx": OnnxRuntime, ".tflite": LiteRt}
# The inputs are those of Lightning and Thunder.
MOVENET_INPUT_SHAPES = [(1, 192, 192, 3), (1, 256, 256, 3)]
MOVENET_DTYPES = "uint8", "int32", "float32"
MOVENET_OUTPUT_SHAPE = (1, 1, 17, 3)


class FileEstimator(DescribedEstimator):
    """Loads a model file and the description NAME.yaml beside it. MoveNet needs no description."""

    model: FileRuntime

    def __init__(self, path: Path, device: str) -> None:
        if not path.is_file():
            raise UserError(f"{path} is not a file. Check the path of the model.")
        description_path = find_description(path)
        description = read_description(description_path) if description_path else None
        model = RUNTIMES[path.suffix.lower()](path, device)
        super().__init__(
            path.name,
            model,
            description or _infer_description(model),
            str(description_path or path.with_suffix(".yaml")),
        )
        self.family = self.name if description_path else "movenet"
        self.checksums |= {path.name: model.compute_checksum()}
        if description_path:
            self.checksums[description_path.name] = compute_sha256(description_path)
        self._requested_device = device

    def network(self) -> Network:
        return self._network

    @cached_property
    def _network(self) -> Network:
        from streamer.estimators.custom.gradients import FileNetwork
        from streamer.estimators.graphs.builder import UnsupportedGraph

        try:
            network = FileNetwork(self, self.model, self._requested_device)
            network.check_gradient()
        except UnsupportedGraph as error:
            raise UserError(
                f"{self.model.path} gives no gradients. {error} Test it with --access query or --access transfer."
            ) from error
        return network


def _infer_description(model: FileRuntime) -> Description:
    """Return the description of a known model, identified by its input and output shapes."""
    for shape in MOVENET_INPUT_SHAPES:
        if [(spec.shape, spec.dtype) for spec in model.inputs] in [[(shape, dtype)] for dtype in MOVENET_DTYPES]:
            dtype = model.inputs[0].dtype
            if [output.shape for output in model(np.zeros(shape, dtype))] == [MOVENET_OUTPUT_SHAPE]:
                return (
                    MOVENET_DESCRIPTION
                    if dtype != "float32"
                    else MOVENET_DESCRIPTION.model_copy(update={"range": (0, 255)})
                )
    raise UserError(
        f"{model.path} needs a description in {model.path.with_suffix('.yaml')}. Its one required line names the "
        "model's joints in order, as in `joint_names: [left_hip, right_hip, left_knee, ...]` or `joint_names: coco-17`."
    )
