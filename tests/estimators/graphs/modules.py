"""Small pose networks of common architectures, with random weights, and their ONNX export."""

import warnings

import torch
from torch import nn
from torch.nn import functional

SIZE = (64, 48)
JOINT_COUNT = 17


def export(module, path, opset=17, names=None):
    """Export with a dynamic batch axis, which adds shape arithmetic to the graph."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (torch.rand(1, 3, *SIZE),),
            path,
            input_names=["image"],
            output_names=names,
            dynamic_axes={"image": {0: "batch"}},
            opset_version=opset,
            dynamo=False,
        )
    return path


class VitWithHeatmaps(nn.Module):
    def __init__(self, joints=JOINT_COUNT):
        super().__init__()
        self.patches = nn.Conv2d(3, 32, 16, 16, padding=2)
        self.position_embedding = nn.Parameter(torch.randn(1, 13, 32) / 9)
        self.norm = nn.LayerNorm(32)
        self.qkv = nn.Linear(32, 96)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
        self.head = nn.Sequential(
            *(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(16, joints, 3, padding=1)),
        )

    def forward(self, image):
        maps = self.patches(image)
        batch_size, width, rows, columns = maps.shape
        tokens = maps.flatten(2).transpose(1, 2) + self.position_embedding[:, 1:] + self.position_embedding[:, :1]
        query, key, value = self.qkv(self.norm(tokens)).reshape(batch_size, -1, 3, 4, width // 4).permute(2, 0, 3, 1, 4)
        attention = (query @ key.transpose(-2, -1) * query.shape[-1] ** -0.5).softmax(-1)
        tokens = tokens + (attention @ value).transpose(1, 2).reshape(batch_size, -1, width)
        return self.head((tokens + self.mlp(tokens)).transpose(1, 2).reshape(batch_size, width, rows, columns))


class CnnWithSimcc(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.SiLU())
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 5, padding=2, groups=8), nn.Hardswish(), nn.MaxPool2d(5, 1, 2))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.final = nn.Sequential(nn.AvgPool2d(3, 2, 1), nn.Conv2d(16, JOINT_COUNT, 7, 2, 3), nn.Flatten(2))
        self.x, self.y = (nn.Linear(48, 2 * side, bias=False) for side in SIZE[::-1])

    def forward(self, image):
        shortcut, branch_input = self.stem(image).chunk(2, 1)
        maps = torch.cat([shortcut, self.branch(branch_input)], 1)
        tokens = self.final(maps * self.gate(maps))
        tokens = tokens / tokens.norm(dim=2, keepdim=True).clamp(min=1e-5)
        tokens = tokens + torch.bmm(functional.relu(torch.bmm(tokens, tokens.permute(0, 2, 1))).square(), tokens)
        return self.x(tokens), self.y(tokens)


class YoloWithPoses(nn.Module):
    """Outputs (N, 5 + 3 * JOINT_COUNT, candidates), or with `best` the top rows (N, best, 6 + 3 * JOINT_COUNT)."""

    def __init__(self, best=0):
        super().__init__()
        self.best = best
        self.fine = nn.Conv2d(3, 8, 8, 8)
        self.coarse = nn.Conv2d(8, 8, 3, 2, 1)
        self.head = nn.Conv2d(16, 5 + 3 * JOINT_COUNT, 1)
        self.register_buffer("anchors", torch.cartesian_prod(torch.arange(8.0), torch.arange(6.0)).T.flip(0))

    def forward(self, image):
        fine = functional.silu(self.fine(image))
        maps = self.head(torch.cat([fine, functional.interpolate(self.coarse(fine), scale_factor=2)], 1))
        box, score, points = maps.flatten(2).split([4, 1, 3 * JOINT_COUNT], 1)
        points = points.view(image.shape[0], JOINT_COUNT, 3, -1)
        points = torch.cat([(points[:, :, :2] * 2 + self.anchors) * 8, points[:, :, 2:].sigmoid()], 2).flatten(1, 2)
        if not self.best:
            return torch.cat([box, score.sigmoid(), points], 1)
        rows = torch.cat([box, score.sigmoid(), 0 * score, points], 1).transpose(1, 2)
        return rows.gather(1, score[:, 0].topk(self.best)[1][..., None].expand(-1, -1, rows.shape[2]))


class DecodesItself(VitWithHeatmaps):
    def forward(self, image):
        maps = super().forward(image)
        peak = maps.flatten(2).argmax(2)
        return torch.stack([peak % maps.shape[3], peak // maps.shape[3]], -1).float() * 4
