"""Compares the gradients of files and modules with autograd through an independent soft argmax."""

import numpy as np
import onnx
import pytest
import torch
import yaml
from torch import nn

from streamer.errors import UserError
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.custom.module import ModuleEstimator
from streamer.estimators.graphs.operators.table import OPERATORS
from streamer.estimators.graphs.peaks import TEMPERATURE
from streamer.estimators.registry import resolve_estimator
from tests.estimators.graphs.modules import SIZE, CnnWithSimcc, DecodesItself, VitWithHeatmaps, YoloWithPoses, export

quantization = pytest.importorskip("onnxruntime.quantization")
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
BASE_DESCRIPTION = {
    "joint_names": "coco-17",
    "mean": MEAN.ravel().tolist(),
    "std": STD.ravel().tolist(),
    "min_score": -99,
}


def softmax(scores):
    return (scores / (TEMPERATURE * (scores.amax(-1, True) - scores.mean(-1, True)).detach())).softmax(-1)


def decode_heatmaps(maps):
    weights = softmax(maps.flatten(2)).reshape(maps.shape)
    return 4 * torch.stack([weights.sum(2) @ torch.arange(12.0), weights.sum(3) @ torch.arange(16.0)], -1)


def decode_simcc(outputs):
    return torch.stack([softmax(bins) @ torch.arange(bins.shape[2]).div(2) for bins in outputs], -1)


def decode_candidates(rows):
    return (softmax(rows[..., 4])[..., None] * rows[..., -51:]).sum(1).reshape(-1, 17, 3)[..., :2]


ARCHITECTURES = {
    "vit": (VitWithHeatmaps, "heatmap", decode_heatmaps),
    "cnn": (CnnWithSimcc, "simcc", decode_simcc),
    "yolo": (YoloWithPoses, "yolo", lambda output: decode_candidates(output.mT)),
    "yolo-top": (lambda: YoloWithPoses(best=5), "yolo", decode_candidates),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def load_with_description(path, **description):
    path.with_suffix(".yaml").write_text(yaml.safe_dump(BASE_DESCRIPTION | description))
    return resolve_estimator(path, "cpu")


def compute_gradient(predict_points):
    generator = torch.Generator().manual_seed(1)
    crops = torch.rand(2, 3, *SIZE, generator=generator, requires_grad=True)
    return torch.autograd.grad(predict_points(crops)[..., :2], crops, torch.randn(2, 17, 2, generator=generator))[0]


def compute_relative_error(estimator, expected):
    return float(
        (compute_gradient(lambda crops: estimator.network()(crops).joints) - expected).norm() / expected.norm()
    )


@pytest.mark.parametrize(
    ("architecture", "opset"),
    [(architecture, opset) for architecture in ARCHITECTURES for opset in (None, 11, 17)] + [("vit", 20)],
)
def test_module_and_file_gradients_match_autograd(architecture, opset, tmp_path):
    create_model, head, decode = ARCHITECTURES[architecture]
    module = create_model().eval()
    if opset:
        estimator = load_with_description(export(module, tmp_path / "m.onnx", opset), head=head)
    else:
        estimator = ModuleEstimator(module, head=head, size=SIZE, **BASE_DESCRIPTION)
    assert estimator.has_gradients and estimator.unit == "px"
    assert (
        compute_relative_error(estimator, compute_gradient(lambda crops: decode(module((crops - MEAN) / STD)))) < 1e-3
    )
    assert all(weight.grad is None for weight in module.parameters())
    runtime_joints = estimator.estimate(estimator.probe, compute_full_frame_crop(estimator.probe)).joints
    network_joints = (
        estimator.network()(torch.from_numpy(estimator.probe).permute(2, 0, 1)[None] / 255).joints[0].detach()
    )
    np.testing.assert_allclose(
        network_joints, runtime_joints, atol=1.001 if head == "heatmap" else 1e-3
    )  # a quarter of a cell


def test_argmax_in_graph_has_soft_gradient(tmp_path):
    module = DecodesItself().eval()
    expected = compute_gradient(lambda crops: decode_heatmaps(VitWithHeatmaps.forward(module, (crops - MEAN) / STD)))
    estimator = load_with_description(export(module, tmp_path / "m.onnx"), units="px")
    crops = torch.rand(1, 3, *SIZE)
    assert compute_relative_error(estimator, expected) < 1e-3
    maps = VitWithHeatmaps.forward(module, (crops - MEAN) / STD)
    assert estimator.network().has_heatmaps and torch.allclose(estimator.network()(crops).heatmaps, maps, atol=1e-5)


@pytest.mark.parametrize("quantisation_format", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("architecture", ["vit", "cnn"])
def test_quantised_file_gradient_approximates_float_gradient(architecture, quantisation_format, tmp_path):
    create_model, head, decode = ARCHITECTURES[architecture]
    module = create_model().eval()
    quantised_path = tmp_path / "small.onnx"
    float_path = export(module, tmp_path / "m.onnx")
    if quantisation_format == "dynamic":
        quantization.quantize_dynamic(float_path, quantised_path, weight_type=quantization.QuantType.QUInt8)
    else:
        person = torch.from_numpy(load_with_description(float_path, head=head).probe).permute(2, 0, 1)[None] / 255
        samples = ({"image": ((item - MEAN) / STD).numpy()} for item in (person, *torch.rand(8, 1, 3, *SIZE)))
        reader = type("Reader", (), {"get_next": lambda self: next(samples, None)})()
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
        quantization.quantize_static(
            float_path, quantised_path, reader, quantization.QuantFormat[quantisation_format], **options
        )
    assert (
        compute_relative_error(
            load_with_description(quantised_path, head=head),
            compute_gradient(lambda crops: decode(module((crops - MEAN) / STD))),
        )
        < 0.5
    )


def test_unsupported_operators_are_reported_and_inference_still_works(tmp_path):
    estimator = load_with_description(
        export(nn.Sequential(nn.Conv2d(3, 17, 4, 4), nn.SELU(), nn.CELU()), tmp_path / "m.onnx"), head="heatmap"
    )
    assert estimator.estimate(estimator.probe, compute_full_frame_crop(estimator.probe))
    with pytest.raises(UserError, match=r"operators: Celu, Selu\..*--access query"):
        estimator.network()


def test_operator_unknown_to_runtime_is_reported_at_load(tmp_path):
    model = onnx.load(path := export(VitWithHeatmaps(), tmp_path / "m.onnx"))
    model.graph.node[-1].op_type = "DeformableMagic"
    onnx.save(model, path)
    with pytest.raises(UserError, match="DeformableMagic"):
        load_with_description(path, head="heatmap")


def test_conversion_that_differs_from_runtime_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Erf", torch.sigmoid)
    with pytest.raises(UserError, match=r"differs from ONNX Runtime by \d+% of the output's standard deviation"):
        load_with_description(export(VitWithHeatmaps(), tmp_path / "m.onnx"), head="heatmap").network()


def test_model_without_gradient_is_rejected():
    estimator = ModuleEstimator(DecodesItself(), size=SIZE, units="px", **BASE_DESCRIPTION)
    with pytest.raises(UserError, match=r"gradient of `joints`.*is missing, zero or non-finite"):
        estimator.network()


def test_whole_body_network_outputs_every_part():
    description = BASE_DESCRIPTION | {"joint_names": "halpe-136", "head": "heatmap", "size": SIZE}
    estimator = ModuleEstimator(VitWithHeatmaps(136), **description)
    outputs = estimator.networks()["hands"](torch.rand(1, 3, *SIZE))
    pose = estimator.estimate(estimator.probe, compute_full_frame_crop(estimator.probe))
    for item in (pose, outputs):
        assert (item.joints.shape[-2], item.face.shape[-2], item.hands.shape[-3:]) == (26, 68, (2, 21, 3))


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: resolve_estimator(VitWithHeatmaps(), "cpu"), r"needs a description: posedrift\.ModuleEstimator"),
        (lambda: ModuleEstimator(VitWithHeatmaps(), joint_names="coco-17", head="heatmap"), "Add `size"),
        (lambda: ModuleEstimator(VitWithHeatmaps(), joint_names="coco-17", size=(32, 32)), r"\(1, 3, 32, 32\)"),
        (lambda: ModuleEstimator(VitWithHeatmaps(), joint_names="coco-17", sizes=SIZE), "Did you mean 'size'"),
    ],
)
def test_module_that_contradicts_description_is_rejected(create_model, message):
    with pytest.raises(UserError, match=message):
        create_model()
