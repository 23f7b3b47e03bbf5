"""The ResNet backbones of Hand4Whole, under torchvision's key names."""

from collections import OrderedDict
from typing import Literal

from torch import Tensor, nn


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = 4 * width if bottleneck else width
        layer_specs = [(in_channels, width, 3, stride), (width, width, 3, 1)]  # channels in, out, kernel, stride
        if bottleneck:
            layer_specs = [(in_channels, width, 1, 1), (width, width, 3, stride), (width, self.out_channels, 1, 1)]
        self.depth = len(layer_specs)
        for index, (conv_inputs, conv_outputs, kernel, conv_stride) in enumerate(layer_specs, 1):
            self.add_module(
                f"conv{index}", nn.Conv2d(conv_inputs, conv_outputs, kernel, conv_stride, kernel // 2, bias=False)
            )
            self.add_module(f"bn{index}", nn.BatchNorm2d(conv_outputs))
        self.downsample = nn.Sequential()
        if in_channels != self.out_channels:
            self.downsample.extend(
                [nn.Conv2d(in_channels, self.out_channels, 1, stride, bias=False), nn.BatchNorm2d(self.out_channels)]
            )

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.downsample(features)
        for index in range(1, self.depth + 1):
            features = self.get_submodule(f"bn{index}")(self.get_submodule(f"conv{index}")(features))
            features = (features + shortcut if index == self.depth else features).relu()
        return features


def create_resnet(depth: Literal[18, 50]) -> nn.Sequential:
    """Return a backbone from images to a feature map 32 times smaller, with 512 (depth 18) or 2048 channels."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1)
    )
    channels = 64
    for stage, block_count in enumerate((3, 4, 6, 3) if depth == 50 else (2, 2, 2, 2)):
        layers[f"layer{stage + 1}"] = blocks = nn.Sequential()
        for index in range(block_count):
            block = _ResidualBlock(channels, 64 << stage, 2 if stage and not index else 1, bottleneck=depth == 50)
            blocks.append(block)
            channels = block.out_channels
    return nn.Sequential(layers)
