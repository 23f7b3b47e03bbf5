"""Inspects a user's ONNX file before a runtime loads it: its external data and the memory that it requests."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from streamer.errors import UserError
from streamer.estimators.graphs.memory_limit import MemoryLimit
from streamer.estimators.graphs.tensor_sizes import check_tensor_sizes
from streamer.runtime.weights import compute_sha256


class OnnxFile:
    """Parses the graph at `path`, without reading its external data.

    Attributes:
        data_paths: The external data files, sorted.
        memory_limit: The limit for a model of this size.
        node_count: The nodes in the graph, its subgraphs and its functions.

    Raises:
        UserError: If the file is corrupt, an external data file is missing or outside the model's directory, or a
            tensor is above `memory_limit`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except (DecodeError, OSError) as error:
            raise UserError(f"ONNX Runtime cannot load {path}: {error}. Export the model again.") from error
        messages = list(_iterate_messages(model))
        locations = {
            entry.value
            for message in messages
            if isinstance(message, onnx.TensorProto) and message.data_location == onnx.TensorProto.EXTERNAL
            for entry in message.external_data
            if entry.key == "location"
        }
        self.data_paths = sorted({self._resolve_location(os.fsdecode(location)) for location in locations})
        self.node_count = sum(isinstance(message, onnx.NodeProto) for message in messages)
        file_bytes = sum(file.stat().st_size for file in (path, *self.data_paths))
        self.memory_limit = MemoryLimit.from_file_size(str(path), file_bytes)
        # ONNX Runtime expands sparse tensors while it loads the file, outside its limited allocator.
        sparse_sizes = [
            self.memory_limit.check_tensor(message.dims, 8, "a sparse tensor")
            for message in messages
            if isinstance(message, onnx.SparseTensorProto)
        ]
        self.memory_limit.check_bytes(sum(sparse_sizes), "its sparse tensors")
        check_tensor_sizes(model, self.memory_limit)

    def compute_checksum(self) -> str:
        """Return the file's SHA-256 or, with external data, the SHA-256 of the digests of all its files."""
        digests = [compute_sha256(file) for file in (self._path, *self.data_paths)]
        return hashlib.sha256("".join(digests).encode()).hexdigest() if self.data_paths else digests[0]

    def _resolve_location(self, location: str) -> Path:
        data_path = self._path.parent / location
        # A download cache may link both the model and its data into one other directory.
        directories = self._path.parent.resolve(), self._path.resolve().parent
        if "\0" in location or not any(map(data_path.resolve().is_relative_to, directories)):
            raise UserError(f"{self._path} names the external data {location!r}, which is outside its directory.")
        if not os.path.isfile(data_path):  # noqa: PTH113
            raise UserError(f"{self._path} keeps its weights in {location!r}, which is missing. Copy that file too.")
        return data_path


def _iterate_messages(message: Message) -> Iterator[Message]:
    """Yield `message` and every message nested in it, without copying any tensor's bytes."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        if not isinstance(value, Message):
            for item in value:
                yield from _iterate_messages(item)
        elif message.HasField(field.name):
            yield from _iterate_messages(value)
