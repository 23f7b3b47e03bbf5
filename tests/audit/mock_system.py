"""A linear estimator of a bright square, and its clips. An audit of it takes seconds."""

import cv2
import numpy as np
import torch

import posedrift
from streamer.estimators.crops import compute_full_frame_crop

SIDE = 48
TEMPLATE = torch.tensor([(side * 0.2, level * 0.1, 0.1) for level in range(6) for side in (1, -1)])


class LinearNetwork:
    size = SIDE, SIDE
    repeat_edge = False

    def __init__(self, motion_gain):
        ramp = torch.linspace(-1, 1, SIDE).expand(3, SIDE, SIDE)
        stripes = torch.sin(torch.arange(SIDE) * torch.pi / 4).expand(3, SIDE, SIDE)
        self.weights = torch.stack([10 * motion_gain * ramp, stripes.mT, 8 * stripes]) / ramp.numel()

    def __call__(self, crops):
        offsets = torch.einsum("nchw,achw->na", crops - 0.5, self.weights)
        is_arm = (torch.arange(12) < 6)[:, None]
        return posedrift.Outputs(joints=TEMPLATE + is_arm * offsets[:, None])


class SquareEstimator(posedrift.Estimator):
    name = family = "square"
    joint_names = posedrift.LIMBS
    device = "cpu"
    motion_gain = 1.0

    def __init__(self):
        self.checksums = {}
        self._network = LinearNetwork(self.motion_gain)

    def tracker(self, *, body_only=False):
        return lambda rgb, time_s: self.estimate(rgb, compute_full_frame_crop(rgb))

    def locate(self, rgb, box):
        return compute_full_frame_crop(rgb)

    def estimate(self, rgb, crop):
        if rgb.mean() < 60:
            return None
        joints = self._network(torch.from_numpy(rgb.copy()).permute(2, 0, 1)[None] / 255).joints[0].numpy()
        return posedrift.Pose(self.joint_names, joints, np.ones(12, bool), posedrift.Box(0, 0, SIDE, SIDE), crop)

    def network(self):
        return self._network


class SluggishEstimator(SquareEstimator):
    motion_gain = 0.5


def write_clip(directory, frame_count=30, empty_count=0):
    """Write images in which the square moves from side to side, after `empty_count` black ones."""
    directory.mkdir()
    for index in range(frame_count):
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        if index >= empty_count:
            left = round(16 + 14 * np.sin(index / 3))
            image[:] = 110
            image[16:32, left : left + 16] = 200
        cv2.imwrite(str(directory / f"{index:03}.png"), image)
    return str(directory)
