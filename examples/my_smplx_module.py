"""An SMPL-X regressor: posedrift run --estimator examples/my_smplx_module.py:my_smplx_module

An untrained network stands in for yours, so it does not follow the person. It gives 53 rotations, shape and expression.
"""

import torch
from torch import nn

import posedrift


def my_smplx_module(device="cpu"):
    with torch.random.fork_rng([]):  # each process must create the same weights
        torch.manual_seed(0)
        module = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.GELU(), nn.Flatten(), nn.Linear(8 * 16 * 12, 53 * 3 + 20))
    return posedrift.ModuleEstimator(module.to(device), head="smplx", size=(128, 96), axes=["right", "up", "toward"])
