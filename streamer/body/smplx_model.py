"""The SMPL-X body as a differentiable torch module, skinned by the `smplx` package."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from streamer.arrays import Array
from streamer.body.smplx_file import read_smplx_arrays, require_smplx_file
from streamer.errors import UserError

JOINT_COUNT = 55


class SmplxOutput(NamedTuple):
    """Positions in metres, before the camera translation."""

    joints: Tensor  # (N, 127, 3) in the `smplx` package's order: 55 joints, 21 selected vertices, 51 face landmarks
    vertices: Tensor  # (N, 10475, 3)


class _KinematicTree(nn.Module):
    """Parent indices for `smplx.lbs`, which reads them one by one. A plain tensor would cause 54 GPU syncs."""

    table: Tensor

    def __init__(self, parents: Array) -> None:
        super().__init__()
        self.register_buffer("table", torch.tensor(parents))
        self.parent_indices = parents.tolist()
        self.shape = parents.shape

    def __getitem__(self, index: int | slice) -> Any:
        return self.parent_indices[index] if isinstance(index, int) else self.table[index]


class _SkinningBuffers(nn.Module):
    """Mesh arrays in the layout and argument order of `smplx.lbs.lbs`."""

    def __init__(self, template: Array, shapedirs: Array, posedirs: Array, regressor: Array, weights: Array) -> None:
        super().__init__()
        arrays = template, shapedirs, posedirs.reshape(-1, posedirs.shape[2]).T, regressor, weights
        for name, array in zip(("template", "shapedirs", "posedirs", "regressor", "weights"), arrays, strict=True):
            self.register_buffer(name, torch.from_numpy(np.ascontiguousarray(array, np.float32)))


class SmplxModel(nn.Module):
    """The SMPL-X body model.

    The `smplx` package's model class is not used, because it opens the file with pickle allowed.
    """

    regressor: Tensor  # (55, 10475), from vertices to joints
    mean_pose: Tensor
    barycentric: Tensor

    def __init__(self, arrays: dict[str, Array]) -> None:
        super().__init__()
        try:
            from smplx.lbs import lbs
            from smplx.vertex_ids import vertex_ids
            from smplx.vertex_joint_selector import VertexJointSelector
        except ImportError as error:
            raise UserError(
                "SMPL-X needs the `smplx` package, whose licence is non-commercial. Run `pip install smplx`."
            ) from error
        self._lbs = lbs
        self.faces = arrays["f"]
        self.parents = _KinematicTree(arrays["kintree_table"][0])
        template, shapedirs, posedirs, regressor, weights = (
            arrays[key] for key in ("v_template", "shapedirs", "posedirs", "J_regressor", "weights")
        )
        self.mesh = _SkinningBuffers(template, shapedirs, posedirs, regressor, weights)

        # The 127 joints depend on only 174 vertices and the rest skeleton, prepended as 55 unskinned vertices.
        selected = VertexJointSelector(vertex_ids["smplx"]).extra_joints_idxs.numpy()
        vertex_indices = np.concatenate([selected, self.faces[arrays["lmk_faces_idx"]].ravel()])
        self.sparse_mesh = _SkinningBuffers(
            np.concatenate([regressor @ template, template[vertex_indices]]),
            np.concatenate([np.tensordot(regressor, shapedirs, 1), shapedirs[vertex_indices]]),
            np.pad(posedirs[vertex_indices], ((JOINT_COUNT, 0), (0, 0), (0, 0))),
            np.eye(JOINT_COUNT, JOINT_COUNT + len(vertex_indices)),
            np.pad(weights[vertex_indices], ((JOINT_COUNT, 0), (0, 0))),
        )
        mean_pose = np.concatenate([np.zeros(75, np.float32), arrays["hands_meanl"], arrays["hands_meanr"]])
        self.register_buffer("mean_pose", torch.from_numpy(mean_pose).view(JOINT_COUNT, 3))
        self.register_buffer("barycentric", torch.tensor(arrays["lmk_bary_coords"]))
        self.register_buffer("regressor", torch.tensor(regressor))

    def forward(self, rotations: Tensor, betas: Tensor, expression: Tensor) -> SmplxOutput:
        """Pose the mesh for a batch of `SmplxParameters`.

        Args:
            rotations: (N, 53, 3) axis-angle, in radians.
            betas: (N, 10) shape coefficients.
            expression: (N, 10) expression coefficients.

        Returns:
            The joints and vertices, in metres.
        """
        vertices, _ = self._skin(self.mesh, rotations, betas, expression)
        return SmplxOutput(self.compute_joints(rotations, betas, expression), vertices)

    def compute_joints(self, rotations: Tensor, betas: Tensor, expression: Tensor) -> Tensor:
        """Return only the joints (N, 127, 3) of `forward`, without skinning the full mesh."""
        vertices, joints = self._skin(self.sparse_mesh, rotations, betas, expression)
        selected = vertices[:, JOINT_COUNT : JOINT_COUNT + 21]
        corners = vertices[:, JOINT_COUNT + 21 :].unflatten(1, (51, 3))
        return torch.cat([joints, selected, (corners * self.barycentric[..., None]).sum(2)], 1)

    def _skin(
        self, mesh: _SkinningBuffers, rotations: Tensor, betas: Tensor, expression: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Half precision would cause errors of several millimetres.
        with torch.autocast("cuda" if rotations.is_cuda else "cpu", enabled=False):
            body, hands, jaw = rotations.float().split([22, 30, 1], 1)
            eyes = torch.zeros_like(body[:, :2])
            pose = torch.cat([body, jaw, eyes, hands], 1) + self.mean_pose
            *arrays, weights = mesh.buffers()
            vertices, joints = self._lbs(
                torch.cat([betas, expression], 1).float(), pose, *arrays, self.parents, weights
            )
        return vertices, joints


def load_smplx_model(path: Path | None = None) -> SmplxModel:
    """Load the model from `path`, or from the model directories if it is None."""
    return SmplxModel(read_smplx_arrays(path or require_smplx_file()))
