"""A skinned human mesh on the 53-joint skeleton. Lengths are in metres, in body axes."""

from dataclasses import dataclass

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.body.skeleton import normalize


@dataclass(frozen=True)
class Rig:
    """The skeleton and morph names that retargeting needs."""

    joints: Array  # (53, 3) positions in the rest pose
    mean_hand: Array  # (30, 3) axis-angle: both hands relaxed
    morphs: tuple[str, ...]


@dataclass(frozen=True)
class SkinnedMesh:
    """A rigged triangle mesh with morph targets and an optional texture."""

    rig: Rig
    vertices: Array  # (V, 3) in the bind pose, which need not be the T-pose
    normals: Array  # (V, 3)
    faces: Array  # (F, 3)
    weights: Array  # (V, 53), each row summing to 1
    inverse_bind_matrices: Array  # (53, 4, 4) glTF's inverse bind matrices, from mesh space to each joint's space
    morphs: Array  # (M, V, 3) displacements, in the order of `rig.morphs`
    uv: Array | None = None  # (V, 2) from the texture's top left corner
    texture: Rgb | None = None


def compute_vertex_normals(vertices: Array, faces: Array) -> Array:
    """Compute each vertex's normal as the area-weighted mean of its faces' normals.

    Args:
        vertices: (V, 3) positions in metres.
        faces: (F, 3) vertex indices.

    Returns:
        (V, 3) unit vectors; +y for a vertex that belongs to no face.
    """
    corners = vertices[faces]
    normal_sums = np.zeros_like(vertices)
    np.add.at(normal_sums, faces, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None])
    normals = normalize(normal_sums * 1e3)
    return np.where(np.isnan(normals), (0, 1, 0), normals)
