"""SMPL-X meshes, and the mesh errors that the UBody protocol defines."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from streamer.arrays import Array
from streamer.body.smplx_file import VERTEX_COUNT, require_smplx_file
from streamer.errors import UserError
from streamer.metrics.alignment import compute_aligned_error_mm, compute_mean_error_mm
from streamer.pose import SmplxParameters
from streamer.runtime.pickles import load_pickle
from streamer.runtime.weights import find_model_file

if TYPE_CHECKING:
    from streamer.body.smplx_model import SmplxModel

PELVIS = 0
NECK = 12
WRISTS = (20, 21)
HAND_JOINTS = ((20, *range(25, 40)), (21, *range(40, 55)))
FINGERTIP_VERTICES = ((5361, 4933, 5058, 5169, 5286), (8079, 7669, 7794, 7905, 8022))
HANDS_FILE = "MANO_SMPLX_vertex_ids.pkl"
FACE_FILE = "SMPL-X__FLAME_vertex_ids.npy"
BODY_FILE = "SMPLX_to_J14.pkl"
PART_FILES = {HANDS_FILE: "hand MPVPE", FACE_FILE: "face MPVPE", BODY_FILE: "body PA-MPJPE"}


@lru_cache(maxsize=1)
def _load_smplx_model(path: Path) -> SmplxModel:
    from streamer.body.smplx_model import load_smplx_model

    return load_smplx_model(path)


def get_joint_regressor() -> Array:
    """Return the matrix (55, 10475) that maps SMPL-X vertices to joints."""
    return _load_smplx_model(require_smplx_file()).regressor.numpy()


def compute_vertices(parameters: SmplxParameters) -> Array:
    """Return the posed mesh (10475, 3) in metres, without translation."""
    import torch

    fields = (
        torch.tensor(field[None], dtype=torch.float32)
        for field in (parameters.rotations, parameters.betas, parameters.expression)
    )
    mesh: Array = _load_smplx_model(require_smplx_file())(*fields).vertices[0].numpy()
    return mesh


@cache
def _read_part_file(path: Path) -> Array:
    try:
        if path.name == BODY_FILE:
            return np.asarray(load_pickle(path), np.float32).reshape(14, VERTEX_COUNT)
        if path.name == FACE_FILE:
            return np.asarray(np.arange(VERTEX_COUNT)[np.load(path)])
        hands = load_pickle(path)
        return np.stack([np.arange(VERTEX_COUNT)[hands[side]] for side in ("left_hand", "right_hand")])
    except (OSError, EOFError, KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} has invalid content for {PART_FILES[path.name]} ({error!r}). Download it again; see docs/paper.md."
        ) from None


def find_part_file(name: str) -> Path | None:
    """Return the path of `name`, a key of `PART_FILES`, next to the SMPL-X file or in a model directory, or None."""
    sibling = require_smplx_file().with_name(name)
    return sibling if sibling.is_file() else find_model_file(name)


def load_part_array(name: str) -> Array | None:
    """Return the vertex indices or joint regressor in the part file `name`, or None if the file is missing."""
    return _read_part_file(path) if (path := find_part_file(name)) else None


def _mean_ignoring_none(errors: Iterable[float | None]) -> float | None:
    values = [error for error in errors if error is not None]
    return fmean(values) if values else None


def compute_mesh_errors(
    predicted: Array, ground_truth: Array, is_in_frame: Callable[[Array], Array]
) -> dict[str, float | None]:
    """Compute UBody's per-part errors.

    Each part is aligned separately on all its points, but only points in the frame are averaged. Both hands have equal
    weight.

    Args:
        predicted: (10475, 3) vertices in metres.
        ground_truth: (10475, 3) vertices in metres.
        is_in_frame: Maps ground-truth points (N, 3) to a boolean mask (N,).

    Returns:
        Errors in mm by metric name; None for a part outside the frame. Metrics whose part file is missing are omitted.
    """
    predicted_joints = get_joint_regressor() @ predicted
    true_joints = get_joint_regressor() @ ground_truth
    visible = is_in_frame(ground_truth)
    parts: dict[str, list[tuple[Array, int]]] = {"all": [(np.arange(VERTEX_COUNT), PELVIS)]}
    if (hands := load_part_array(HANDS_FILE)) is not None:
        parts["hands"] = list(zip(hands, WRISTS, strict=True))
    if (face := load_part_array(FACE_FILE)) is not None:
        parts["face"] = [(face, NECK)]

    errors = {}
    for name, instances in parts.items():
        errors[f"pa_mpvpe_{name}"] = _mean_ignoring_none(
            compute_aligned_error_mm(predicted[indices], ground_truth[indices], visible[indices])
            for indices, _ in instances
        )
        errors[f"mpvpe_{name}"] = _mean_ignoring_none(
            compute_mean_error_mm(
                predicted[indices] - predicted_joints[root], ground_truth[indices] - true_joints[root], visible[indices]
            )
            for indices, root in instances
        )
    if (body_regressor := load_part_array(BODY_FILE)) is not None:
        errors["pa_mpjpe"] = compute_aligned_error_mm(
            body_regressor @ predicted, body_regressor @ ground_truth, is_in_frame(body_regressor @ ground_truth)
        )
    predicted_hands, true_hands = (
        np.concatenate([joints[np.array(HAND_JOINTS)], mesh[np.array(FINGERTIP_VERTICES)]], 1)  # (2, 21, 3)
        for joints, mesh in ((predicted_joints, predicted), (true_joints, ground_truth))
    )
    errors["pa_mpjpe_hands"] = _mean_ignoring_none(
        map(compute_aligned_error_mm, predicted_hands, true_hands, map(is_in_frame, true_hands), strict=True)
    )
    return errors
