import numpy as np
import pytest
import torch

from streamer.errors import UserError
from streamer.estimators.registry import resolve_estimator
from streamer.pose import LIMBS
from tests.estimators.custom.frames import EMPTY, demo_frames

interpreter = pytest.importorskip("ai_edge_litert.interpreter")


@pytest.fixture(scope="module")
def model_path(clips):
    return clips.parent / "models" / "movenet_single_pose_lightning_ptq.tflite"


@pytest.fixture(scope="module")
def movenet(model_path):
    return resolve_estimator(model_path, "cpu")


def test_movenet_needs_no_description_and_matches_litert(movenet, model_path, mediapipe):
    rgb = demo_frames()[0].rgb
    reference = interpreter.Interpreter(str(model_path))
    pose = movenet.tracker()(rgb, 0)
    reference.allocate_tensors()
    reference.set_tensor(
        reference.get_input_details()[0]["index"], pose.crop.cut(rgb, (192, 192), repeat_edge=False)[None]
    )
    reference.invoke()
    y, x, _ = 192 * reference.get_tensor(reference.get_output_details()[0]["index"])[0, 0].T
    assert pose.pixels == pytest.approx(pose.crop.to_frame(np.column_stack([x, y]), (192, 192)), abs=1e-3)
    mediapipe_pose = mediapipe.tracker(body_only=True)(rgb, 0)
    movenet_pixels, mediapipe_pixels = (
        estimate.pixels[[estimate.joint_names.index(name) for name in LIMBS]] for estimate in (pose, mediapipe_pose)
    )
    assert np.linalg.norm(movenet_pixels - mediapipe_pixels, axis=1).mean() < 0.05 * pose.box.height
    assert movenet.unit == "px" and movenet.tracker()(EMPTY, 0) is None


def test_torch_gradient_moves_litert_output_more_than_noise(movenet):
    def compute_mean_x(crops):
        image = crops[0].permute(1, 2, 0).mul(255).round().clamp(0, 255).byte().numpy()
        return movenet.model(movenet.input.encode(image))[0][0, 0, :, 1].mean() * 192

    clean = torch.from_numpy(movenet.probe).permute(2, 0, 1)[None] / 255
    perturbation = torch.zeros_like(clean, requires_grad=True)
    for _ in range(6):
        (gradient,) = torch.autograd.grad(movenet.network()(clean + perturbation).joints[..., 0].sum(), perturbation)
        perturbation.data = (perturbation + gradient.sign() / 255).clamp(-2 / 255, 2 / 255)
    noise = 2 / 255 * torch.randn(clean.shape, generator=torch.manual_seed(0)).sign()
    assert compute_mean_x(clean + perturbation.data) - compute_mean_x(clean) > max(
        2, 5 * abs(compute_mean_x(clean + noise) - compute_mean_x(clean))
    )


@pytest.mark.parametrize("byte_count", [0, 40, 1_000_000])
def test_truncated_file_is_rejected(model_path, tmp_path, byte_count):
    (tmp_path / "m.tflite").write_bytes(model_path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=r"LiteRT cannot load .*m\.tflite"):
        resolve_estimator(tmp_path / "m.tflite", "cpu")
