"""Reads data pickles (3DPW, SMPL) without running code from them."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray

from streamer.arrays import Array
from streamer.errors import UserError


class _ArrayStub:
    """Receives the pickled state of an object whose class is never imported."""

    def to_array(self) -> Array:
        raise NotImplementedError


class _Chumpy(_ArrayStub):
    def to_array(self) -> Array:
        return np.asarray(vars(self)["x"])


class _Csr(_ArrayStub):
    layout = "csr_array"

    def to_array(self) -> Array:
        from scipy import sparse

        state = vars(self)
        array_type = getattr(sparse, type(self).layout)
        matrix = array_type((state["data"], state["indices"], state["indptr"]), shape=state["_shape"])
        matrix.check_format()  # SciPy trusts the indices when it makes a dense copy
        return np.asarray(matrix.toarray())


class _Csc(_Csr):
    layout = "csc_array"


class _Coo(_ArrayStub):
    def to_array(self) -> Array:
        from scipy import sparse

        state = vars(self)
        coordinates = state.get("coords") or (state["row"], state["col"])
        return np.asarray(sparse.coo_array((state["data"], coordinates), shape=state["_shape"]).toarray())


def _create_array_from_buffer(data: bytes, dtype: Any, shape: tuple[int, ...], order: Any, axes: Any = None) -> Array:
    flat = np.frombuffer(data, dtype)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


_NUMPY_GLOBALS = {
    ("multiarray", "_reconstruct"): lambda *_: np.empty(0),  # its state follows
    ("multiarray", "scalar"): multiarray.scalar,
    ("numeric", "_frombuffer"): _create_array_from_buffer,
}
_BUILTIN_GLOBALS = {"object": object, "set": set, "frozenset": frozenset, "complex": complex, "bytes": lambda: b""}
_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): None,  # only ever an argument; called, it could view any bytes as pointers
    ("chumpy.ch", "Ch"): _Chumpy,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # Python 3's bytes in protocols 0 to 2
    **{(module, "_reconstructor"): lambda cls, *_: object.__new__(cls) for module in ("copy_reg", "copyreg")},
    **{(module, name): cls for module in ("__builtin__", "builtins") for name, cls in _BUILTIN_GLOBALS.items()},
    **{
        (f"numpy.{core}.{part}", name): call
        for core in ("core", "_core")
        for (part, name), call in _NUMPY_GLOBALS.items()
    },
    **{
        (f"scipy.sparse.{private}{layout}", f"{layout}_{style}"): cls
        for layout, cls in (("csr", _Csr), ("csc", _Csc), ("coo", _Coo))
        for private in ("", "_")
        for style in ("matrix", "array")
    },
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it names {f'{module}.{name}'!r}, which is not plain data and was not run")
        return _ALLOWED_GLOBALS[module, name]


def _resolve_stubs(value: Any, memo: dict[int, Any]) -> Any:
    """Replace each stub with its array. `memo` preserves shared references, so time is linear in the file size."""
    if not isinstance(value, _ArrayStub | dict | list | tuple):
        return value
    if id(value) not in memo:
        if isinstance(value, _ArrayStub):
            memo[id(value)] = value.to_array()
        elif isinstance(value, dict):
            memo[id(value)] = {key: _resolve_stubs(item, memo) for key, item in value.items()}
        else:
            memo[id(value)] = type(value)(_resolve_stubs(item, memo) for item in value)
    return memo[id(value)]


def load_pickle(path: Path) -> Any:
    """Load containers and NumPy data pickled by Python 2 or 3. Chumpy and SciPy sparse values become dense arrays."""
    try:
        with path.open("rb") as file:
            return _resolve_stubs(_RestrictedUnpickler(file, encoding="latin1").load(), {})
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # a corrupt pickle can raise nearly anything
        raise UserError(f"Cannot load the pickle {path}: {error}. Use the file as its authors released it.") from error
