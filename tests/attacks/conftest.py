from functools import cache

import pytest
import torch
from safetensors.torch import load_file

from streamer.attacks.autoencoder import Autoencoder
from streamer.attacks.vae import select_vae_dtype
from streamer.attacks.vae_files import WEIGHTS_FILE, fetch_vae


@cache
def load_resident_vae(device):
    dtype = select_vae_dtype(device)
    weights = {
        name: value.to(dtype, memory_format=torch.channels_last if value.ndim == 4 else torch.contiguous_format)
        for name, value in load_file(fetch_vae() / WEIGHTS_FILE).items()
    }
    return Autoencoder(weights, device, dtype)


@pytest.fixture(scope="module")
def use_resident_vae():
    """Keep the VAE's weights in memory. For small images, reading them takes longer than running the layers."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("streamer.attacks.vae.load_vae", load_resident_vae)
        yield
