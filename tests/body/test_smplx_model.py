import sys

import numpy as np
import pytest
import torch

from streamer.body.smplx_model import SmplxModel, load_smplx_model
from streamer.errors import UserError
from tests.body.synthetic import make_rest_joints, make_smplx_arrays, write_smplx

smplx = pytest.importorskip("smplx")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_smplx(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def model(path):
    return load_smplx_model(path)


def test_output_matches_the_smplx_package(path, model):
    generator = torch.Generator().manual_seed(0)
    rotations, betas, expression = (
        torch.randn(3, *shape, generator=generator) / 2 for shape in ((53, 3), (10,), (10,))
    )
    root, body, left, right, jaw = (part.flatten(1) for part in rotations.split([1, 21, 15, 15, 1], 1))
    expected = smplx.create(str(path), use_pca=False, num_betas=10, batch_size=3)(
        betas, root, body, left, right, expression=expression, jaw_pose=jaw
    )
    actual = model(rotations, betas, expression)
    torch.testing.assert_close(actual.vertices, expected.vertices)
    torch.testing.assert_close(actual.joints, expected.joints)


def test_zero_pose_is_the_rest_body_with_curled_hands_and_finite_gradients(model):
    rotations = torch.zeros(1, 53, 3, requires_grad=True)
    joints = model.compute_joints(rotations, torch.zeros(1, 10), torch.zeros(1, 10))
    displacements = np.linalg.norm(joints[0, :55].detach().numpy() - make_rest_joints(), axis=1)
    assert displacements[:25].max() < 1e-5
    assert displacements[27] > 0.01
    joints.sum().backward()
    assert rotations.grad.isfinite().all() and rotations.grad.any()


def test_autocast_does_not_change_the_joints(model):
    inputs = torch.full((1, 53, 3), 0.3), torch.ones(1, 10), torch.ones(1, 10)
    with torch.autocast("cpu", torch.bfloat16):
        joints = model.compute_joints(*inputs)
    assert torch.equal(joints, model.compute_joints(*inputs))


def test_missing_package_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "smplx.lbs", None)
    with pytest.raises(UserError, match="pip install smplx"):
        SmplxModel(make_smplx_arrays())
