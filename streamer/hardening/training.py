"""Adversarial self-distillation: the student matches the teacher on clean crops, and itself on perturbed ones."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.hardening.adversary import PERTURBATION_SCALES, PerturbationBank
from streamer.hardening.dataset import Clip
from streamer.hardening.distance import FeatureDistance, Features, compute_pair_motion
from streamer.hardening.kernels import FastCpuKernels
from streamer.hardening.sampling import BatchPrefetcher, sample_crops
from streamer.hardening.student import Student
from streamer.pose import Part

# Term weights in the robustness loss. Lids move by about a pixel, so invariance in them, or in the blocks that encode
# them, suppresses real blinks.
ROBUSTNESS_WEIGHTS: dict[Part, dict[str, float]] = {
    "face": {"mouth": 2.5, "eyes": 0, "block": 0},
    "hands": {},
    "body": {},
}
# The motion slope to reach in training. That of the lids is far lower on people outside the training set.
TARGET_SLOPES = {"mouth": 0.95, "eyes": 1.1, "reach": 0.95}
LEARNING_RATES: dict[Part, float] = {"face": 5e-3, "hands": 5e-4, "body": 4e-4}  # relative to each filter's RMS
CPU_BATCH_SIZES: dict[Part, int] = {"face": 8, "hands": 4, "body": 4}  # larger batches overflow the cache
GPU_BATCH_SIZE = 32
CALIBRATION_CROP_COUNT = 32
TEST_BATCH_COUNT = 12
ROBUSTNESS_STEP_COUNT = 6  # of the attack in `measure_robustness_loss`
WARM_UP_FRACTION = 0.03  # of the training
BFLOAT16_TOLERANCE = 0.15  # in units of `FeatureDistance`
SMALL_MOTION_FRACTION = 0.25  # of a measure's spread in the calibration batch


class AdaptiveLossWeight:
    """The weight of one measure's motion loss. It rises while the student's motion slope is below the target `slope`.

    All motions above `small_motion` count equally, since a student otherwise keeps the large, synthetic ones and loses
    the small, real ones. `product / square` is the running slope. The attribute names are keys of the checkpoint.
    """

    DECAY = 0.97
    UPDATE_RATE = 0.1
    MIN_WEIGHT = 1.0
    MAX_WEIGHT = 8.0

    def __init__(self, slope: float) -> None:
        self.slope = slope
        self.weight = self.MIN_WEIGHT
        self.product = 0.0
        self.square = 0.0

    def update(self, student_motion: Tensor, teacher_motion: Tensor, small_motion: Tensor) -> None:
        """Update the running slope and `weight` from one batch's motions, which have equal shapes."""
        normalised = teacher_motion / (teacher_motion**2 + small_motion**2)
        self.product = self.DECAY * self.product + float((student_motion.detach() * normalised).sum())
        self.square = self.DECAY * self.square + float((teacher_motion * normalised).sum())
        if self.square > 0:
            unclamped = self.weight + self.UPDATE_RATE * (self.slope - self.product / self.square)
            self.weight = min(max(unclamped, self.MIN_WEIGHT), self.MAX_WEIGHT)


class Trainer:
    """Trains `student` in place on the samples of `clips`, against the frozen `teacher`."""

    def __init__(self, student: Student, teacher: Student, clips: Sequence[Clip], *, seed: int, device: str) -> None:
        self.student, self._teacher = (network.to(device) for network in (student, teacher))
        self.sample_count = 0
        self._device = device
        self._prefetcher = BatchPrefetcher(clips, student.network, seed)
        for parameter in (*student.parameters(), *teacher.parameters()):
            parameter.data = parameter.to(memory_format=torch.channels_last) if parameter.ndim == 4 else parameter.data
        self._weights, self._step_scales = map(list, zip(*student.list_trainable_weights(), strict=True))
        self._updates = [torch.zeros_like(weight) for weight in self._weights]
        self._adam = torch.optim.Adam(self._updates, 1.0, (0.9, 0.99), fused=True)
        self._batch_size = GPU_BATCH_SIZE if device == "cuda" else CPU_BATCH_SIZES[student.part]
        self._bank = PerturbationBank(self._batch_size, student.network.size, seed, device)
        crops = self._sample_crops(clips, CALIBRATION_CROP_COUNT, np.random.default_rng(seed))
        teacher_features = teacher(crops)
        self._distance = FeatureDistance(teacher_features)
        self._kernels = self._choose_kernels(crops, teacher_features)
        self._motion_weights = {
            name: AdaptiveLossWeight(TARGET_SLOPES[name])
            for name in compute_pair_motion(teacher_features, teacher_features)
        }

    def step(self, progress: float, strength: float) -> tuple[float, float]:
        """Train on one batch.

        Args:
            progress: The completed fraction of the training, from 0 to 1, which sets the learning rate.
            strength: The weight of the robustness loss.

        Returns:
            The distillation loss (to the teacher, on clean crops) and the robustness loss (clean to perturbed).
        """
        batch_index = self.sample_count // self._batch_size
        crops = self._prefetcher.get_batch(batch_index, self._batch_size).to(self._device)
        teacher_features = self._teacher(crops, self._kernels and FastCpuKernels(bfloat16=False))
        perturbed_crops = self._bank.perturb_crops(crops, teacher_features, self._run_student, batch_index)
        for weight in self._weights:
            weight.requires_grad_(True)
        features = self._run_student(torch.cat([crops, perturbed_crops]))
        clean = features.select_rows(slice(len(crops)))
        attacked = features.select_rows(slice(len(crops), None))
        distillation_loss = self._distance(clean, teacher_features, teacher_features.present).mean()
        robustness_loss = self._compute_robustness_loss(clean, attacked, teacher_features)
        loss = distillation_loss + strength * robustness_loss
        for name, (student_motion, teacher_motion) in compute_pair_motion(clean, teacher_features).items():
            self._motion_weights[name].update(
                student_motion, teacher_motion, SMALL_MOTION_FRACTION * self._distance.get_scale(name)
            )
            loss = loss + self._motion_weights[name].weight * self._distance.compute_motion_loss(
                name, student_motion, teacher_motion
            )
        self._update_weights(loss, min(progress / WARM_UP_FRACTION + 0.02, (1 + math.cos(math.pi * progress)) / 2))
        self.sample_count += len(crops)
        return distillation_loss.item(), robustness_loss.item()

    def measure_synthetic_slopes(self, clips: Sequence[Clip]) -> dict[str, float]:
        """Return, for each measure, the slope of the student's motion on the teacher's in warps of `clips`."""
        rng = np.random.default_rng(0)
        batches = (self._sample_crops(clips, 16, rng) for _ in range(TEST_BATCH_COUNT if self._motion_weights else 0))
        motions = [compute_pair_motion(self.student(crops), self._teacher(crops)) for crops in batches]
        slopes = {}
        for name in self._motion_weights:
            student_motion, teacher_motion = (
                torch.cat([motion[name][side] for motion in motions]).mean(1) for side in (0, 1)
            )
            slopes[name] = float(student_motion @ teacher_motion / (teacher_motion @ teacher_motion).clamp_min(1e-20))
        return slopes

    def measure_robustness_loss(self, clips: Sequence[Clip]) -> float:
        """Return the robustness loss on crops of `clips`, with the same crops and initial noise in every call."""
        rng = np.random.default_rng(0)
        bank = PerturbationBank(self._batch_size, self.student.network.size, 0, self._device)
        losses = []
        for batch_index in range(len(PERTURBATION_SCALES)):
            crops = self._sample_crops(clips, self._batch_size, rng)
            teacher_features = self._teacher(crops)
            for _ in range(ROBUSTNESS_STEP_COUNT):
                perturbed_crops = bank.perturb_crops(crops, teacher_features, self._run_student, batch_index)
            clean = self._run_student(crops)
            losses.append(self._compute_robustness_loss(clean, self._run_student(perturbed_crops), teacher_features))
        return float(torch.stack(losses).mean().nan_to_num(math.inf))

    @contextmanager
    def blend_weights(self, fraction: float) -> Iterator[None]:
        """Within the block, the student's weights lie `fraction` of the way from the teacher's to the trained ones."""
        pairs = list(zip(self.student.parameters(), self._teacher.parameters(), strict=True))
        trained = [parameter.detach().clone() for parameter, _ in pairs]
        for parameter, original in pairs:
            parameter.data.lerp_(original, 1 - fraction)
        try:
            yield
        finally:
            for (parameter, _), saved in zip(pairs, trained, strict=True):
                parameter.data.copy_(saved)

    def get_state(self) -> dict[str, Any]:
        """Return everything that `load_state` needs to continue training identically."""
        return {
            "samples": self.sample_count,
            "fields": self._bank.perturbations,
            "following": {name: vars(loss_weight) for name, loss_weight in self._motion_weights.items()},
            "weights": [weight.detach() for weight in self._weights],
            "adam": self._adam.state_dict(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.sample_count = state["samples"]
        self._bank.perturbations = [saved.to(self._device) for saved in state["fields"]]
        self._batch_size = len(self._bank.perturbations[0])
        for name, saved in state["following"].items():
            vars(self._motion_weights[name]).update(saved)
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.data.copy_(saved)
        self._adam.load_state_dict(state["adam"])

    def _run_student(self, crops: Tensor) -> Features:
        return self.student(crops, self._kernels)  # type: ignore[no-any-return]

    def _compute_robustness_loss(self, clean: Features, attacked: Features, teacher_features: Features) -> Tensor:
        return self._distance(clean, attacked, teacher_features.present, **ROBUSTNESS_WEIGHTS[self.student.part]).mean()

    def _choose_kernels(self, crops: Tensor, teacher_features: Features) -> FastCpuKernels | None:
        """Use bfloat16 if the CPU supports it, unless its rounding error exceeds `BFLOAT16_TOLERANCE`."""
        if self._device != "cpu":
            return None
        candidate = FastCpuKernels(bfloat16=bool(torch.cpu.get_capabilities().get("avx512_bf16")))
        error = self._distance(self.student(crops, candidate), teacher_features, teacher_features.present).mean()
        return candidate if error < BFLOAT16_TOLERANCE else FastCpuKernels(bfloat16=False)

    def _update_weights(self, loss: Tensor, rate_factor: float) -> None:
        """Take an Adam step on zeroed proxy tensors, so that each filter's update can be scaled by its RMS."""
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        for update, gradient, weight in zip(self._updates, gradients, self._weights, strict=True):
            weight.requires_grad_(False)
            update.zero_().grad = torch.empty_like(update).copy_(gradient)
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            self._adam.step()
            for weight, update, step_scale in zip(self._weights, self._updates, self._step_scales, strict=True):
                weight.addcmul_(update, step_scale, value=rate_factor * LEARNING_RATES[self.student.part])

    def _sample_crops(self, clips: Sequence[Clip], count: int, rng: np.random.Generator) -> Tensor:
        return sample_crops(clips, self.student.network, count, rng).to(self._device)
