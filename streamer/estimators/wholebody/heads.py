"""The heads that SMPLer-X shares with Hand4Whole. Attribute names and list positions are the checkpoints' keys."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from streamer.estimators.wholebody.camera import BODY_SIZE, FOCAL_LENGTH_PX
from streamer.estimators.wholebody.rotations import to_axis_angle
from streamer.estimators.wholebody.sampling import roi_align, sample_points, soft_argmax

BODY_JOINT_COUNT = 25
HAND_JOINT_COUNT = 20  # of the heatmaps
JOINT_FEATURE_SIZE = 512 + 3  # a joint's features, then its heatmap coordinates
MAX_DEPTH_M = FOCAL_LENGTH_PX * 2.5 / math.sqrt(BODY_SIZE[0] * BODY_SIZE[1])


class Regression(NamedTuple):
    """A regressor's outputs for N crops."""

    rotations: Tensor  # (N, 53, 3); this and the next two as in `SmplxParameters`
    betas: Tensor  # (N, 10)
    expression: Tensor  # (N, 10)
    translation: Tensor  # (N, 3), metres from the virtual camera
    cells: Tensor  # (N, 65, 3): the body's, left hand's and right hand's joints, each in its own heatmap
    boxes: Tensor  # (N, 3, 4): left hand, right hand and face, as left, top, right, bottom in 256x192 pixels


def create_linear(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_channels, out_channels))


def create_pointwise_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1))


def create_reduction(in_channels: int, out_channels: int = 512) -> nn.Sequential:
    return create_pointwise_conv(in_channels, out_channels).extend([nn.BatchNorm2d(out_channels), nn.ReLU()])


def create_upsampling(*widths: int) -> nn.Sequential:
    """Return layers that double the map's size at each step from one of `widths` to the next."""
    layers = nn.Sequential()
    for in_channels, out_channels in pairwise(widths):
        layers.extend(
            [
                nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(),
            ]
        )
    return layers


def sample_joint_features(features: Tensor, cells: Tensor) -> Tensor:
    """Return (N, J, 515): `features` (N, 512, H, W) sampled at `cells` (N, J, 3), followed by `cells`."""
    return torch.cat([sample_points(features, cells), cells], 2)


def crop_hands(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """Return (2N, C, bins, bins): all left hands, mirrored to look like right ones, then all right hands."""
    return torch.cat([roi_align(features, boxes[:, 0], bins).flip(3), roi_align(features, boxes[:, 1], bins)])


class PositionNet(nn.Module):
    def __init__(self, width: int, joint_count: int, depth: int) -> None:
        super().__init__()
        self.volume_shape = joint_count, depth
        self.conv = create_pointwise_conv(width, joint_count * depth)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the heatmaps (N, J, depth, H, W) and each joint's expected cell (N, J, 3)."""
        return soft_argmax(self.conv(features).unflatten(1, self.volume_shape))


class BoxNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.deconv = create_upsampling(width, 256, 256, 256)
        self.bbox_center = create_pointwise_conv(256, 3)
        self.lhand_size, self.rhand_size, self.face_size = (
            create_linear(256, 256).extend([nn.ReLU(), nn.Linear(256, 2)]) for _ in range(3)
        )

    @torch.no_grad()  # as in the original, where a crop passes no gradient to its box
    def forward(self, features: Tensor, heatmaps: Tensor) -> Tensor:
        """Return the hand and face boxes (N, 3, 4), as in `Regression.boxes`."""
        upsampled = self.deconv(torch.cat([features, heatmaps.flatten(1, 2)], 1))
        _, centres = soft_argmax(self.bbox_center(upsampled))
        values = sample_points(upsampled, centres)
        parts = enumerate([(self.lhand_size, 2.0), (self.rhand_size, 2.0), (self.face_size, 1.5)])
        sides = [size_head(values[:, part]).float().amax(1) * margin for part, (size_head, margin) in parts]
        centres = centres / 8
        half_sides = torch.stack(sides, 1)[..., None] / 2  # in cells of `features`
        boxes: Tensor = torch.cat([centres - half_sides, centres + half_sides], 2) * (BODY_SIZE[0] // features.shape[2])
        return boxes


class HandRegressor(nn.Module):
    def __init__(self, hand_conv: nn.Module) -> None:
        """`hand_conv` produces each joint's 512 features."""
        super().__init__()
        self.hand_conv = hand_conv
        self.hand_pose_out = create_linear(HAND_JOINT_COUNT * JOINT_FEATURE_SIZE, 15 * 6)

    def forward(self, features: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Regress the batch of `crop_hands` to rotations (N, 30, 3) and cells (N, 40, 3), unmirroring the left."""
        return self.regress_from_joints(sample_points(self.hand_conv(features), cells), cells, features.shape[3])

    def regress_from_joints(self, joints: Tensor, cells: Tensor, bins: int) -> tuple[Tensor, Tensor]:
        """Return the outputs of `forward` from already sampled joint features (2N, 20, 512)."""
        left, right = to_axis_angle(self.hand_pose_out(torch.cat([joints, cells], 2).flatten(1))).chunk(2)
        left = torch.cat([left[..., :1], -left[..., 1:]], 2)
        left_cells, right_cells = cells.chunk(2)
        left_cells = torch.cat([bins - 1 - left_cells[..., :1], left_cells[..., 1:]], 2)
        return torch.cat([left, right], 1), torch.cat([left_cells, right_cells], 1)


class BodyRegressor(nn.Module):
    def __init__(self, width: int, joint_count: int, **reductions: nn.Module) -> None:
        """`reductions` produce each joint's 512 features. The caller applies them; checkpoints store them here."""
        super().__init__()
        for name, layer in reductions.items():
            self.add_module(name, layer)
        self.root_pose_out = create_linear(joint_count * JOINT_FEATURE_SIZE, 6)
        self.body_pose_out = create_linear(joint_count * JOINT_FEATURE_SIZE, 21 * 6)
        self.shape_out = create_linear(width, 10)
        self.cam_out = create_linear(width, 3)

    def forward(self, joints: Tensor, shape: Tensor, camera: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return rotations (N, 22, 3), betas (N, 10) and the translation (N, 3) in metres."""
        values = joints.flatten(1)
        rotations = to_axis_angle(torch.cat([self.root_pose_out(values), self.body_pose_out(values)], 1))
        lateral, depth = self.cam_out(camera).float().split([2, 1], 1)
        return rotations, self.shape_out(shape).float(), torch.cat([lateral, depth.sigmoid() * MAX_DEPTH_M], 1)


class FaceRegressor(nn.Module):
    def __init__(self, width: int, **reductions: nn.Module) -> None:
        """`reductions` are as in `BodyRegressor`."""
        super().__init__()
        for name, layer in reductions.items():
            self.add_module(name, layer)
        self.expr_out = create_linear(width, 10)
        self.jaw_pose_out = create_linear(width, 6)

    def forward(self, expression: Tensor, jaw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expression (N, 10) and the jaw's rotation (N, 1, 3)."""
        return self.expr_out(expression).float(), to_axis_angle(self.jaw_pose_out(jaw))
