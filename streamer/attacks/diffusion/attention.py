"""Records a U-Net's attention maps as it runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from streamer.attacks.diffusion.model import Diffusion

WORD_TOKEN_INDEX = 1  # the prompt's one word follows the start token
WORD_MAP_LEVEL = 2  # its map is taken where the latent's side has been halved twice


@dataclass
class AttentionMaps:
    structure: list[Tensor] = field(default_factory=list)  # self-attention, (heads, cells, cells)
    word: list[Tensor] = field(default_factory=list)  # each cell's attention to the word, (cells,)

    def average_word_maps(self) -> Tensor:
        """Return the mean attention to the word over steps and layers, at one resolution, (cells,)."""
        cell_count = sorted({len(layer) for layer in self.word}, reverse=True)[: WORD_MAP_LEVEL + 1][-1]
        return torch.stack([layer for layer in self.word if len(layer) == cell_count]).mean(0)


@contextmanager
def record_attention(model: Diffusion) -> Iterator[AttentionMaps]:
    """Collect the attention maps of the U-Net passes that are conditioned on the prompt."""
    from diffusers.models.attention_processor import Attention

    maps = AttentionMaps()
    is_prompted = False

    def detect_prompt(_: Any, arguments: tuple[Tensor, ...]) -> None:
        nonlocal is_prompted
        is_prompted = arguments[2] is model.prompt

    def record_layer(layer: Any, arguments: tuple[Tensor, ...], options: dict[str, Any]) -> None:
        if is_prompted:
            image = arguments[0]
            text = options.get("encoder_hidden_states")
            query = layer.to_q(image)
            key = layer.to_k(image if text is None else text)
            scores = layer.get_attention_scores(layer.head_to_batch_dim(query), layer.head_to_batch_dim(key))
            if text is None:
                maps.structure.append(scores)
            else:
                maps.word.append(scores[..., WORD_TOKEN_INDEX].mean(0))

    with ExitStack() as hooks:
        hooks.enter_context(model.unet.register_forward_pre_hook(detect_prompt))
        for layer in model.unet.modules():
            if isinstance(layer, Attention):
                hooks.enter_context(layer.register_forward_pre_hook(record_layer, with_kwargs=True))
        yield maps
