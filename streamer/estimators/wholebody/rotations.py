"""Converts the regressors' 6D rotations to axis-angle vectors.

roma's conversion selects its branch by data-dependent indexing, which neither a CUDA graph nor a trace can capture.
"""

import torch
from torch import Tensor
from torch.nn import functional


def to_axis_angle(values: Tensor) -> Tensor:
    """Convert 6D rotations to axis-angle vectors.

    Args:
        values: (N, 6 * J). Each six are the first two columns of a rotation matrix, interleaved and not orthonormal.

    Returns:
        (N, J, 3), in radians.
    """
    first, second = values.float().unflatten(1, (-1, 3, 2)).unbind(3)
    a = functional.normalize(first, dim=2)
    b = functional.normalize(second - (a * second).sum(2, keepdim=True) * a, dim=2)
    c = torch.cross(a, b, dim=2)
    (ax, ay, az) = a.unbind(2)
    (bx, by, bz) = b.unbind(2)
    (cx, cy, cz) = c.unbind(2)

    # Row i is the quaternion (w, x, y, z) times four times its component i. The largest component is the most stable.
    diagonal = [1 + ax + by + cz, 1 + ax - by - cz, 1 - ax + by - cz, 1 - ax - by + cz]
    wx = bz - cy
    wy = cx - az
    wz = ay - bx
    xy = ay + bx
    xz = cx + az
    yz = bz + cy
    rows = [diagonal[0], wx, wy, wz, wx, diagonal[1], xy, xz, wy, xy, diagonal[2], yz, wz, xz, yz, diagonal[3]]
    is_largest = torch.stack(diagonal, 2).argmax(2, keepdim=True) == torch.arange(4, device=values.device)
    quaternion = (torch.stack(rows, 2).unflatten(2, (4, 4)) * is_largest[..., None]).sum(2)
    quaternion = functional.normalize(torch.where(quaternion[..., :1] < 0, -quaternion, quaternion), dim=2)

    cosine = quaternion[..., :1]
    axis = quaternion[..., 1:]
    sine = (axis.square().sum(2, keepdim=True) + 1e-12).sqrt()  # keeps the gradient finite at zero rotation
    return axis * 4 * torch.atan(sine / (1 + cosine)) / sine
