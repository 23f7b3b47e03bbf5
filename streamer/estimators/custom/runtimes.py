"""Runs a user's model on the runtime that it ships with. All scored poses come from here."""

import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.estimators.graphs.memory_limit import MemoryLimit
from streamer.runtime.devices import count_network_threads
from streamer.runtime.onnx_session import HAS_ONNX_RUNTIME, OnnxSession
from streamer.runtime.weights import compute_sha256

if TYPE_CHECKING:
    from onnx import ModelProto

ONNX_TYPES = {"tensor(float)": "float32"} | {f"tensor({dtype})": dtype for dtype in ("float16", "uint8", "int32")}
ARENA_LIMIT_MESSAGE = "is smaller than requested bytes"  # ONNX Runtime has no error class for it
ARENA_LOCK = threading.Lock()  # a session takes the process's last registered arena
DRY_RUN_SCRIPT = Path(__file__).with_name("litert_dry_run.py")


class InputSpec(NamedTuple):
    shape: tuple[int | None, ...]  # None for a dynamic axis
    dtype: str  # the NumPy name
    display_text: str  # name, type and shape as the runtime reports them
    quantisation: tuple[float, int] | None = None  # scale and zero point


class Runtime(ABC):
    """Runs a model on one image."""

    model_name: str  # for error messages
    device = "cpu"
    inputs: list[InputSpec]
    output_names: list[str]

    @abstractmethod
    def __call__(self, batch: Array) -> list[Array]:
        """Return all outputs for a batch of one image."""


class FileRuntime(Runtime):
    name: str
    quantised = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_name = str(path)

    def compute_checksum(self) -> str:
        """Return a SHA-256 digest that covers the graph and all its weights."""
        return compute_sha256(self.path)

    @abstractmethod
    def read_graph(self, output_indices: Sequence[int], input_shape: Sequence[int]) -> ModelProto:
        """Return the subgraph of `output_indices` for `input_shape`, with input and outputs in the file's layout."""


class OnnxRuntime(FileRuntime):
    name = "ONNX Runtime"

    def __init__(self, path: Path, device: str) -> None:
        super().__init__(path)
        if not HAS_ONNX_RUNTIME:
            raise UserError("An ONNX model needs ONNX Runtime. Run `pip install onnxruntime`, or onnxruntime-gpu.")
        from streamer.estimators.graphs.onnx_file import OnnxFile

        self._file = OnnxFile(path)
        try:
            self._session = self._open_limited_session(device)
        except Exception as error:  # ONNX Runtime's errors share no base class
            self._raise_if_over_limit(error)
            raise UserError(f"ONNX Runtime cannot load {path}: {error} Export the model again.") from error
        self.device = self._session.device
        session = self._session.session
        self.output_names = [node_arg.name for node_arg in session.get_outputs()]
        self.inputs = [
            InputSpec(
                _parse_dynamic_shape(node_arg.shape),
                ONNX_TYPES.get(node_arg.type, ""),
                f"{node_arg.name}: {node_arg.type} {node_arg.shape}",
            )
            for node_arg in session.get_inputs()
        ]

    def __call__(self, batch: Array) -> list[Array]:
        try:
            return self._session(batch)
        except Exception as error:
            self._raise_if_over_limit(error)
            raise

    def compute_checksum(self) -> str:
        return self._file.compute_checksum()

    def read_graph(self, output_indices: Sequence[int], input_shape: Sequence[int]) -> ModelProto:
        from streamer.estimators.graphs.from_onnx import read_onnx

        model = read_onnx(self.path, output_indices, input_shape)
        self.quantised = any("QuantizeLinear" in node.op_type or "QLinear" in node.op_type for node in model.graph.node)
        return model

    def _open_limited_session(self, device: str) -> OnnxSession:
        """Open a session whose CPU allocator refuses a request above the limit, whatever its size depends on."""
        import onnxruntime

        limit_bytes = self._file.memory_limit.byte_count
        memory_info = onnxruntime.OrtMemoryInfo(
            "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
        )
        # Constant folding bypasses the arena, so each node may fold only its fraction of the limit.
        max_folded_bytes = max(limit_bytes // (self._file.node_count + 1), 1)
        config_entries = {
            "session.use_env_allocators": "1",
            "optimization.constant_folding_max_output_size_in_bytes": str(max_folded_bytes),
        }
        with ARENA_LOCK:
            onnxruntime.create_and_register_allocator(memory_info, onnxruntime.OrtArenaCfg({"max_mem": limit_bytes}))
            return OnnxSession(self.path, device, config_entries)

    def _raise_if_over_limit(self, error: Exception) -> None:
        if ARENA_LIMIT_MESSAGE in str(error):
            raise UserError(f"{self.path} requests tensors above {self._file.memory_limit.describe()}") from error


class LiteRt(FileRuntime):
    name = "LiteRT"

    def __init__(self, path: Path, device: str) -> None:
        super().__init__(path)
        if find_spec("ai_edge_litert") is None:
            raise UserError("A TFLite model needs LiteRT. Run `pip install ai-edge-litert`.")
        from streamer.estimators.graphs.tflite_file import check_declared_sizes

        litert = import_module("ai_edge_litert.interpreter")
        self._lock = threading.Lock()  # the streams share the interpreter, which is stateful
        try:
            content = path.read_bytes()
            limit = MemoryLimit.from_file_size(str(path), len(content))
            check_declared_sizes(content, limit)
            self._interpreter = litert.Interpreter(model_content=content, num_threads=count_network_threads())
            _check_dry_run(path, limit)
            self._interpreter.allocate_tensors()
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(f"LiteRT cannot load {path} ({str(error).strip()}). Export the model again.") from error
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self.output_names = [details["name"] for details in self._outputs]
        self.inputs = []
        for details in self._inputs:
            shape = details["shape"].tolist()
            dtype = np.dtype(details["dtype"]).name
            self.inputs.append(
                InputSpec(tuple(shape), dtype, f"{details['name']}: {dtype} {shape}", _get_quantisation(details))
            )

    def __call__(self, batch: Array) -> list[Array]:
        with self._lock:
            self._interpreter.set_tensor(self._inputs[0]["index"], batch)
            self._interpreter.invoke()
            outputs = [
                (self._interpreter.get_tensor(details["index"]), _get_quantisation(details))
                for details in self._outputs
            ]
        return [
            (value.astype(np.float32) - quantisation[1]) * quantisation[0] if quantisation else value
            for value, quantisation in outputs
        ]

    def read_graph(self, output_indices: Sequence[int], input_shape: Sequence[int]) -> ModelProto:
        from streamer.estimators.graphs.from_tflite import read_tflite

        tensors = self._interpreter.get_tensor_details()
        self.quantised = any(details["quantization_parameters"]["scales"].size for details in tensors)
        builder = read_tflite(self.path, native_prelu=True, file_layout=True)
        return builder.build_model(["image"], [f"output{index}" for index in output_indices])


def _check_dry_run(path: Path, limit: MemoryLimit) -> None:
    """Raise UserError unless LiteRT runs the file within `limit`, in a subprocess. Only Linux enforces such a limit."""
    if sys.platform != "linux":
        return
    command = [sys.executable, "-P", str(DRY_RUN_SCRIPT), str(path), str(limit.byte_count)]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        cause = result.stdout.strip() or f"exit status {result.returncode}"
        raise UserError(f"LiteRT cannot run {path} ({cause}). The model is invalid, or exceeds {limit.describe()}")


def _parse_dynamic_shape(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(length if isinstance(length, int) and length > 0 else None for length in shape)


def _get_quantisation(details: dict[str, Any]) -> tuple[float, int] | None:
    scale, zero_point = details["quantization"]
    return (scale, zero_point) if scale else None
