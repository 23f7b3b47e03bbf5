"""Compares one frame's estimate and perturbation on a device with the CPU's."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings
from streamer.estimators.mediapipe import files
from streamer.estimators.registry import load_estimator
from streamer.sources.demo import DemoSource

MEDIAPIPE_FILES = "pose_detection", "pose_landmark_full", "hand_recrop", "hand_landmark_full", "face_landmark"
MAX_JOINT_ERROR_MM = 1.0
# Lower than for a gradient: the CPU resamples with OpenCV, and rounding to 8 bits amplifies small differences.
MIN_PERTURBATION_COSINE = 0.85


class FrameAgreement(NamedTuple):
    """How closely a device reproduces the CPU's results for one frame.

    Attributes:
        joint_error_mm: The largest distance between the two estimates of a body joint.
        perturbation_cosine: The cosine between the two perturbations, after one gradient step.
    """

    joint_error_mm: float
    perturbation_cosine: float

    @property
    def is_acceptable(self) -> bool:
        return self.joint_error_mm <= MAX_JOINT_ERROR_MM and self.perturbation_cosine >= MIN_PERTURBATION_COSINE

    def __str__(self) -> str:
        return (
            f"joints within {self.joint_error_mm:.3f} mm of the CPU's (limit {MAX_JOINT_ERROR_MM:g}), "
            f"perturbation cosine {self.perturbation_cosine:.3f} (minimum {MIN_PERTURBATION_COSINE})"
        )


def has_mediapipe_weights() -> bool:
    """Return whether the default estimator loads without a download."""
    return all(map(files.find_verified_file, MEDIAPIPE_FILES))


def compare_frame_with_cpu(device: str) -> FrameAgreement:
    """Estimate and perturb the demo's first frame with MediaPipe, on `device` and on the CPU."""
    rgb = next(iter(DemoSource().frames())).rgb
    joints, perturbation = _process_frame(rgb, device)
    expected_joints, expected_perturbation = _process_frame(rgb, "cpu")
    joint_error_mm = 1000 * float(np.linalg.norm(joints - expected_joints, axis=1).max())
    return FrameAgreement(joint_error_mm, compute_cosine(perturbation, expected_perturbation))


def compute_cosine(first: Array, second: Array) -> float:
    """Return the cosine between two arrays of one shape, taken as vectors."""
    return float(np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second))


def _process_frame(rgb: Rgb, device: str) -> tuple[Array, Array]:
    """Return the body joints (metres) and the perturbation (8-bit levels)."""
    estimator = load_estimator("mediapipe", device)
    pose = estimator.tracker()(rgb, 0.0)
    if pose is None:
        raise RuntimeError(f"MediaPipe on {device} finds no person in the demo's first frame.")
    attacker = Attacker(AttackSettings(start="noise", queries=1), estimator, device=device)
    return pose.joints, attacker.perturb(rgb).rgb.astype(np.float32) - rgb
