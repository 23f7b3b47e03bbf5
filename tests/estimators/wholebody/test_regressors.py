import csv
import json
from functools import cache
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamer.body.smplx_model import load_smplx_model
from streamer.estimators.wholebody.checkpoints import create_meta_regressor, random_regressor
from streamer.estimators.wholebody.network import WholeBodyNetwork
from streamer.estimators.wholebody.variants import VARIANTS
from tests.body.synthetic import write_smplx
from tests.estimators.wholebody.crops import create_seeded_crops

# The outputs of the authors' code for `create_seeded_crops` with the weights of `random_regressor`: one row per crop,
# ordered as in `select_checked_values`. SMPLer-X is at commit d3e3c10, Hand4Whole at c949086, `small_osx` at 14b1cb4.
REFERENCE_OUTPUTS = json.loads(Path(__file__).with_name("original.json").read_text())


def select_checked_values(outputs):
    """Select one value each of root, wrist, hands, jaw, shape, expression, depth, a hand's heatmap, and boxes."""
    rotations, betas, expression, translation, cells, boxes = (output.flatten(1) for output in outputs)
    selected = rotations[:, [0, 61, 67, 112, 158]], betas[:, [3]], expression[:, [7]], translation[:, [2]]
    return torch.cat([*selected, cells[:, [92]], boxes[:, [0, 7, 10]]], 1)


def create_input_crops(name, count):
    crops = create_seeded_crops(count, (512, 384))
    return crops if name == "hand4whole" else crops[..., ::2, ::2]


@pytest.fixture(scope="module")
def regressor():
    return cache(random_regressor)


@pytest.fixture(scope="module")
def body_file(tmp_path_factory):
    pytest.importorskip("smplx")
    return write_smplx(tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("batch", [1, 2, 3, 4])
@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", REFERENCE_OUTPUTS)
def test_outputs_match_original_code(regressor, name, batch):
    values = select_checked_values(regressor(name)(create_input_crops(name, batch)))
    torch.testing.assert_close(values, torch.tensor(REFERENCE_OUTPUTS[name][:batch]), atol=1e-4, rtol=1e-6)


def test_state_dict_keys_match_original(clips):
    with (clips.parent / "reference" / "smpler_x_s_keys.tsv").open() as file:
        expected = {row["name"]: (row["shape"], row["dtype"]) for row in csv.DictReader(file, delimiter="\t")}
    assert expected == {
        key: ("x".join(map(str, value.shape)) or "scalar", str(value.dtype).removeprefix("torch."))
        for key, value in create_meta_regressor("smpler-x-s").state_dict().items()
    }


@pytest.mark.parametrize(
    ("name", "entries", "parameters"),
    [
        ("smpler-x-s", 223, 32_008_024),
        ("smpler-x-b", 223, 102_939_928),
        ("smpler-x-l", 367, 326_654_872),
        ("smpler-x-h", 463, 661_827_096),
        ("osx", 367, 326_654_872),
        ("osx-decoder", 694, 369_896_664),  # those that the original reads
    ],
)
def test_parameter_counts_match_original(name, entries, parameters):
    meta_regressor = create_meta_regressor(name)
    assert (len(meta_regressor.state_dict()), sum(value.numel() for value in meta_regressor.parameters())) == (
        entries,
        parameters,
    )


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        assert all(value.is_meta or not value.ndim for value in tensors), func
        return func(*args, **kwargs or {})


@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", REFERENCE_OUTPUTS)
def test_forward_and_backward_need_no_host_sync(body_file, name):
    """CUDA graphs require this. Meta tensors have no values, so a sync or a data-dependent shape would raise."""
    network = WholeBodyNetwork(create_meta_regressor(name), load_smplx_model(body_file), VARIANTS[name].size).to("meta")
    crops = torch.empty(2, 3, *network.size, device="meta", requires_grad=True)
    with NoHostTensors():
        outputs = network(crops)
        (outputs.joints.sum() + outputs.parameters.sum() + outputs.hands.sum() + outputs.face.sum()).backward()
    assert [output.shape for output in outputs[:4]] == [(2, 33, 3), (2, 179), (2, 2, 21, 3), (2, 51, 3)]
    assert crops.grad.shape == crops.shape


@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", REFERENCE_OUTPUTS)
def test_gradient_predicts_change_of_body_fingers_and_jaw(regressor, body_file, name):
    network = WholeBodyNetwork(regressor(name), load_smplx_model(body_file), VARIANTS[name].size)

    def compute_measures(crops):
        """Return the outputs, and an elbow's position and the angles of both index fingers and the jaw."""
        outputs = network(crops)
        return outputs, (outputs.joints[0, 18, 0], *outputs.parameters[0, [66, 111, 156]])

    crops = create_input_crops(name, 1).requires_grad_()
    outputs, before = compute_measures(crops)
    for index, value in enumerate(before):
        (gradient,) = torch.autograd.grad(value, crops, retain_graph=True)
        with torch.no_grad():
            after = compute_measures(crops + 0.005 * gradient / gradient.square().sum())[1][index]
        assert (after - value).item() == pytest.approx(0.005, rel=0.2), index
    assert outputs.hands.requires_grad and outputs.face.requires_grad


@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", ["smpler-x-s", "osx-decoder"])
def test_autocast_leaves_the_outputs_in_single_precision(regressor, name):
    network = regressor(name)
    # Fake tensors follow the types without the arithmetic, which is slow in half precision on most processors.
    with FakeTensorMode(allow_non_fake_inputs=True), torch.autocast("cpu", torch.bfloat16):
        outputs = network(torch.empty(1, 3, 256, 192))
    assert {output.dtype for output in outputs} == {torch.float32}
