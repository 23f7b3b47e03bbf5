"""OSX with its hand and face decoders. Attribute names and list positions are the checkpoints' keys."""

import re

import torch
from torch import Tensor, nn

from streamer.estimators.wholebody import heads
from streamer.estimators.wholebody.deformable import WIDTH, DeformableDecoder
from streamer.estimators.wholebody.heads import HAND_JOINT_COUNT, JOINT_FEATURE_SIZE
from streamer.estimators.wholebody.sampling import roi_align, sample_points
from streamer.estimators.wholebody.smpler_x import VitRegressor

FACE_JOINT_COUNT = 72
HAND_BINS = 16
FACE_BINS = 8  # the middle level's side, and the heatmaps' depth
STRIDES = 4, 8, 16  # of the three levels, in 256x192 pixels
# The decoders come from a 2D estimator, whose backbone, flows and output heads are in the checkpoints but unused.
UNUSED_KEY_PATTERN = re.compile(
    r"(hand|face)_decoder\.(backbone\.|keypoint_head\.((enc|dec)_flow|fc_|transformer\.(fc_|pos_trans)))"
)


class _Pyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        quarter = width // 4
        levels = (
            heads.create_pointwise_conv(width, width),
            heads.create_upsampling(width, half),
            heads.create_upsampling(width, half, quarter),
        )
        self.deconv = nn.ModuleList(levels)

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return three feature maps, finest first."""
        return [level(features) for level in self.deconv][::-1]


class _JointQueries(heads.PositionNet):
    def __init__(self, width: int, joint_count: int, bins: int, reduction_name: str) -> None:
        super().__init__(width, joint_count, bins)
        self.reduction_name = reduction_name
        self.add_module(reduction_name, heads.create_reduction(width, WIDTH))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each joint's features (N, J, 256) and its cell (N, J, 3)."""
        _, cells = super().forward(features)
        return sample_points(self.get_submodule(self.reduction_name)(features), cells), cells


class Osx(VitRegressor):
    def __init__(self, width: int, depth: int, attention_heads: int) -> None:
        super().__init__(width, depth, attention_heads)
        map_widths = (width // 4, width // 2, width)
        face_feature_size = 512 + FACE_JOINT_COUNT * JOINT_FEATURE_SIZE
        self.hand_roi_net = _Pyramid(width)
        self.face_roi_net = _Pyramid(width)
        self.hand_position_net = _JointQueries(width // 2, HAND_JOINT_COUNT, HAND_BINS, "hand_conv")
        self.face_position_net = _JointQueries(width // 2, FACE_JOINT_COUNT, FACE_BINS, "face_conv")
        self.hand_decoder = DeformableDecoder(map_widths, HAND_JOINT_COUNT)
        self.face_decoder = DeformableDecoder(map_widths, FACE_JOINT_COUNT)
        self.hand_regressor = heads.HandRegressor(heads.create_linear(WIDTH, 512))
        self.face_regressor = heads.FaceRegressor(
            face_feature_size, conv=heads.create_linear(width, 512), joint_conv=heads.create_linear(WIDTH, 512)
        )

    def regress_hands(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        levels = zip(self.hand_roi_net(features), STRIDES, strict=True)
        maps = [heads.crop_hands(level, boxes / stride, 8 * HAND_BINS // stride) for level, stride in levels]
        joints, cells = self.hand_position_net(maps[1])
        joints = self.hand_regressor.hand_conv(self.hand_decoder(joints, cells[..., :2] / HAND_BINS, maps))
        return self.hand_regressor.regress_from_joints(joints, cells, HAND_BINS)

    def regress_face(self, features: Tensor, tokens: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        levels = zip(self.face_roi_net(features), STRIDES, strict=True)
        maps = [roi_align(level, boxes[:, 2] / stride, 8 * FACE_BINS // stride) for level, stride in levels]
        joints, cells = self.face_position_net(maps[1])
        get_layer = self.face_regressor.get_submodule
        joints = get_layer("joint_conv")(self.face_decoder(joints, cells[..., :2] / FACE_BINS, maps))
        values = torch.cat([get_layer("conv")(maps[2].mean((2, 3))), torch.cat([joints, cells], 2).flatten(1)], 1)
        expression, jaw = self.face_regressor(values, values)
        return expression, jaw
