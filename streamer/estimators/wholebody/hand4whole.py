"""Hand4Whole: one ResNet each for body, hands and face. The knuckle features contribute to the wrist rotations."""

import torch
from torch import Tensor, nn

from streamer.estimators.wholebody import heads
from streamer.estimators.wholebody.heads import BODY_JOINT_COUNT, HAND_JOINT_COUNT, Regression
from streamer.estimators.wholebody.resnet import create_resnet
from streamer.estimators.wholebody.sampling import roi_align

WIDTH = 2048
HEATMAP_DEPTH = 8
KNUCKLES = slice(4, None, 4)  # of a hand's heatmap joints
REDUCTION_NAMES = "body_conv", "lhand_conv", "rhand_conv"


class Hand4Whole(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = create_resnet(50)
        self.body_position_net = heads.PositionNet(WIDTH, BODY_JOINT_COUNT, HEATMAP_DEPTH)
        self.body_rotation_net = heads.BodyRegressor(
            WIDTH, BODY_JOINT_COUNT + 2 * 4, **{name: heads.create_reduction(WIDTH) for name in REDUCTION_NAMES}
        )
        self.box_net = heads.BoxNet(WIDTH + BODY_JOINT_COUNT * HEATMAP_DEPTH)
        self.hand_roi_net = nn.ModuleDict({"backbone": create_resnet(50)})
        self.hand_position_net = heads.PositionNet(WIDTH, HAND_JOINT_COUNT, HEATMAP_DEPTH)
        self.hand_rotation_net = heads.HandRegressor(heads.create_reduction(WIDTH))
        self.face_roi_net = nn.ModuleDict({"backbone": create_resnet(18)})
        self.face_regressor = heads.FaceRegressor(512)

    def forward(self, crops: Tensor) -> Regression:
        """Regress `crops` (N, 3, 512, 384). The body uses half that resolution; hands and face the full one."""
        features = self.backbone(crops[..., ::2, ::2])
        heatmaps, cells = self.body_position_net(features)
        boxes = self.box_net(features, heatmaps)

        hand_maps = self.hand_roi_net["backbone"](heads.crop_hands(crops, boxes * 2, 256))
        hands, hand_cells = self.hand_rotation_net(hand_maps, self.hand_position_net(hand_maps)[1])
        face = self.face_roi_net["backbone"](roi_align(crops, boxes[:, 2] * 2, 192)).mean((2, 3))
        expression, jaw = self.face_regressor(face, face)

        (left_map, right_map) = hand_maps.chunk(2)
        (left, right) = hand_cells.chunk(2, 1)
        parts = (features, cells), (left_map.flip(3), left[:, KNUCKLES]), (right_map, right[:, KNUCKLES])
        joints = [
            heads.sample_joint_features(self.body_rotation_net.get_submodule(name)(part), positions)
            for name, (part, positions) in zip(REDUCTION_NAMES, parts, strict=True)
        ]
        pooled = features.mean((2, 3))
        body, betas, translation = self.body_rotation_net(torch.cat(joints, 1), pooled, pooled)

        rotations = torch.cat([body, hands, jaw], 1)
        return Regression(rotations, betas, expression, translation, torch.cat([cells, hand_cells], 1), boxes)
