"""SMPLer-X, and OSX without its decoders, which is SMPLer-X-L with other weights."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from streamer.estimators.wholebody import heads
from streamer.estimators.wholebody.heads import BODY_JOINT_COUNT, HAND_JOINT_COUNT, Regression
from streamer.estimators.wholebody.vit import Vit

HEATMAP_DEPTH = 16


class VitRegressor(nn.Module, ABC):
    """The encoder, body heads and box head that SMPLer-X shares with OSX."""

    def __init__(self, width: int, depth: int, attention_heads: int) -> None:
        super().__init__()
        self.encoder = Vit(width, depth, attention_heads)
        self.body_position_net = heads.PositionNet(width, BODY_JOINT_COUNT, HEATMAP_DEPTH)
        self.body_regressor = heads.BodyRegressor(width, BODY_JOINT_COUNT, body_conv=heads.create_linear(width, 512))
        self.box_net = heads.BoxNet(width + BODY_JOINT_COUNT * HEATMAP_DEPTH)

    @abstractmethod
    def regress_hands(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return rotations (N, 30, 3) and cells (N, 40, 3)."""

    @abstractmethod
    def regress_face(self, features: Tensor, tokens: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expression (N, 10) and the jaw's rotation (N, 1, 3)."""

    def forward(self, crops: Tensor) -> Regression:
        """Regress `crops` (N, 3, 256, 192). The original takes 512x384 and keeps only the even rows and columns."""
        features, tokens = self.encoder(crops)  # tokens: shape, camera, expression, jaw, two unused, 25 joints
        heatmaps, cells = self.body_position_net(features)
        joints = torch.cat([self.body_regressor.get_submodule("body_conv")(tokens[:, 6:]), cells], 2)
        body, betas, translation = self.body_regressor(joints, tokens[:, 0], tokens[:, 1])
        boxes = self.box_net(features, heatmaps)
        hands, hand_cells = self.regress_hands(features, boxes)
        expression, jaw = self.regress_face(features, tokens, boxes)
        rotations = torch.cat([body, hands, jaw], 1)
        return Regression(rotations, betas, expression, translation, torch.cat([cells, hand_cells], 1), boxes)


class SmplerX(VitRegressor):
    def __init__(self, width: int, depth: int, attention_heads: int) -> None:
        super().__init__(width, depth, attention_heads)
        self.hand_roi_net = nn.ModuleDict(
            {
                "deconv": heads.create_upsampling(width, width // 2, width // 4),
                "conv": heads.create_pointwise_conv(width // 4, width),
            }
        )
        self.hand_position_net = heads.PositionNet(width, HAND_JOINT_COUNT, HEATMAP_DEPTH)
        self.hand_regressor = heads.HandRegressor(heads.create_reduction(width))
        self.face_regressor = heads.FaceRegressor(width)

    def regress_hands(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.hand_roi_net["conv"](heads.crop_hands(self.hand_roi_net["deconv"](features), boxes / 4, 16))
        rotations, cells = self.hand_regressor(maps, self.hand_position_net(maps)[1])
        return rotations, cells

    def regress_face(self, features: Tensor, tokens: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        expression, jaw = self.face_regressor(tokens[:, 2], tokens[:, 3])
        return expression, jaw
