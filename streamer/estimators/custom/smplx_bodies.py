"""Poses a body from SMPL-X parameters: the licensed model if it is installed, else the default avatar's skeleton."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamer.body import skeleton
from streamer.body.avatar import load_avatar
from streamer.body.smplx_model import load_smplx_model
from streamer.estimators.wholebody import joints as smplx_joints

BODY_JOINT_COUNT = 22
FINGERTIP_RATIO = 0.8  # a finger's last segment, relative to the one before it


def convert_to_matrices(rotation_vectors: Tensor) -> Tensor:
    """Convert axis-angle vectors (..., 3) to rotation matrices (..., 3, 3), with a finite gradient at zero."""
    x, y, z = rotation_vectors.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.matrix_exp(torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3)))


class Body(nn.Module):
    """Maps rotations (N, 53, 3), betas (N, 10) and expression (N, 10) to points (N, P, 3), in metres."""

    joint_names: tuple[str, ...]
    indices_by_part: dict[str, list[int]]  # into the points; the hands are left then right
    mean_hand: Tensor  # (30, 3) axis-angle


class LicensedBody(Body):
    """The SMPL-X model in the file at `path`."""

    joint_names = smplx_joints.BODY_NAMES

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.model = load_smplx_model(path)
        self.register_buffer("mean_hand", self.model.mean_pose[-30:].clone())
        self.indices_by_part = {
            "body": smplx_joints.BODY_INDICES,
            "hands": np.ravel(smplx_joints.HAND_INDICES).tolist(),
            "face": np.r_[smplx_joints.FACE_INDICES].tolist(),
        }

    def forward(self, rotations: Tensor, betas: Tensor, expression: Tensor) -> Tensor:
        return self.model.compute_joints(rotations, betas, expression)


class DefaultSkeleton(Body):
    """The default avatar's 53 joints and ten fingertips. It has no face, and ignores shape and expression."""

    joint_names = skeleton.NAMES[:BODY_JOINT_COUNT]
    offsets: Tensor  # (64, 3): the joints, the fingertips and a fixed origin, each from its parent
    parents: Tensor

    def __init__(self) -> None:
        super().__init__()
        rig = load_avatar().solver.rig
        offsets = rig.joints - rig.joints[skeleton.PARENTS]
        offsets[0] = 0
        tip_parents: list[int] = []
        hand_indices = []
        for side in skeleton.SIDES:
            hand_indices.append(skeleton.INDEX[f"{side}_wrist"])
            for finger in ("thumb", "index", "middle", "ring", "pinky"):
                finger_indices = [skeleton.INDEX[f"{side}_{finger}{number}"] for number in (1, 2, 3)]
                hand_indices += [*finger_indices, len(offsets) + len(tip_parents)]
                tip_parents.append(finger_indices[-1])
        offsets = np.vstack([offsets, FINGERTIP_RATIO * offsets[tip_parents], np.zeros(3)])
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.float32))
        self.register_buffer("parents", torch.tensor([*skeleton.PARENTS.tolist(), *tip_parents, -1]))
        self.register_buffer("mean_hand", torch.tensor(rig.mean_hand, dtype=torch.float32))
        self.indices_by_part = {"body": list(range(BODY_JOINT_COUNT)), "hands": hand_indices}

    def forward(self, rotations: Tensor, betas: Tensor, expression: Tensor) -> Tensor:
        rotations = rotations + functional.pad(self.mean_hand, (0, 0, BODY_JOINT_COUNT, 1))
        orientations = convert_to_matrices(functional.pad(rotations, (0, 0, 0, len(self.offsets) - rotations.shape[1])))
        positions = self.offsets.expand(len(rotations), -1, -1)[..., None]
        ancestors = self.parents
        for _ in range(4):  # pointer jumping: each pass doubles the length of the composed chains, up to 16 joints
            ancestor_orientations = orientations[:, ancestors]
            positions = positions[:, ancestors] + ancestor_orientations @ positions
            orientations = ancestor_orientations @ orientations
            ancestors = ancestors[ancestors]
        return positions[..., 0]


@cache
def load_body(path: Path | None, device: torch.device) -> Body:
    """Return the body of the SMPL-X file at `path` on `device`, or the default skeleton if `path` is None."""
    with torch.inference_mode(False):
        return (LicensedBody(path) if path else DefaultSkeleton()).to(device)
