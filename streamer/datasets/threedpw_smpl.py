"""Computes joints from the SMPL parameters in 3DPW's JSON. Requires the user's SMPL model files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.runtime.pickles import load_pickle
from streamer.runtime.weights import find_model_file

GENDERS = ("neutral", "male", "female")
INSTALL_HINT = (
    "Register at https://smpl.is.tue.mpg.de and put its three models in the models directory as SMPL_NEUTRAL.pkl, "
    "SMPL_MALE.pkl and SMPL_FEMALE.pkl, or use the raw release's sequenceFiles/, which needs none."
)


def find_smpl_file(gender: str) -> Path | None:
    """Return the path of the SMPL model for `gender`, or None if it is not in a model directory."""
    name = f"SMPL_{gender.upper()}.pkl"
    return find_model_file(name) or find_model_file(f"smpl/{name}") or find_model_file(f"human_model_files/smpl/{name}")


def has_all_models() -> bool:
    """Return whether the SMPL models of all three genders are installed."""
    return all(map(find_smpl_file, GENDERS))


@cache
def _read_model_arrays(path: Path) -> tuple[Array, ...]:
    """Return the model's arrays in the layout and argument order of `smplx.lbs.lbs`. Index 3 is the regressor."""
    model = load_pickle(path)
    try:
        vertex_count = len(model["v_template"])
        template, shapedirs, posedirs, regressor, skinning = (
            np.array(array, np.float32)
            for array in (
                model["v_template"].reshape(vertex_count, 3),
                model["shapedirs"][..., :10].reshape(vertex_count, 3, 10),
                model["posedirs"].reshape(vertex_count * 3, 207).T,
                model["J_regressor"].reshape(24, vertex_count),
                model["weights"].reshape(vertex_count, 24),
            )
        )
        parents = np.r_[-1, model["kintree_table"][0, 1:].astype(np.int64).reshape(23)]
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is not an SMPL model of 24 joints ({error!r}). {INSTALL_HINT}") from None
    return template, shapedirs, posedirs, regressor, parents, skinning


def _load_model_arrays(gender: str) -> tuple[Array, ...]:
    if path := find_smpl_file(gender):
        return _read_model_arrays(path)
    raise UserError(f"3DPW's JSON needs SMPL_{gender.upper()}.pkl. {INSTALL_HINT}")


@dataclass(frozen=True, slots=True)
class SmplPose:
    """One person's SMPL parameters."""

    gender: str
    pose: Array  # (72,) axis-angle, the root in camera axes
    shape: Array  # (10,)

    def compute_joints(self) -> Array:
        """Return the joints (24, 3) in metres. As in SMPLer-X, the neutral regressor is used on the gendered mesh."""
        import torch

        try:
            from smplx.lbs import lbs
        except ImportError:
            raise UserError("3DPW's JSON needs the `smplx` package. Run `pip install smplx`.") from None
        arrays = self.shape[None], self.pose[None], *_load_model_arrays(self.gender)
        vertices, _ = lbs(*map(torch.from_numpy, arrays))
        joints: Array = _load_model_arrays("neutral")[3] @ vertices[0].numpy()
        return joints
