"""Computes jaw and morph weights from a pose's blendshapes, SMPL-X parameters or MediaPipe face mesh."""

import math

import numpy as np

from streamer.arrays import Array
from streamer.pose import Pose, SmplxParameters

SMPLX_MORPHS = tuple(f"expression{index}" for index in range(10))
EYE_CORNERS = (263, 33)  # outer, the person's left first
MAX_JAW_ANGLE_RAD = math.radians(25)  # at jaw weight 1
# For each weight: two landmark indices, and their distance at weight 0 and at weight 1, as a fraction of the distance
# between the eye corners. The ranges are not calibrated per face.
MESH_DISTANCE_RANGES = {
    "jaw": ((13, 14), (0.025, 0.37)),
    "blink_left": ((386, 374), (0.072, 0.035)),
    "blink_right": ((159, 145), (0.072, 0.035)),
    "brows_up": ((105, 33), (0.32, 0.4)),
    "smile": ((61, 291), (0.56, 0.65)),
    "pucker": ((61, 291), (0.51, 0.41)),
}
# The ARKit blendshapes whose mean gives each weight.
BLENDSHAPE_SOURCES = {
    "jaw": ("jawOpen",),
    "blink_left": ("eyeBlinkLeft",),
    "blink_right": ("eyeBlinkRight",),
    "brows_up": ("browInnerUp", "browOuterUpLeft", "browOuterUpRight"),
    "smile": ("mouthSmileLeft", "mouthSmileRight"),
    "pucker": ("mouthPucker",),
}


def get_face_mesh(pose: Pose) -> Array | None:
    """Return `pose.face` if it has MediaPipe's layout, (468, 3) or (478, 3) with the irises, and otherwise None.

    Other estimators' landmark indices have no known meaning.
    """
    return pose.face if pose.face is not None and len(pose.face) in (468, 478) else None


def get_clamped_blendshapes(pose: Pose) -> dict[str, float]:
    """Return the pose's blendshape weights clamped to [0, 1], without MediaPipe's `_neutral` placeholder."""
    weights = pose.blendshapes or {}
    return {name: min(float(value), 1.0) if value > 0 else 0.0 for name, value in weights.items() if name != "_neutral"}


def compute_expression_weights(pose: Pose) -> dict[str, float]:
    """Compute the expression of `pose`. Blendshapes take precedence over distances in the face mesh.

    Returns:
        Weights by morph name, plus "jaw" in [0, 1]. A missing name means weight 0.
    """
    weights = _compute_smplx_weights(pose.smplx) if pose.smplx else _compute_mesh_weights(get_face_mesh(pose))
    blendshape_weights = get_clamped_blendshapes(pose)
    for name, sources in BLENDSHAPE_SOURCES.items():
        if source_weights := [blendshape_weights[source] for source in sources if source in blendshape_weights]:
            weights[name] = sum(source_weights) / len(source_weights)
    return weights


def _compute_smplx_weights(parameters: SmplxParameters) -> dict[str, float]:
    weights = dict(zip(SMPLX_MORPHS, np.nan_to_num(parameters.expression, posinf=0, neginf=0).tolist(), strict=True))
    return weights | {
        "jaw": min(max(float(np.nan_to_num(parameters.rotations[-1, 0])), 0), MAX_JAW_ANGLE_RAD) / MAX_JAW_ANGLE_RAD
    }


def _compute_mesh_weights(mesh: Array | None) -> dict[str, float]:
    eye_distance = 0 if mesh is None else math.dist(*mesh[list(EYE_CORNERS)])
    if mesh is None or not eye_distance > 0 or not np.isfinite(mesh).all():
        return {}
    return {
        name: min(
            max((math.dist(mesh[start], mesh[end]) / eye_distance - rest_ratio) / (full_ratio - rest_ratio), 0), 1
        )
        for name, ((start, end), (rest_ratio, full_ratio)) in MESH_DISTANCE_RANGES.items()
    }
