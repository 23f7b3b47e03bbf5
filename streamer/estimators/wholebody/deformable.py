"""OSX's keypoint-guided deformable decoder. Attribute names and list positions are the checkpoints' keys."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 256
HEAD_COUNT = 8
LEVEL_COUNT = 3
POINT_COUNT = 4
LAYER_COUNT = 6


class _SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn = nn.MultiheadAttention(WIDTH, HEAD_COUNT, batch_first=True)

    def forward(self, queries: Tensor, values: Tensor) -> Tensor:
        attended: Tensor = self.attn(queries, queries, values, need_weights=False)[0]
        return attended


class _DeformableAttention(nn.Module):
    """Each head samples all channels at a few points around a joint, and projects them afterwards."""

    def __init__(self) -> None:
        super().__init__()
        self.sampling_offsets = nn.Linear(WIDTH, HEAD_COUNT * LEVEL_COUNT * POINT_COUNT * 2)
        self.attention_weights = nn.Linear(WIDTH, HEAD_COUNT * LEVEL_COUNT * POINT_COUNT)
        self.value_proj_weight = nn.Embedding(HEAD_COUNT * WIDTH, WIDTH // HEAD_COUNT)
        self.value_proj_bias = nn.Embedding(HEAD_COUNT, WIDTH // HEAD_COUNT)
        self.output_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, queries: Tensor, positions: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Attend from `queries` (N, J, 256) around `positions` (N, J, 2), from 0 to 1 over each square map."""
        offsets = (
            self.sampling_offsets(queries).float().unflatten(2, (HEAD_COUNT, LEVEL_COUNT, POINT_COUNT, 2))
        )  # in cells
        weights = self.attention_weights(queries).unflatten(2, (HEAD_COUNT, LEVEL_COUNT * POINT_COUNT)).softmax(3)
        grids = [
            positions[:, :, None, None] + offsets[:, :, :, level] / feature_map.shape[3]
            for level, feature_map in enumerate(maps)
        ]
        samples = [
            functional.grid_sample(feature_map.float(), 2 * grid.flatten(1, 2) - 1, align_corners=False)
            for feature_map, grid in zip(maps, grids, strict=True)
        ]
        aggregated = (torch.cat(samples, 3) * weights.flatten(1, 2)[:, None]).sum(3).unflatten(2, (-1, HEAD_COUNT))
        projection = self.value_proj_weight.weight.unflatten(0, (HEAD_COUNT, WIDTH))
        projected = torch.einsum("ncjh,hco->njho", aggregated, projection) + self.value_proj_bias.weight
        attended: Tensor = self.output_proj(projected.flatten(2))
        return attended


class _DecoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([_SelfAttention(), _DeformableAttention()])
        layers = nn.Sequential(nn.Sequential(nn.Linear(WIDTH, 1024), nn.ReLU()), nn.Linear(1024, WIDTH))
        self.ffns = nn.Sequential(nn.Sequential(OrderedDict(layers=layers)))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, joints: Tensor, joint_embeddings: Tensor, positions: Tensor, maps: Sequence[Tensor]) -> Tensor:
        joints = self.norms[0](joints + self.attentions[0](joints + joint_embeddings, joints))
        joints = self.norms[1](joints + self.attentions[1](joints + joint_embeddings, positions, maps))
        refined: Tensor = self.norms[2](joints + self.ffns(joints))
        return refined


class _Transformer(nn.Module):
    def __init__(self, joint_count: int) -> None:
        super().__init__()
        self.level_embeds = nn.Parameter(torch.zeros(LEVEL_COUNT + 1, WIDTH))  # the last row is never read
        self.pos_embed = nn.Embedding(joint_count, WIDTH)
        self.decoder = nn.ModuleDict({"layers": nn.ModuleList(_DecoderLayer() for _ in range(LAYER_COUNT))})

    def forward(self, joints: Tensor, positions: Tensor, maps: Sequence[Tensor]) -> Tensor:
        maps = [
            feature_map + _compute_sine_encoding(feature_map) + self.level_embeds[level, :, None, None]
            for level, feature_map in enumerate(maps)
        ]
        for layer in self.decoder["layers"].children():
            joints = layer(joints, self.pos_embed.weight, positions, maps)
        return joints


class DeformableDecoder(nn.Module):
    def __init__(self, map_widths: Sequence[int], joint_count: int) -> None:
        super().__init__()
        convs = (
            nn.Sequential(OrderedDict(conv=nn.Conv2d(width, WIDTH, 1, bias=False), gn=nn.GroupNorm(32, WIDTH)))
            for width in map_widths
        )
        self.neck = nn.ModuleDict({"convs": nn.ModuleList(convs)})
        self.keypoint_head = nn.ModuleDict({"transformer": _Transformer(joint_count)})

    def forward(self, joints: Tensor, positions: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Refine `joints` (N, J, 256) from square `maps`, finest first, around `positions` (N, J, 2) from 0 to 1."""
        maps = [conv(feature_map) for conv, feature_map in zip(self.neck["convs"].children(), maps, strict=True)]
        refined: Tensor = self.keypoint_head["transformer"](joints, positions, maps)
        return refined


def _compute_sine_encoding(feature_map: Tensor) -> Tensor:
    """Return (256, side, side): each cell's row, then its column, as sines and cosines of 64 wavelengths."""
    side = feature_map.shape[3]
    phases = (torch.arange(side, device=feature_map.device) + 0.5) / side * math.tau
    angles = phases / 10000 ** (torch.arange(WIDTH // 4, device=feature_map.device)[:, None] / (WIDTH // 4))
    encoding = torch.stack([angles.sin(), angles.cos()], 1).flatten(0, 1)
    return torch.cat([encoding[:, :, None].expand(-1, -1, side), encoding[:, None].expand(-1, side, -1)])
