"""An estimator from the user's torch module."""

import dataclasses
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.config.plugins import wrap_user_code_errors
from streamer.errors import UserError
from streamer.estimators.base import Network
from streamer.estimators.custom.described import DescribedEstimator
from streamer.estimators.custom.description import validate_description
from streamer.estimators.custom.gradients import DescribedNetwork
from streamer.estimators.custom.runtimes import InputSpec, Runtime
from streamer.estimators.graphs.builder import UnsupportedGraph

MAX_OUTPUT_DEPTH = 8  # of nested containers, which may be cyclic
_mode_lock = threading.Lock()


class TorchRuntime(Runtime):
    """Runs a torch module in eval mode, with the dtype and device of its weights."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self._active_call_count = 0
        self._saved_modes: list[tuple[torch.nn.Module, bool]] = []
        self.model_name = type(module).__name__
        float_tensors = (
            tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point()
        )
        self._reference_tensor = next(float_tensors, torch.zeros(())).detach()
        self.device = self._reference_tensor.device.type
        self.inputs = [InputSpec((None, 3, None, None), "float32", "a batch of images")]

    def __call__(self, batch: Array) -> list[Array]:
        with torch.no_grad():
            return [output.float().cpu().numpy() for output in self.run_module(torch.from_numpy(batch))]

    def run_module(self, batch: Tensor) -> list[Tensor]:
        """Return the module's output tensors, in the order of `output_names`."""
        failure_message = f"{self.model_name} failed on an input of shape {tuple(batch.shape)}"
        with wrap_user_code_errors(failure_message), self._use_eval_mode():
            result = self.module(batch.to(self._reference_tensor).contiguous())
        outputs = _flatten_outputs(result)
        if not outputs:
            raise UserError(
                f"{self.model_name} returned a {type(result).__name__}. It must return one tensor or several."
            )
        self.output_names = [".".join(path) for path in outputs]
        self.top_level_output_count = sum(len(path) == 1 for path in outputs)
        return [output.to(batch.device) for output in outputs.values()]

    @contextmanager
    def _use_eval_mode(self) -> Iterator[None]:
        """Switch to eval mode, and restore each submodule's mode after the last concurrent call has returned."""
        with _mode_lock:
            if not self._active_call_count:
                self._saved_modes = [(module, getattr(module, "training", False)) for module in self.module.modules()]
                if any(is_training for _, is_training in self._saved_modes):
                    self.module.eval()
            self._active_call_count += 1
        try:
            yield
        finally:
            with _mode_lock:
                self._active_call_count -= 1
                if not self._active_call_count:
                    for module, is_training in self._saved_modes:  # parents precede their children
                        if getattr(module, "training", False) != is_training:
                            module.train(is_training)


def _flatten_outputs(result: Any) -> dict[tuple[str, ...], Tensor]:
    """Return the tensors in nested sequences, mappings and dataclasses by their key paths, breadth first."""
    outputs = {}
    queue: deque[tuple[tuple[str, ...], Any]] = deque([((), [result] if isinstance(result, Tensor) else result)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, Tensor):
            outputs[path] = value
        elif len(path) < MAX_OUTPUT_DEPTH:
            queue.extend(((*path, str(key)), item) for key, item in _list_items(value))
    return outputs


def _list_items(container: Any) -> list[tuple[Any, Any]]:
    if isinstance(container, Mapping):
        return list(container.items())
    if isinstance(container, list | tuple):
        return list(zip(getattr(container, "_fields", range(len(container))), container, strict=True))
    if dataclasses.is_dataclass(container):
        return [(field.name, getattr(container, field.name)) for field in dataclasses.fields(container)]
    return []


class ModuleEstimator(DescribedEstimator):
    """A module from (N, 3, H, W) to the outputs of any head, with the keys of a description file as keywords.

    The module runs on the device that its weights are on. Each call switches it to eval mode, then restores its mode.
    """

    model: TorchRuntime

    def __init__(self, module: torch.nn.Module, **description: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise UserError(f"ModuleEstimator takes a torch.nn.Module, not a {type(module).__name__}.")
        model = TorchRuntime(module)
        source = "ModuleEstimator's keywords"
        super().__init__(model.model_name, model, validate_description(description, source), source)

    def list_default_output_names(self) -> list[str]:
        """Nested tensors, such as auxiliary feature maps, are candidates only if none is at the top level."""
        return self.model.output_names[: self.model.top_level_output_count or None]

    def network(self) -> Network:
        return self._network

    @cached_property
    def _network(self) -> Network:
        def run_backbone(batch: Tensor) -> list[Tensor]:
            outputs = self.model.run_module(batch)
            return [outputs[index] for index in self.output_indices]

        network = DescribedNetwork(self, run_backbone, self.device)
        try:
            network.check_gradient()
        except UnsupportedGraph as error:
            raise UserError(
                f"{self.name} gives no gradients. {error} Leave out its argmax, detach or no_grad, or use query access."
            ) from error
        return network
