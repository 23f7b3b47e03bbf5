"""A synthetic substitute for the licensed SMPL-X file, with the same layout and a human-sized T-pose.

As in the real file, y is up, the person faces +z, and their left is +x. Each joint has a sphere of vertices around it.
"""

import numpy as np

VERTEX_COUNT = 10_475
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 15, 15, 15] + [
    first + joint - 1 if joint % 3 else wrist for wrist, first in ((20, 25), (21, 40)) for joint in range(15)
]
CENTRAL_JOINTS = {
    0: (0, -0.35, 0),
    3: (0, -0.24, -0.02),
    6: (0, -0.11, -0.01),
    9: (0, -0.05, 0.01),
    12: (0, 0.11, -0.02),
}
CENTRAL_JOINTS |= {15: (0, 0.27, 0), 22: (0, 0.26, 0.02)}
LEFT_JOINTS = {1: (0.06, -0.44, -0.01), 4: (0.11, -0.82, -0.02), 7: (0.08, -1.23, -0.05), 10: (0.12, -1.29, 0.07)}
LEFT_JOINTS |= {13: (0.05, 0.03, -0.01), 16: (0.16, 0.08, -0.02), 18: (0.42, 0.04, -0.05), 20: (0.67, 0.04, -0.06)}
LEFT_JOINTS |= {23: (0.03, 0.31, 0.06)}
KNUCKLES = (0.77, -0.04), (0.78, -0.06), (0.755, -0.11), (0.77, -0.085), (0.71, -0.03)  # x, z; index first, thumb last
# Vertices that the smplx package selects by index, each with its parent joint and its offset from that joint.
SELECTED_VERTICES = {9120: (15, (0, 0.01, 0.12)), 9929: (24, (0, 0, 0.01)), 9448: (23, (0, 0, 0.01))}
SELECTED_VERTICES |= {616: (15, (-0.07, 0.02, 0)), 6: (15, (0.07, 0.02, 0))}
SELECTED_VERTICES |= {5770: (10, (-0.02, 0, 0.07)), 5780: (10, (0.03, 0, 0.04)), 8846: (7, (0, -0.05, -0.05))}
SELECTED_VERTICES |= {8463: (11, (0.02, 0, 0.07)), 8474: (11, (-0.03, 0, 0.04)), 8635: (8, (0, -0.05, -0.05))}
SELECTED_VERTICES |= {
    tip: (end, (0.025, 0, 0)) for tip, end in {5361: 39, 4933: 27, 5058: 30, 5169: 36, 5286: 33}.items()
}
SELECTED_VERTICES |= {
    tip: (end, (-0.025, 0, 0)) for tip, end in {8079: 54, 7669: 42, 7794: 45, 7905: 51, 8022: 48}.items()
}


def make_rest_joints():
    joints = np.zeros((55, 3))
    for joint, position in CENTRAL_JOINTS.items():
        joints[joint] = position
    for joint, (x, y, z) in LEFT_JOINTS.items():
        joints[joint : joint + 2] = (x, y, z), (-x, y, z)
    joints[25:40] = [(x + 0.028 * bone, 0.03, z) for x, z in KNUCKLES for bone in range(3)]
    joints[40:] = joints[25:40] * (-1, 1, 1)
    return joints


def make_smplx_arrays(columns=20):
    """Return the model's arrays. `columns` is the width of `shapedirs`: 20, or 400 as in version 1.1."""
    rng = np.random.default_rng(0)
    joints = make_rest_joints()
    vertex_joints = np.arange(VERTEX_COUNT) % 55
    directions = rng.normal(size=(VERTEX_COUNT, 3))
    radius = np.where(vertex_joints < 22, 0.05, 0.008)[:, None]
    template = joints[vertex_joints] + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    for vertex, (joint, offset) in SELECTED_VERTICES.items():
        vertex_joints[vertex] = joint
        template[vertex] = joints[joint] + offset
    weights = np.eye(55)[vertex_joints]

    sphere_vertices = np.setdiff1d(np.arange(VERTEX_COUNT), list(SELECTED_VERTICES))
    regressor = np.zeros((55, VERTEX_COUNT))
    regressor[vertex_joints[sphere_vertices], sphere_vertices] = 1
    regressor /= regressor.sum(1, keepdims=True)
    template[sphere_vertices] += (joints - regressor @ template)[vertex_joints[sphere_vertices]]

    # Blend shapes are shared within a joint's sphere, which keeps the file small.
    shapedirs = np.zeros((55, 3, columns), np.float32)
    shapedirs[..., :10] = rng.normal(0, 0.002, (55, 3, 10))
    shapedirs[..., 0] = 0.04 * joints
    expression = 300 if columns == 400 else 10
    shapedirs[[15, 22], :, expression : expression + 10] = rng.normal(0, 0.002, (2, 3, 10))
    posedirs = np.zeros((55, 3, 486), np.float32)
    for joint in range(1, 55):
        posedirs[joint, :, 9 * joint - 9 : 9 * joint] = rng.normal(0, 0.001, (3, 9))

    faces = np.concatenate(
        [
            indices[: len(indices) // 3 * 3].reshape(-1, 3)
            for indices in (sphere_vertices[vertex_joints[sphere_vertices] == j] for j in range(55))
        ]
    )
    on_head, on_jaw = (np.flatnonzero(vertex_joints[faces[:, 0]] == joint) for joint in (15, 22))
    curl = np.tile([0.05, 0.1, -0.35], 15) + rng.normal(0, 0.03, 45)
    return {
        "v_template": template,
        "f": faces.astype(np.uint32),
        "shapedirs": shapedirs[vertex_joints],
        "posedirs": posedirs[vertex_joints],
        "J_regressor": regressor,
        "weights": weights,
        "kintree_table": np.array([PARENTS, range(55)]).astype(np.uint32),
        "hands_componentsl": np.eye(45),
        "hands_componentsr": np.eye(45),
        "hands_meanl": curl,
        "hands_meanr": curl * np.tile([1, -1, -1], 15),
        "lmk_faces_idx": np.concatenate([on_head[:40], on_jaw[:11]]),
        "lmk_bary_coords": rng.dirichlet(np.ones(3), 51),
        "dynamic_lmk_faces_idx": np.tile(on_head[40:57], (79, 1)),
        "dynamic_lmk_bary_coords": np.full((79, 17, 3), 1 / 3),
    }


def write_smplx(directory, **overrides):
    """Write SMPLX_NEUTRAL.npz in `directory` and return its path. An override of None omits that array."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "SMPLX_NEUTRAL.npz"
    np.savez_compressed(
        path, **{key: value for key, value in (make_smplx_arrays() | overrides).items() if value is not None}
    )
    return path
