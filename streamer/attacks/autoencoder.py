"""Stable Diffusion's autoencoder, run directly from its weights. Importing diffusers takes longer than running it."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, takewhile
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

GROUP_COUNT = 32  # of every group normalization
EPSILON = 1e-6
LOG_VARIANCE_RANGE = -30, 20


class StoredWeights(Mapping[str, Tensor]):
    """A safetensors file, reopened for each tensor, so that none stays in memory."""

    def __init__(self, path: Path) -> None:
        self._open = partial(safe_open, path, "pt")
        self._names: list[str] = self._open().keys()

    def __getitem__(self, name: str) -> Tensor:
        value: Tensor = self._open().get_tensor(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Autoencoder:
    """`weights` have the names of sd-vae-ft-mse's file. Images are (N, 3, h, w) from -1 to 1.

    On a CPU it keeps no copy of them: preparing a layer takes a thirtieth of the time that running it does.
    """

    def __init__(self, weights: Mapping[str, Tensor], device: str, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype
        self._weights = (
            weights if device == "cpu" else {name: self._move_to_device(value) for name, value in weights.items()}
        )

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and standard deviation, each (N, 4, h / 8, w / 8)."""
        x = self._run_convolution("encoder.conv_in", image.to(self._dtype))
        for block in self._list_submodules("encoder.down_blocks"):
            x = self._run_resnets(block, x)
            if self._has_module(downsampler := f"{block}.downsamplers.0.conv"):
                x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), *self._get_parameters(downsampler), stride=2)
        x = self._run_head("encoder", self._run_middle_block("encoder.mid_block", x))
        mean, log_variance = self._run_convolution("quant_conv", x).chunk(2, 1)
        return mean.float(), (0.5 * log_variance.clamp(*LOG_VARIANCE_RANGE)).exp().float()

    def decode(self, latent: Tensor) -> Tensor:
        """Return the image (N, 3, h, w) for `latent` (N, 4, h / 8, w / 8)."""
        x = self._run_convolution("decoder.conv_in", self._run_convolution("post_quant_conv", latent.to(self._dtype)))
        x = self._run_middle_block("decoder.mid_block", x)
        for block in self._list_submodules("decoder.up_blocks"):
            x = self._run_resnets(block, x)
            if self._has_module(upsampler := f"{block}.upsamplers.0.conv"):
                x = self._run_convolution(upsampler, functional.interpolate(x, scale_factor=2.0))
        return self._run_head("decoder", x).float()

    def _run_middle_block(self, block: str, x: Tensor) -> Tensor:
        x = self._run_attention(f"{block}.attentions.0", self._run_resnet(f"{block}.resnets.0", x))
        return self._run_resnet(f"{block}.resnets.1", x)

    def _run_head(self, stage: str, x: Tensor) -> Tensor:
        return self._run_convolution(
            f"{stage}.conv_out", functional.silu(self._run_group_norm(f"{stage}.conv_norm_out", x))
        )

    def _run_resnets(self, block: str, x: Tensor) -> Tensor:
        for name in self._list_submodules(f"{block}.resnets"):
            x = self._run_resnet(name, x)
        return x

    def _run_resnet(self, name: str, x: Tensor) -> Tensor:
        branch = x
        for index in (1, 2):
            branch = self._run_convolution(
                f"{name}.conv{index}", functional.silu(self._run_group_norm(f"{name}.norm{index}", branch))
            )
        shortcut = f"{name}.conv_shortcut"
        return (self._run_convolution(shortcut, x) if self._has_module(shortcut) else x) + branch

    def _run_attention(self, name: str, x: Tensor) -> Tensor:
        """Apply single-head self-attention over all cells of the feature map."""
        cells = self._run_group_norm(f"{name}.group_norm", x.flatten(2)).mT[:, None]
        query, key, value = (
            functional.linear(cells, *self._get_parameters(f"{name}.{role}")) for role in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query, key, value)[:, 0]
        return functional.linear(attended, *self._get_parameters(f"{name}.proj_attn")).mT.reshape(x.shape) + x

    def _run_convolution(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._get_parameters(name)
        return functional.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)

    def _run_group_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.group_norm(x, GROUP_COUNT, *self._get_parameters(name), EPSILON)

    def _get_parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._move_to_device(self._weights[f"{name}.weight"]), self._move_to_device(
            self._weights[f"{name}.bias"]
        )

    def _move_to_device(self, value: Tensor) -> Tensor:
        layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
        return value.detach().to(self._device, self._dtype, memory_format=layout)

    def _has_module(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self._weights)

    def _list_submodules(self, modules: str) -> Iterator[str]:
        return takewhile(self._has_module, (f"{modules}.{index}" for index in count()))
