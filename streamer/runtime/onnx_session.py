"""Runs ONNX files on ONNX Runtime."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from streamer.arrays import Array
from streamer.runtime.capture_lock import CAPTURE_LOCK
from streamer.runtime.devices import count_network_threads

HAS_ONNX_RUNTIME = find_spec("onnxruntime") is not None


class OnnxSession:
    """An ONNX Runtime session that is called with its inputs in the graph's order.

    Args:
        path: The .onnx file.
        device: `cpu` or `cuda`.
        config_entries: Further session options, by ONNX Runtime's keys.

    Attributes:
        session: The underlying `InferenceSession`.
        device: Where it runs: `cpu` also if `cuda` was requested and the CUDA provider is missing.
    """

    def __init__(self, path: Path, device: str, config_entries: Mapping[str, str] | None = None) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # on Windows
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count_network_threads()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for key, value in (config_entries or {}).items():
            options.add_session_config_entry(key, value)
        providers: list[tuple[str, dict[str, int]]] = [("CPUExecutionProvider", {})]
        if device == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            # TF32 rounds float32 to a 10-bit significand, so a GPU would score different poses from a CPU.
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        with CAPTURE_LOCK.hold_shared():
            self.session = onnxruntime.InferenceSession(path, options, providers=providers)
        # An available provider can still fail to load.
        self.device = "cuda" if "CUDAExecutionProvider" in self.session.get_providers() else "cpu"
        self._input_names = [value.name for value in self.session.get_inputs()]
        self._bindings: dict[tuple[tuple[int, ...], ...], tuple[Any, list[Any]]] = {}

    def __call__(self, *inputs: Array) -> list[Array]:
        if self.device == "cuda":
            with CAPTURE_LOCK.hold_shared():
                return self._run_with_binding([np.ascontiguousarray(array) for array in inputs])
        return list(self.session.run(None, dict(zip(self._input_names, inputs, strict=True))))

    def _run_with_binding(self, inputs: list[Array]) -> list[Array]:
        """Run through I/O binding, on device buffers that are allocated once per combination of input shapes."""
        import onnxruntime

        shapes = tuple(array.shape for array in inputs)
        if shapes not in self._bindings:
            binding = self.session.io_binding()
            buffers = [onnxruntime.OrtValue.ortvalue_from_numpy(array, self.device) for array in inputs]
            for name, buffer in zip(self._input_names, buffers, strict=True):
                binding.bind_ortvalue_input(name, buffer)
            for output in self.session.get_outputs():
                binding.bind_output(output.name, self.device)
            self._bindings[shapes] = binding, buffers
        binding, buffers = self._bindings[shapes]
        for buffer, array in zip(buffers, inputs, strict=True):
            buffer.update_inplace(array)
        self.session.run_with_iobinding(binding)
        return list(binding.copy_outputs_to_cpu())
