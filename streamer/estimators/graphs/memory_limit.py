"""The limit on the memory that a model file may request. A file of a few bytes can describe a tensor of any size."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple, Self

from streamer.errors import UserError

LIMIT_VARIABLE = "POSEDRIFT_MODEL_MEMORY_MIB"
MIB = 2**20
BASE_LIMIT_BYTES = 2048 * MIB
LIMIT_BYTES_PER_FILE_BYTE = 16  # a network with more weights has larger activations
MAX_LIMIT_MIB = 10**9


class MemoryLimit(NamedTuple):
    """The bytes that the tensors of the model `model_name` may occupy."""

    model_name: str
    byte_count: int

    @classmethod
    def from_file_size(cls, model_name: str, file_bytes: int) -> Self:
        """Return the limit for a model whose files have `file_bytes`, or the limit that `LIMIT_VARIABLE` sets."""
        text = os.environ.get(LIMIT_VARIABLE)
        if not text:
            return cls(model_name, BASE_LIMIT_BYTES + LIMIT_BYTES_PER_FILE_BYTE * file_bytes)
        if not text.isdecimal() or not 1 <= float(text) <= MAX_LIMIT_MIB:
            raise UserError(f"{LIMIT_VARIABLE} must be an integer from 1 to {MAX_LIMIT_MIB}, not {text!r}.")
        return cls(model_name, int(text) * MIB)

    def describe(self) -> str:
        """Return the end of an error message, which names the limit and its override."""
        return f"the memory limit of {self.byte_count // MIB} MiB. If you trust the file, raise {LIMIT_VARIABLE}."

    def check_bytes(self, byte_count: int, purpose: str) -> None:
        """Raise UserError if `byte_count`, needed for `purpose`, is above the limit."""
        if byte_count > self.byte_count:
            size = f"{byte_count // MIB} MiB" if byte_count <= MAX_LIMIT_MIB * MIB else f"over {MAX_LIMIT_MIB} MiB"
            raise UserError(f"{self.model_name} needs {size} for {purpose}, above {self.describe()}")

    def check_tensor(self, shape: Sequence[int], item_bytes: int, role: str) -> int:
        """Return the tensor's size in bytes. Raise UserError, naming its `role`, if that is above the limit."""
        byte_count = math.prod(shape) * item_bytes
        self.check_bytes(byte_count, f"{role} of shape {list(shape)}")
        return byte_count
