"""The virtual camera in which the regressors position the body. Its depths are not real distances."""

import numpy as np

from streamer.arrays import Array
from streamer.geometry import Crop
from streamer.pose import SmplxParameters

BODY_SIZE = 256, 192
FOCAL_LENGTH_PX = 5000  # in pixels of BODY_SIZE


def project_to_frame(points: Array, crop: Crop) -> Array:
    """Project `points` (..., 3), in metres in the virtual camera of `crop`, to frame pixels (..., 2)."""
    centre = BODY_SIZE[1] / 2, BODY_SIZE[0] / 2
    return crop.to_frame(points[..., :2] / (points[..., 2:] + 1e-4) * FOCAL_LENGTH_PX + centre, BODY_SIZE)


def unpack_parameters(parameters: Array, crop: Crop) -> SmplxParameters:
    """Convert one row (179,) of `Outputs.parameters`, with its root rotated from the axes of `crop` to camera axes."""
    rotations, betas, expression = np.split(parameters.copy(), [159, 169])
    if crop.angle:
        from scipy.spatial.transform import Rotation

        rotations[:3] = (Rotation.from_matrix(crop.rotation) * Rotation.from_rotvec(rotations[:3])).as_rotvec()
    return SmplxParameters(rotations.reshape(53, 3), betas, expression)
