"""`head: smplx` for files, modules and factories."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from streamer.attacks.attacker import Attacker
from streamer.attacks.paper_loss import PaperLoss
from streamer.attacks.vae import Vae
from streamer.body import skeleton
from streamer.body.avatar import load_avatar
from streamer.body.smplx_model import load_smplx_model
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.custom import smplx_head
from streamer.estimators.custom.module import ModuleEstimator
from streamer.estimators.registry import resolve_estimator
from streamer.estimators.wholebody.joints import BODY_INDICES, FACE_INDICES
from streamer.geometry import Crop
from tests.body.synthetic import write_smplx
from tests.estimators.custom.frames import EMPTY, demo_frames
from tests.estimators.custom.modules import FunctionModule

EXAMPLE = Path(__file__).parents[3] / "examples" / "my_smplx_module.py"
CROP = Crop(160, 120, 90, 120)
RANDOM = np.random.default_rng(0)
ROTATIONS = RANDOM.normal(scale=0.3, size=(53, 3))
ROTATIONS[52] = 0.2, 0, 0
BETAS, EXPRESSION = RANDOM.normal(size=(2, 10))
MATRICES = Rotation.from_rotvec(ROTATIONS).as_matrix()
ENCODINGS = {
    "axis-angle": ROTATIONS,
    "matrix": MATRICES,
    "interleaved": MATRICES[..., :2],
    "columns": MATRICES[..., :2].mT,
    "rows": MATRICES[:, :2],
}


class NoiseVae(Vae):
    def compute_residual(self, crop):
        return np.random.default_rng(0).standard_normal((3, *crop.shape[:2]), np.float32)


@pytest.fixture(autouse=True)
def hide_smplx_file(monkeypatch):
    monkeypatch.setattr(smplx_head, "find_smplx_file", lambda: None)


def create_module_estimator(outputs, **description):
    tensors = {name: torch.tensor(np.array(value))[None] for name, value in outputs.items()}
    return ModuleEstimator(FunctionModule(lambda _: tensors), size=(8, 6), **{"head": "smplx"} | description)


def create_factory_estimator(outputs, **attributes):
    members = {"head": "smplx", "parts": ("body", "hands", "face"), "__call__": lambda self, rgb: outputs}
    return resolve_estimator(type("Model", (), members | attributes), "cpu")


def arrange_outputs(layout, rotations):
    if layout == "packed":
        return {"result": np.concatenate([rotations.ravel(), BETAS, EXPRESSION])}
    coefficients = {"smplx_shape": np.append(BETAS, np.ones(6)), "expression": EXPRESSION, "cam": np.ones(3)}
    if layout == "full":
        return {"full_pose": rotations[[*range(22), 52, 1, 2, *range(22, 52)]]} | coefficients
    names = "global_orient", "body_pose", "smplx_lhand_pose", "right_hand_pose", "jaw_pose"
    return dict(zip(names, np.split(rotations, [1, 22, 37, 52]), strict=True)) | coefficients


@pytest.mark.parametrize("create_estimator", [create_module_estimator, create_factory_estimator])
@pytest.mark.parametrize("layout", ["packed", "full", "separate"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_layout_and_encoding_gives_the_same_parameters(create_estimator, layout, encoding):
    description = {} if encoding in ("axis-angle", "matrix") else {"rotation_6d": encoding}
    estimator = create_estimator(arrange_outputs(layout, ENCODINGS[encoding]), **description)
    parameters = estimator.estimate(EMPTY, CROP).smplx
    assert estimator.parts == ("body", "hands")
    np.testing.assert_allclose(parameters.rotations, ROTATIONS, atol=1e-5)
    np.testing.assert_allclose([parameters.betas, parameters.expression], [BETAS, EXPRESSION], atol=1e-6)


def test_rotations_pose_the_default_skeleton_and_drive_the_avatar(caplog):
    solver = load_avatar().solver
    estimator = create_module_estimator({"pose": ROTATIONS}, axes=["right", "up", "toward"], flat_hand_mean=True)
    assert "default body's skeleton" in estimator.notice and estimator.notice in caplog.text
    pose = estimator.estimate(EMPTY, CROP)
    _, positions = skeleton.compute_forward_kinematics(solver.rig.joints, MATRICES)
    expected = (positions - positions[0]) * skeleton.CAMERA_TO_BODY_SIGNS
    np.testing.assert_allclose(pose.joints, expected[:22], atol=1e-5)
    for side, hand in zip(skeleton.SIDES, pose.hands, strict=True):
        indices = [skeleton.INDEX[f"{side}_{name}"] for name in ("wrist", "thumb1", "index3", "pinky2")]
        np.testing.assert_allclose(hand[[0, 1, 7, 18]], expected[indices], atol=1e-5)
    np.testing.assert_allclose(solver(pose).rotations, MATRICES, atol=1e-5)


def test_smplx_file_adds_shape_and_face(tmp_path, monkeypatch):
    pytest.importorskip("smplx")
    path = write_smplx(tmp_path)
    monkeypatch.setattr(smplx_head, "find_smplx_file", lambda: path)
    estimator = create_module_estimator(arrange_outputs("packed", ROTATIONS))
    pose = estimator.estimate(EMPTY, CROP)
    expected = load_smplx_model(path)(*(torch.tensor(value[None]) for value in (ROTATIONS, BETAS, EXPRESSION))).joints
    assert estimator.notice is None and path.name in estimator.checksums
    np.testing.assert_allclose(pose.joints, expected[0, BODY_INDICES], atol=1e-5)
    np.testing.assert_allclose(pose.face, expected[0, FACE_INDICES], atol=1e-5)


def test_body_pose_alone_gives_an_upright_body_without_hands():
    estimator = create_module_estimator({"a": np.zeros(63), "b": BETAS}, output={"body_pose": "a"})
    joints = dict(zip(estimator.joint_names, estimator.estimate(EMPTY, CROP).joints, strict=True))
    assert estimator.parts == ("body",)
    assert joints["head"][1] < -0.4 and joints["left_wrist"][0] > 0.4


@pytest.mark.parametrize(
    ("outputs", "description", "message"),
    [
        ({"pose": ENCODINGS["rows"]}, {}, "Set `rotation_6d`"),
        ({"body_pose": np.zeros(63), "left_hand_pose": np.zeros(12)}, {}, "12 values for `left_hand_pose`"),
        ({"a": ROTATIONS, "b": BETAS}, {}, "none is `pose` or `body_pose`. Set `output`"),
        ({"pose": ROTATIONS, "rotmat": MATRICES}, {}, "as both pose and rotmat"),
        ({"pose": ROTATIONS}, {"output": {"pose": 0, "camera": 0}}, "with keys from pose, "),
        (
            {"body_pose": ROTATIONS[:17], "betas": BETAS},
            {"head": "coordinates", "joint_names": "coco-17", "output": "body_pose"},
            "holds rotations, not points. Set `head: smplx`",
        ),
    ],
)
def test_invalid_parameters_are_rejected(outputs, description, message):
    with pytest.raises(UserError, match=message):
        create_module_estimator(outputs, **description)


def compute_reference_joints(parameters):
    """Return the first 22 joints in camera axes for `parameters` (179,), by sequential forward kinematics."""
    rest_joints = torch.tensor(load_avatar().solver.rig.joints, dtype=torch.float32)
    orientations = {-1: torch.diag(torch.tensor([1.0, -1, -1]))}
    positions = {-1: torch.zeros(3)}
    for joint, parent in enumerate(skeleton.PARENTS[:22].tolist()):
        vector = parameters[3 * joint : 3 * joint + 3]
        angle = vector.norm()
        skew = torch.linalg.cross(torch.eye(3), (vector / angle).expand(3, 3))
        rotation = torch.eye(3) + angle.sin() * skew + (1 - angle.cos()) * skew @ skew
        orientations[joint] = orientations[parent] @ rotation
        positions[joint] = positions[parent] + orientations[parent] @ (rest_joints[joint] - rest_joints[max(parent, 0)])
    return torch.stack([positions[joint] for joint in range(22)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["module", "file"])
def test_example_gradient_matches_autograd(form, tmp_path):
    estimator = runpy.run_path(str(EXAMPLE))["my_smplx_module"]()
    module = estimator.model.module
    generator = torch.Generator().manual_seed(0)
    crops = torch.rand(1, 3, *estimator.size, generator=generator, requires_grad=True)
    if form == "file":
        pytest.importorskip("onnxruntime")
        torch.onnx.export(module, (crops,), tmp_path / "m.onnx", dynamo=False)
        (tmp_path / "m.yaml").write_text("head: smplx\naxes: [right, up, toward]")
        estimator = resolve_estimator(tmp_path / "m.onnx", "cpu")
    weights = torch.randn(22, 3, generator=generator)
    (actual,) = torch.autograd.grad(estimator.network()(crops).joints[0], crops, weights)
    (expected,) = torch.autograd.grad(compute_reference_joints(module(crops)[0]), crops, weights)
    assert (actual - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("attack", ["pgd", "uba"])
def test_paper_loss_is_taken_on_the_parameters(attack, monkeypatch):
    losses = []
    score_outputs = PaperLoss.score_outputs

    def record_loss(*arguments):
        losses.append(score_outputs(*arguments))
        return losses[-1]

    monkeypatch.setattr(PaperLoss, "score_outputs", record_loss)
    estimator = runpy.run_path(str(EXAMPLE))["my_smplx_module"]()
    rgb = demo_frames()[0].rgb
    settings = AttackSettings(attack=attack)
    perturbed = Attacker(settings, estimator, vae=NoiseVae(settings, "cpu", module="unused")).perturb(rgb).rgb
    assert losses and all(loss is not None for loss in losses)
    assert losses[-1] > losses[0] and (perturbed != rgb).any()
