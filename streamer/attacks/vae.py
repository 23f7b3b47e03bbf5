"""The paper's autoencoder, and the initial perturbation that it gives (Algorithm 1, lines 2 to 5)."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, partial

import cv2
import numpy as np
import torch
from torch import Tensor

from streamer.arrays import Array, Rgb
from streamer.attacks.autoencoder import Autoencoder, StoredWeights
from streamer.attacks.config import VaeConfig
from streamer.attacks.frames import Observation
from streamer.attacks.vae_files import WEIGHTS_FILE, fetch_vae
from streamer.runtime.cuda import capture_cuda_graph, exclude_capture
from streamer.runtime.tensors import upload
from streamer.runtime.weights import get_or_build_cached_file


class Vae:
    """The VAE on one device. Images are (1, 3, h, w) in 8-bit levels. The weights are loaded on first use."""

    def __init__(self, config: VaeConfig, device: str, module: Autoencoder | None = None) -> None:
        self.config = config
        self.device = device
        self._module = module
        self._replay_residual = capture_cuda_graph(self._compute_uncached_residual, device)

    @property
    def module(self) -> Autoencoder:
        return self._module or load_vae(self.device)

    def load(self) -> None:
        """Load the weights now, so that the first frame does not wait for them. A result cache may make it needless."""
        if self.config.vae_cache is None:
            _ = self.module

    def crop_person(self, observation: Observation) -> Rgb:
        """Return the person box resized to `vae_size`, (h, w, 3)."""
        person = observation.rgb[observation.box.slices]
        return cv2.resize(person, self.config.vae_shape[::-1], interpolation=cv2.INTER_AREA)

    def upload_image(self, crop: Rgb) -> Tensor:
        """Convert `crop` (h, w, 3) to an image on the device."""
        return upload(crop, self.device).permute(2, 0, 1)[None].float()

    def sample_noisy_latent(self, crop: Rgb) -> Tensor:
        """Return a posterior sample plus noise of scale `eta`, (1, 4, h / 8, w / 8).

        The noise depends only on the seed and `crop`, so that all attacks of a sweep can share the result.
        """
        digest = _compute_digest(crop)
        mean, deviation = self._get_or_compute(digest, partial(self._encode_posterior, crop))
        return self._add_latent_noise(mean, deviation, upload(self._sample_noise(digest, mean.shape), self.device))

    def _sample_noise(self, digest: str, latent_shape: Sequence[int]) -> Array:
        random = np.random.default_rng([self.config.seed, int(digest, 16)])
        return random.standard_normal((2, *latent_shape), np.float32)

    def _add_latent_noise(self, mean: Tensor, deviation: Tensor, noise: Tensor) -> Tensor:
        return torch.add(mean + deviation * noise[0], self.config.eta * noise[1])

    def decode(self, latent: Tensor) -> Tensor:
        """Return the image for `latent`, unclipped."""
        return (self.module.decode(latent) + 1) * 127.5

    @torch.no_grad()
    def compute_residual(self, crop: Rgb) -> Array:
        """Return the decoded noisy latent minus `crop`: (3, h, w) in 8-bit levels."""
        with exclude_capture():
            if self.device == "cuda" and self.config.vae_cache is None:  # as one graph, it leaves the GIL to the frame
                noise = self._sample_noise(_compute_digest(crop), (1, 4, crop.shape[0] // 8, crop.shape[1] // 8))
                values: Array = self._replay_residual(crop, noise).cpu().numpy()
                return values
            latent = self.sample_noisy_latent(crop)
            key = hashlib.sha256(latent.cpu().numpy().tobytes()).hexdigest()[:32] if self.config.vae_cache else ""
            residual = self._get_or_compute(key, lambda: self.decode(latent)).clamp(0, 255) - self.upload_image(crop)
            return residual[0].contiguous().cpu().numpy()

    def _compute_uncached_residual(self, crop: Tensor, noise: Tensor) -> Tensor:
        image = crop.permute(2, 0, 1)[None].float()
        latent = self._add_latent_noise(*self.module.encode(image / 127.5 - 1), noise)
        return (self.decode(latent).clamp(0, 255) - image)[0].contiguous()

    @torch.no_grad()
    def _encode_posterior(self, crop: Rgb) -> Tensor:
        return torch.stack(self.module.encode(self.upload_image(crop) / 127.5 - 1))

    def _get_or_compute(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        if self.config.vae_cache is None:
            return compute()
        path = get_or_build_cached_file(
            f"{key}.npy", lambda target: np.save(target, compute().cpu().numpy()), self.config.vae_cache
        )
        return torch.from_numpy(np.load(path)).to(self.device)


def _compute_digest(crop: Rgb) -> str:
    return hashlib.sha256(f"{crop.shape}".encode() + crop.tobytes()).hexdigest()[:32]


@cache
def load_vae(device: str) -> Autoencoder:
    """Return the published autoencoder, downloading it if necessary."""
    return Autoencoder(StoredWeights(fetch_vae() / WEIGHTS_FILE), device, select_vae_dtype(device))


def select_vae_dtype(device: str) -> torch.dtype:
    """Return half precision where the hardware has it. bfloat16 halves a CPU's time, at an error of a few percent."""
    if device == "cuda":
        return torch.float16
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32
