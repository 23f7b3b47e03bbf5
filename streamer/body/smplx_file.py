"""Locates and validates the user's SMPL-X model file, without torch or the `smplx` package."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.runtime import weights
from streamer.runtime.pickles import load_pickle

INSTALL_HINT = (
    "Register at https://smpl-x.is.tue.mpg.de, download SMPL-X v1.1, and put SMPLX_NEUTRAL.npz in the models directory."
)
VERTEX_COUNT = 10_475
_SHAPES: dict[str, tuple[int | None, ...]] = {  # None: any length
    "v_template": (VERTEX_COUNT, 3),
    "f": (None, 3),
    "shapedirs": (VERTEX_COUNT, 3, None),
    "posedirs": (VERTEX_COUNT, 3, 486),
    "J_regressor": (55, VERTEX_COUNT),
    "weights": (VERTEX_COUNT, 55),
    "kintree_table": (2, 55),
    "hands_meanl": (45,),
    "hands_meanr": (45,),
    "lmk_faces_idx": (51,),
    "lmk_bary_coords": (51, 3),
}
_INDEX_KEYS = ("f", "kintree_table", "lmk_faces_idx")


def find_smplx_file() -> Path | None:
    """Return the path of the neutral model in a model directory or in its archive's subdirectories, or None."""
    candidates = (
        directory / subdirectory / f"SMPLX_NEUTRAL.{extension}"
        for directory in weights.list_model_directories()
        for subdirectory in ("", "smplx", "models/smplx", "models_smplx_v1_1/models/smplx", "human_model_files/smplx")
        for extension in ("npz", "pkl")
    )
    return next((path for path in candidates if path.is_file()), None)


def require_smplx_file() -> Path:
    """Return `find_smplx_file()`, or raise `UserError` with download instructions if there is no model."""
    if path := find_smplx_file():
        return path
    searched = ", ".join(map(str, weights.list_model_directories()))
    raise UserError(f"The SMPL-X body model is not in {searched}. {INSTALL_HINT}")


def read_smplx_arrays(path: Path) -> dict[str, Array]:
    """Read and validate an SMPL-X model in .npz or .pkl format.

    Returns:
        float32 or int64 arrays under the file's keys. `shapedirs` is reduced to (V, 3, 20): 10 shape components, then
            10 expression components. The root's parent is -1.

    Raises:
        UserError: If the file is not a valid SMPL-X model.
    """
    stored = load_pickle(path) if path.suffix.lower() == ".pkl" else _read_npz(path)
    if reason := _find_layout_error(stored):
        raise _make_invalid_model_error(path, reason)
    arrays = {key: stored[key] for key in _SHAPES}
    expression_start = 300 if arrays["shapedirs"].shape[2] >= 400 else 10
    arrays["shapedirs"] = arrays["shapedirs"][..., np.r_[:10, expression_start : expression_start + 10]]
    arrays = {key: value.astype(np.int64 if key in _INDEX_KEYS else np.float32) for key, value in arrays.items()}
    arrays["kintree_table"][0, 0] = -1
    if reason := _find_value_error(arrays):
        raise _make_invalid_model_error(path, reason)
    return arrays


def _make_invalid_model_error(path: Path, reason: str) -> UserError:
    return UserError(f"{path} is not an SMPL-X model: {reason}. {INSTALL_HINT}")


def _read_npz(path: Path) -> dict[str, Array]:
    """Read only the keys in `_SHAPES`, because the released file also holds pickled members."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key: archive[key] for key in _SHAPES if key in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise _make_invalid_model_error(path, f"it cannot be read as plain arrays ({error})") from error


def _find_layout_error(stored: Any) -> str | None:
    if not isinstance(stored, Mapping):
        return "it holds no named arrays"
    if getattr(stored.get("v_template"), "shape", None) == (6890, 3):
        return "it has 6,890 vertices, like SMPL and SMPL+H"
    if missing := [key for key in _SHAPES if key not in stored]:
        return f"it lacks {', '.join(missing)}"
    for key, shape in _SHAPES.items():
        value = stored[key]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
            return f"{key} is not an array of numbers"
        if value.ndim != len(shape) or any(
            expected not in (None, actual) for expected, actual in zip(shape, value.shape, strict=True)
        ):
            return f"{key} has shape {value.shape}, not {str(shape).replace('None', 'N')}"
    return "shapedirs has no expression columns" if stored["shapedirs"].shape[2] < 20 else None


def _find_value_error(arrays: dict[str, Array]) -> str | None:
    for key, value in arrays.items():
        if not np.isfinite(value).all():
            return f"{key} holds NaN or infinity"
    for key, indices, limit in (
        ("f", arrays["f"], VERTEX_COUNT),
        ("lmk_faces_idx", arrays["lmk_faces_idx"], len(arrays["f"])),
        ("kintree_table", arrays["kintree_table"][0, 1:], np.arange(1, 55)),  # parents precede children
    ):
        if ((indices < 0) | (indices >= limit)).any():
            return f"{key} holds an index out of range"
    return None
