"""The body that the monitor shows: the one we ship, or the mesh in the user's SMPL-X file."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.body.expression import SMPLX_MORPHS
from streamer.body.figure import Figure, Rig, vertex_normals
from streamer.body.gltf import read_rig, to_glb
from streamer.body.skeleton import INDEX
from streamer.body.smplx_file import read_smplx_arrays
from streamer.body.solver import Solver

SHIPPED = Path(__file__).with_name("avatar.glb")  # scripts/bake/bake_avatar.py makes it
KEPT_JOINTS = [*range(22), *range(25, 55), 22]  # of SMPL-X's 55, which put the jaw and two eyes before the hands
EYES = [23, 24]


class Avatar(NamedTuple):
    glb: bytes
    solver: Solver


class Expression(NamedTuple):
    binds: list[tuple[int, int, float]]  # a glTF mesh, one of its morph targets, and that target's weight
    binary: bool = False  # on above a half, and off below


class Binding(NamedTuple):
    """Where a glTF file has our joints and morphs."""

    nodes: dict[str, int]  # by joint name; a joint that the file lacks is left out
    expressions: list[Expression]  # one for each of the rig's morphs
    faces_away: bool = False  # along -z, as in VRM 0


def own_binding(avatar: Avatar) -> Binding:
    """The binding of a file that `to_glb` wrote."""
    return Binding(INDEX, [Expression([(0, target, 1.0)]) for target in range(len(avatar.solver.rig.morphs))])


@cache
def load_avatar(smplx_file: Path | None = None) -> Avatar:
    glb = to_glb(smplx_figure(read_smplx_arrays(smplx_file))) if smplx_file else SHIPPED.read_bytes()
    return Avatar(glb, Solver(read_rig(glb)))


def smplx_figure(arrays: dict[str, Array]) -> Figure:
    """The mean body with its ten expression morphs. Shape and pose correctives are left out."""
    vertices, faces = arrays["v_template"], arrays["f"]
    joints = (arrays["J_regressor"] @ vertices)[KEPT_JOINTS]
    weights = arrays["weights"][:, KEPT_JOINTS]
    weights[:, INDEX["head"]] += arrays["weights"][:, EYES].sum(1)
    to_joint = np.tile(np.eye(4), (len(joints), 1, 1))
    to_joint[:, :3, 3] = -joints
    mean_hand = np.concatenate([arrays["hands_meanl"], arrays["hands_meanr"]]).reshape(30, 3)
    morphs = np.moveaxis(arrays["shapedirs"][..., 10:], 2, 0)
    rig = Rig(joints, mean_hand, SMPLX_MORPHS)
    return Figure(rig, vertices, vertex_normals(vertices, faces), faces, weights, to_joint, morphs)
