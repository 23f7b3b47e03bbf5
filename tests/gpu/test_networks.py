import numpy as np
import pytest
import torch

from streamer.estimators.base import Outputs
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.graphs.on_cuda import CudaGraphSession, is_triton_usable
from streamer.estimators.mediapipe.files import WHEEL_CHECKSUMS, fetch
from streamer.estimators.mediapipe.networks import SIGNATURES, forward_graph

MIN_GRADIENT_COSINE = 0.98


def test_triton_compiles_kernels():
    assert is_triton_usable()


@pytest.mark.parametrize("name", WHEEL_CHECKSUMS)
def test_inference_matches_the_cpu_in_float32(name):
    layout = next(layout for prefix, layout in SIGNATURES.items() if name.startswith(prefix))
    model = forward_graph(fetch(name)[0], list(layout.outputs))
    session = CudaGraphSession(model)
    images = np.random.default_rng(0).random((2, 1, *layout.input), np.float32)
    results = [session(image) for image in images]
    for image, outputs in zip(images, results, strict=True):
        for actual, expected in zip(outputs, TorchGraph(model).run_on_arrays(image), strict=True):
            assert actual.shape == expected.shape
            assert np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected) + 1e-5


def sum_weighted_outputs(outputs: Outputs) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    present = [output for output in outputs if output is not None]
    return sum((output * torch.randn(output.shape, generator=generator).to(output.device)).sum() for output in present)


@pytest.mark.parametrize(("part", "heatmaps"), [("body", False), ("body", True), ("hands", False), ("face", False)])
def test_gradients_match_the_cpu(part, heatmaps, mediapipe, cuda_mediapipe, demo_frames):
    rgb = demo_frames[20].rgb
    pose = mediapipe.tracker()(rgb, 0)
    size = mediapipe.networks()[part].size
    crops = {"body": [pose.crop], "hands": pose.hand_crops, "face": [pose.face_crop]}[part]
    images = torch.from_numpy(np.stack([crop.cut(rgb, size, repeat_edge=True) for crop in crops]))
    images = images.permute(0, 3, 1, 2) / 255
    expected, actual = (
        estimator.networks()[part].vjp(images.to(device), sum_weighted_outputs, exact=False, heatmaps=heatmaps)
        for estimator, device in ((mediapipe, "cpu"), (cuda_mediapipe, "cuda"))
    )
    cosines = torch.cosine_similarity(actual.gradient.cpu().flatten(1), expected.gradient.flatten(1))
    assert cosines.min() > MIN_GRADIENT_COSINE


def test_tracking_matches_the_cpu(mediapipe, cuda_mediapipe, demo_frames):
    track_on_cpu = mediapipe.tracker()
    track_on_gpu = cuda_mediapipe.tracker()
    for frame in demo_frames[:5]:
        expected = track_on_cpu(frame.rgb, frame.time_s)
        actual = track_on_gpu(frame.rgb, frame.time_s)
        for field in ("joints", "hands", "face"):
            np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=0.002)  # metres
