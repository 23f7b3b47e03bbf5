"""A script that runs a TFLite file once under a memory limit, on Linux: `litert_dry_run.py PATH LIMIT_BYTES`.

LiteRT recomputes the shapes that a file declares, and its allocator has no limit of its own.
"""

import re
import sys
from importlib import import_module
from pathlib import Path

import numpy as np


def run_under_limit(path: Path, limit_bytes: int) -> None:
    """Run the model on random inputs. An allocation fails if it takes this process `limit_bytes` above its start."""
    import resource

    litert = import_module("ai_edge_litert.interpreter")
    used_bytes = 1024 * int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if soft_limit == resource.RLIM_INFINITY or used_bytes + limit_bytes < soft_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + limit_bytes, hard_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    interpreter = litert.Interpreter(model_content=path.read_bytes(), num_threads=1)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        max_value = 1 if np.dtype(details["dtype"]).kind == "f" else 127  # valid in every usual input range
        pixels = max_value * np.random.default_rng(0).random(details["shape"], np.float32)
        interpreter.set_tensor(details["index"], pixels.astype(details["dtype"]))
    interpreter.invoke()


if __name__ == "__main__":
    try:
        run_under_limit(Path(sys.argv[1]), int(sys.argv[2]))
    except (MemoryError, RuntimeError, ValueError) as error:
        print(" ".join(str(error).split()) or type(error).__name__)
        sys.exit(1)
