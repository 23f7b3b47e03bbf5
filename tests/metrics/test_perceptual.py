"""The networks have random weights: this tests the calls to torchmetrics, not the metric values."""

import sys

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from streamer.errors import UserError
from streamer.metrics.perceptual import (
    FID_FEATURE_COUNT,
    FidAccumulator,
    compute_lpips,
    extract_fid_features,
    load_perceptual_networks,
)


@pytest.fixture
def random_weights(tmp_path, monkeypatch):
    torchvision = pytest.importorskip("torchvision", reason="needs the perceptual extra")
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    torch.manual_seed(0)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    directory = tmp_path / "hub/checkpoints"
    directory.mkdir(parents=True)
    torch.save(torchvision.models.alexnet().state_dict(), directory / "alexnet-owt-7be5be79.pth")
    with monkeypatch.context() as unloaded:
        unloaded.setattr(torch, "load", lambda *_, **__: {})
        unloaded.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        inception = FeatureExtractorInceptionV3("inception", ["2048"], feature_extractor_weights_path="none")
    for layer in inception.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(inception.state_dict(), directory / "weights-inception-2015-12-05-6726825d.pth")
    yield
    load_perceptual_networks.cache_clear()


def test_lpips_and_feature_distance_grow_with_the_noise(random_weights):
    rng = np.random.default_rng(0)
    image = rng.integers(40, 200, (8, 6, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    noisy = [image + rng.integers(0, size, image.shape, np.uint8) for size in (1, 4, 40)]
    same, near, far = (compute_lpips(image, other, "cpu") for other in noisy)
    assert same == 0 < near < far
    assert compute_lpips(image[:20], image[:20], "cpu") is None
    clean, near, far = (extract_fid_features(other, "cpu") for other in noisy)
    assert clean.shape == (FID_FEATURE_COUNT,)
    assert 0 < np.linalg.norm(near - clean) < np.linalg.norm(far - clean)


def test_fid_equals_the_frechet_distance_of_the_features():
    pytest.importorskip("torchmetrics.image.fid", reason="needs the perceptual extra")
    clean, perturbed = np.random.default_rng(0).normal(size=(2, 50, 6)) * [[[1]], [[2]]]
    fid = FidAccumulator(6)
    assert fid.compute_fid() is None
    for pair in zip(clean, perturbed, strict=True):
        fid.add(*pair)
    a, b = np.cov(clean.T), np.cov(perturbed.T)
    expected = np.sum((clean.mean(0) - perturbed.mean(0)) ** 2) + np.trace(a + b - 2 * sqrtm(a @ b))
    assert fid.compute_fid() == pytest.approx(expected)


def test_missing_extra_is_named_in_the_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchmetrics.image.lpip", None)
    with pytest.raises(UserError, match=r"posedrift\[perceptual\]"):
        load_perceptual_networks("cpu")
