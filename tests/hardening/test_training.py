import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from streamer.errors import UserError
from streamer.estimators.registry import load_estimator
from streamer.hardening.dataset import read_clip
from streamer.hardening.kernels import FastCpuKernels
from streamer.hardening.student import Student
from streamer.hardening.training import CPU_BATCH_SIZES, AdaptiveLossWeight, Trainer


def create_trainer(estimator, part, clip):
    return Trainer(Student(estimator, part), Student(estimator, part), [clip], seed=0, device="cpu")


@given(st.sampled_from([1, 3, 5]), st.integers(1, 3), st.integers(0, 2), st.integers(5, 12), st.integers(5, 12))
def test_fast_kernels_match_torch_values_and_gradients(kernel_size, stride, padding, height, width):
    generator = torch.manual_seed(0)
    x = torch.randn(2, 4, height, width, generator=generator, requires_grad=True)
    filters = torch.randn(4, 1, kernel_size, kernel_size)
    bias = torch.randn(4)
    slopes = torch.randn(4)
    mixing = torch.randn(3, 4, 1, 1, requires_grad=True)

    def run_forward_and_backward():
        y = functional.prelu(functional.conv2d(x, filters, bias, stride, min(padding, kernel_size // 2), 1, 4), slopes)
        y = functional.conv2d(y, mixing, None, stride, padding)
        return y, *torch.autograd.grad(y.square().mean(), (x, mixing))

    with FastCpuKernels(bfloat16=False):
        fast = run_forward_and_backward()
    torch.testing.assert_close(fast, run_forward_and_backward(), atol=1e-3, rtol=1e-4)


def test_training_reduces_forced_lip_gap(mediapipe, face_clip, small_dataset_limits, monkeypatch):
    monkeypatch.setitem(CPU_BATCH_SIZES, "face", 4)
    trainer = create_trainer(mediapipe, "face", face_clip)
    sample = face_clip.samples[0]
    crop = torch.from_numpy(sample.crop.cut(sample.rgb, (192, 192), repeat_edge=True)).permute(2, 0, 1)[None] / 255

    def measure_forced_lip_gap():
        perturbation = torch.zeros_like(crop, requires_grad=True)
        for _ in range(4):
            gap = trainer.student(crop + perturbation).values["mouth"].mean()
            perturbation = perturbation + torch.autograd.grad(gap, perturbation)[0].sign() / 255
        return (gap - trainer.student(crop).values["mouth"].mean()).item()

    before = measure_forced_lip_gap()
    for _ in range(32):
        trainer.step(0.7, 1.0)
    assert measure_forced_lip_gap() < 0.8 * before


def test_restored_trainer_continues_identically(mediapipe, face_clip, small_dataset_limits):
    first, second = (create_trainer(mediapipe, "face", face_clip) for _ in range(2))
    saved = io.BytesIO()
    first.step(0.1, 0.4)
    torch.save(first.get_state(), saved)
    second.load_state(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert first.step(0.2, 0.4) == second.step(0.2, 0.4)
    assert first.student.file.serialize() == second.student.file.serialize() != first.student.file.path.read_bytes()


@pytest.mark.parametrize("part", ["hands", "body"])
def test_hand_and_body_weights_start_as_original_and_change(part, mediapipe, demo_videos, small_dataset_limits):
    trainer = create_trainer(mediapipe, part, read_clip(demo_videos[0], mediapipe, part, 2))
    original = trainer.student.file.path.read_bytes()
    assert trainer.student.file.serialize() == original
    distillation_loss, robustness_loss = trainer.step(0.5, 0.3)
    assert distillation_loss < 0.2 < robustness_loss
    assert len(changed := trainer.student.file.serialize()) == len(original) and changed != original


def test_loss_weight_rises_only_while_slope_is_below_target():
    loss_weight = AdaptiveLossWeight(0.95)
    teacher_motion = torch.tensor([1.0, -2.0])
    small_motion = torch.tensor(0.5)
    loss_weight.update(0.5 * teacher_motion, teacher_motion, small_motion)
    assert loss_weight.weight > AdaptiveLossWeight.MIN_WEIGHT
    for _ in range(200):
        loss_weight.update(1.2 * teacher_motion, teacher_motion, small_motion)
    assert loss_weight.weight == AdaptiveLossWeight.MIN_WEIGHT


def test_large_motions_do_not_hide_missed_small_motions():
    loss_weight = AdaptiveLossWeight(0.95)
    loss_weight.update(torch.tensor([10.0, 0.0]), torch.tensor([10.0, 1.0]), torch.tensor(0.5))
    assert loss_weight.weight > AdaptiveLossWeight.MIN_WEIGHT + 0.3 * AdaptiveLossWeight.UPDATE_RATE


def test_estimator_without_file_or_part_is_rejected():
    factory = load_estimator("examples/my_estimator.py:MyEstimator", "cpu")
    with pytest.raises(UserError, match="cannot be hardened"):
        Student(factory, "body")
    with pytest.raises(UserError, match="has no face"):
        Student(factory, "face")
