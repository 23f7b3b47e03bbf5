import statistics

import pytest
import torch

from streamer.estimators.gradients import compute_eager_vjp
from streamer.estimators.graphs.from_tflite import read_tflite
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.mediapipe import gradients
from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.mediapipe.gradients import BodyNetwork, FaceNetwork, HandNetwork
from streamer.estimators.mediapipe.networks import forward_graph

NETWORKS = {f"pose_landmark_{variant}": BodyNetwork for variant in ("full", "lite", "heavy")}
NETWORKS |= {"hand_landmark_full": HandNetwork, "hand_landmark_lite": HandNetwork, "face_landmark": FaceNetwork}


@pytest.fixture(scope="module")
def crops(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    pixels = mediapipe.tracker()(rgb, 0).crop.cut(rgb, (256, 256), repeat_edge=True)
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def sum_weighted_outputs(outputs):
    random = torch.manual_seed(0)
    return sum((tensor * torch.randn(tensor.shape, generator=random)).sum() for tensor in outputs if tensor is not None)


@pytest.mark.parametrize("on_onnx_runtime", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_fused_gradient_equals_autograd(name, on_onnx_runtime, mediapipe, demo_frames, monkeypatch):
    monkeypatch.setattr(gradients, "HAS_ONNX_RUNTIME", on_onnx_runtime)
    network = NETWORKS[name](*fetch(name), "cpu")
    rgb = demo_frames[20].rgb
    pose = mediapipe.tracker()(rgb, 0)
    part_crops = {"pose": [pose.crop], "hand": pose.hand_crops, "face": [pose.face_crop]}[name[:4]]
    crops = (
        torch.stack(
            [torch.from_numpy(crop.cut(rgb, network.size, repeat_edge=True)).permute(2, 0, 1) for crop in part_crops]
        )
        / 255
    )

    def objective(outputs):
        """The fused pass omits the face's scale factor, which does not apply to its presence score."""
        return sum_weighted_outputs(outputs._replace(presence=None) if name == "face_landmark" else outputs)

    actual = network.vjp(crops, objective, exact=True, heatmaps=False)
    expected = compute_eager_vjp(network, crops, objective)
    for output, reference in zip(actual.outputs, expected.outputs, strict=True):
        assert output is reference is None or compute_relative_error(output, reference) < 1e-4
    assert compute_relative_error(*(result.gradient / result.gradient.norm() for result in (actual, expected))) < 0.02


def test_the_gradient_of_the_heatmaps_is_the_same_in_torch_as_on_onnx_runtime(crops, monkeypatch):
    """A ReLU6 input within rounding error of 0 can switch sides, so the median over several images is compared."""
    crops = torch.cat([gain * crops for gain in (1, 0.95, 0.9, 0.85, 0.8)])

    def compute_gradient():
        return (
            BodyNetwork(*fetch("pose_landmark_lite"), "cpu")
            .vjp(crops, sum_weighted_outputs, exact=False, heatmaps=True)
            .gradient
        )

    expected = compute_gradient()
    monkeypatch.setattr(gradients, "HAS_ONNX_RUNTIME", False)
    assert statistics.median(map(compute_relative_error, compute_gradient(), expected, strict=True)) < 0.02


def test_the_predicted_crop_equals_the_trackers_next_crop(mediapipe, demo_frames):
    track = mediapipe.tracker(body_only=True)
    network = mediapipe.network()
    predict_crop = network.create_crop_predictor()
    predicted = None
    for frame in demo_frames[:4]:
        crop = track(frame.rgb, frame.time_s).crop
        assert predicted is None or predicted == pytest.approx(crop, abs=0.05)
        image = torch.from_numpy(crop.cut(frame.rgb, network.size, repeat_edge=True)).permute(2, 0, 1)[None] / 255
        tracking = network.vjp(image, sum_weighted_outputs, exact=True, heatmaps=False).tracking
        predicted = predict_crop([head[0].numpy() for head in tracking], crop, frame.time_s)


def test_dropping_dead_channels_changes_no_output(crops):
    path = fetch("hand_landmark_full")[0]
    outputs = [0, 1, 3]
    unpruned = TorchGraph(read_tflite(path).build_model(["image"], [f"output{index}" for index in outputs]))
    pruned = TorchGraph(forward_graph(path, outputs))
    assert sum(map(torch.numel, pruned.buffers())) < 0.75 * sum(map(torch.numel, unpruned.buffers()))
    for actual, expected in zip(pruned(crops[..., :224, :224]), unpruned(crops[..., :224, :224]), strict=True):
        assert compute_relative_error(actual, expected) < 1e-4
