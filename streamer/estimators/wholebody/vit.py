"""The vision transformer of SMPLer-X and OSX. Attribute names are the checkpoints' keys."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH_GRID = 16, 12  # patches of a 256x192 crop
TASK_TOKEN_COUNT = 31


class _Attention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        attended: Tensor = self.proj(
            functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        )
        return attended


class _EncoderBlock(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = _Attention(width, head_count)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.Sequential(
            OrderedDict(fc1=nn.Linear(width, 4 * width), act=nn.GELU(), fc2=nn.Linear(4 * width, width))
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens))
        return torch.add(tokens, self.mlp(self.norm2(tokens)))


class Vit(nn.Module):
    def __init__(self, width: int, depth: int, head_count: int) -> None:
        super().__init__()
        self.task_tokens = nn.Parameter(torch.zeros(1, TASK_TOKEN_COUNT, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + PATCH_GRID[0] * PATCH_GRID[1], width))
        self.patch_embed = nn.Sequential(OrderedDict(proj=nn.Conv2d(3, width, 16, stride=16, padding=2)))
        self.blocks = nn.Sequential(*(_EncoderBlock(width, head_count) for _ in range(depth)))
        self.last_norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode `images` (N, 3, 256, 192) to the feature map (N, D, 16, 12) and the task tokens (N, 31, D)."""
        patches = self.patch_embed(images).flatten(2).transpose(1, 2) + self.pos_embed[:, 1:] + self.pos_embed[:, :1]
        tokens = torch.cat([self.task_tokens.expand(images.shape[0], -1, -1), patches], 1)
        tokens = self.last_norm(self.blocks(tokens))
        return tokens[:, TASK_TOKEN_COUNT:].transpose(1, 2).unflatten(2, PATCH_GRID), tokens[:, :TASK_TOKEN_COUNT]
