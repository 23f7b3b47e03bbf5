import cv2
import numpy as np
import torch
from diffusers import AutoencoderKL
from safetensors.torch import load_file

from streamer.attacks.autoencoder import Autoencoder
from streamer.attacks.vae import Vae
from streamer.attacks.vae_files import WEIGHTS_FILE, fetch_vae
from streamer.config.settings import AttackSettings


def test_the_seed_is_diffusers_own_result_and_a_sweep_reuses_it(demo_frames, tmp_path):
    crop = cv2.resize(demo_frames[0].rgb, (32, 48), interpolation=cv2.INTER_AREA)
    settings = AttackSettings(vae_cache=tmp_path)
    reference = AutoencoderKL.from_pretrained(fetch_vae(), low_cpu_mem_usage=False)
    vae = Vae(settings, "cpu", Autoencoder(load_file(fetch_vae() / WEIGHTS_FILE), "cpu", torch.float32))
    seed = vae.compute_residual(crop)
    latent = vae.sample_noisy_latent(crop)
    with torch.no_grad():
        mean = reference.encode(vae.upload_image(crop) / 127.5 - 1).latent_dist.mean
        decoded = (reference.decode(latent).sample[0].numpy() + 1) * 127.5
    assert 0.04 < (latent - mean).std() < 0.06
    assert np.abs(seed - (decoded.clip(0, 255) - crop.transpose(2, 0, 1))).max() < 0.05
    assert (Vae(AttackSettings(), "cpu").compute_residual(crop) - seed).std() < 0.1 * seed.std()  # in half precision

    assert np.array_equal(Vae(settings, "cpu", module="never run").compute_residual(crop), seed)
    vae.config = settings.model_copy(update={"seed": 1})
    assert not np.array_equal(vae.compute_residual(crop), seed)
