"""A model file as a torch module whose trained weights can be written back in the file's own layout."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.estimators.graphs.from_onnx import load_onnx, read_onnx
from streamer.estimators.graphs.from_tflite import read_tflite
from streamer.estimators.graphs.in_torch import TorchGraph

# The inputs that hold a layer's weights. Other constants, such as a coordinate grid, are not trained.
WEIGHT_INPUTS = dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"), slice(1, 3))
WEIGHT_INPUTS |= dict.fromkeys(("BatchNormalization", "LayerNormalization", "InstanceNormalization"), slice(1, 3))
WEIGHT_INPUTS |= dict.fromkeys(("FusedConv", "FusedGemm", "FusedMatMul"), slice(1, 3))


class TrainableFile(torch.nn.Module):
    """A float .tflite or .onnx file. Its parameters are in torch's layout, with a convolution's filters first.

    Args:
        path: The model file.
        output_indices: The outputs that a call returns for a batch; all if empty.
        input_shape: Static sizes for the dynamic axes of an ONNX file's input.
        file_layout: As in `read_tflite`. An ONNX file always keeps its own layout.
    """

    def __init__(
        self,
        path: Path,
        output_indices: Sequence[int] = (),
        input_shape: Sequence[int] = (),
        *,
        file_layout: bool = False,
    ) -> None:
        super().__init__()
        self.path = path
        self.file_layout = file_layout
        if path.suffix.lower() == ".onnx":
            model = read_onnx(path, output_indices, input_shape)
            float_constants = {
                initializer.name
                for initializer in model.graph.initializer
                if numpy_helper.to_array(initializer).dtype.kind == "f"
            }
        else:
            content = path.read_bytes()
            builder = read_tflite(content, native_prelu=True, file_layout=file_layout)
            names = [name for name in builder.shapes if name.startswith("output")]
            model = builder.build_model(["image"], [names[index] for index in output_indices] or names)
            float_constants = set(_list_unshared_views(builder.source_arrays, content))
        weights = [name for node in model.graph.node for name in node.input[WEIGHT_INPUTS.get(node.op_type, slice(0))]]
        # An exporter stores equal tensors once, so a bias of zeros may also serve as a mean.
        non_weight_uses = Counter(name for node in model.graph.node for name in node.input) - Counter(weights)
        self.weight_names = list(
            dict.fromkeys(name for name in weights if name in float_constants and name not in non_weight_uses)
        )
        self.graph = TorchGraph(model, self.weight_names)
        if not any(parameter.ndim > 1 for parameter in self.parameters()):
            raise UserError(f"{path} has no float weights to train. Use the model as it was before it was quantised.")

    def forward(self, batch: Tensor) -> list[Tensor]:
        return self.graph.run_batch(batch)

    def serialize(self) -> bytes:
        """Return the file with the current weights, rounded to its own precision, and otherwise unchanged."""
        trained = {name: self.graph.get_constant(name).detach().cpu().numpy() for name in self.weight_names}
        if self.path.suffix.lower() == ".onnx":
            model = load_onnx(self.path)
            for initializer in (initializer for initializer in model.graph.initializer if initializer.name in trained):
                dtype = onnx.helper.tensor_dtype_to_np_dtype(initializer.data_type)
                initializer.CopyFrom(numpy_helper.from_array(trained[initializer.name].astype(dtype), initializer.name))
            return bytes(model.SerializeToString())
        content = bytearray(self.path.read_bytes())
        views = read_tflite(content, native_prelu=True, file_layout=self.file_layout).source_arrays
        for name, weight in trained.items():
            views[name][...] = weight
        return bytes(content)


def _list_unshared_views(constants: dict[str, Array], content: bytes) -> list[str]:
    """Return the names of the float constants that are views of `content` and share no bytes with another."""
    file_bytes = np.frombuffer(content, np.uint8)
    views = {name: array for name, array in constants.items() if np.may_share_memory(array, file_bytes)}
    use_counts = Counter(array.ctypes.data for array in views.values())
    return [name for name, array in views.items() if array.dtype.kind == "f" and use_counts[array.ctypes.data] == 1]
