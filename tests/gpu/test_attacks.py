import numpy as np
import pytest
import torch

import posedrift
from streamer.attacks.attacker import Attacker
from streamer.bench.gpu import MIN_VAE_COSINE, compare_vae_with_cpu
from streamer.config.settings import AttackSettings
from streamer.pose import LIMBS


def compute_psnr_db(perturbed, rgb):
    difference = perturbed.rgb[perturbed.box.slices].astype(float) - rgb[perturbed.box.slices]
    assert difference.any()
    return 10 * np.log10(255**2 / np.mean(difference**2))


def assert_attack_respects_the_budget(settings, estimator, frames):
    attacker = Attacker(settings, estimator, device="cuda")
    for frame in frames:
        assert compute_psnr_db(attacker.perturb(frame.rgb, frame.time_s), frame.rgb) >= settings.psnr - 0.01


@pytest.mark.parametrize("options", [{}, {"goal": "open-mouth"}, {"attack": "pgd"}], ids=str)
def test_attacks_respect_the_budget(options, cuda_mediapipe, demo_frames):
    assert_attack_respects_the_budget(AttackSettings(start="noise", **options), cuda_mediapipe, demo_frames[:4])


def test_the_attack_is_as_strong_as_on_the_cpu(mediapipe, cuda_mediapipe, demo_frames):
    def measure_drift(estimator, device):
        attacker = Attacker(AttackSettings(start="noise", goal="body"), estimator, device=device)
        track_clean = mediapipe.tracker(body_only=True)
        track_perturbed = mediapipe.tracker(body_only=True)
        distances = []
        for frame in demo_frames[:20]:
            perturbed = track_perturbed(attacker.perturb(frame.rgb, frame.time_s).rgb, frame.time_s)
            distances.append(np.linalg.norm(perturbed.joints - track_clean(frame.rgb, frame.time_s).joints, axis=1))
        return np.mean(distances)

    assert measure_drift(cuda_mediapipe, "cuda") > 0.7 * measure_drift(mediapipe, "cpu")


class JointRegressor(torch.nn.Module):
    def __init__(self, *, reads_values):
        super().__init__()
        self.reads_values = reads_values
        self.convolution = torch.nn.Conv2d(3, 3 * len(LIMBS), 8, stride=8)

    def forward(self, images):
        if self.reads_values:
            images = images - images.mean().item()
        return self.convolution(images).tanh().mean((2, 3)).unflatten(1, (-1, 3))


@pytest.mark.parametrize(("weight_device", "reads_values"), [("cpu", False), ("cuda", True)])
def test_a_users_module_that_cannot_be_captured_is_attacked(weight_device, reads_values, demo_frames):
    torch.manual_seed(0)
    module = JointRegressor(reads_values=reads_values).to(weight_device)
    estimator = posedrift.ModuleEstimator(module, joint_names=list(LIMBS), size=(64, 64))
    assert_attack_respects_the_budget(AttackSettings(start="noise"), estimator, demo_frames[:3])


def test_the_vae_matches_the_cpu():
    assert compare_vae_with_cpu("cuda") >= MIN_VAE_COSINE
