"""Estimators whose errors on the generated trees are known in advance."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from streamer.datasets.threedpw_sequence import JOINT_NAMES
from streamer.estimators.base import Estimator
from streamer.estimators.crops import compute_padded_crop
from streamer.geometry import Box, Crop, compute_person_box
from streamer.pose import Pose, SmplxParameters
from tests.datasets import trees


class OracleEstimator(Estimator):
    """Exact but for the left wrist, which makes the mean of 14 joints 10 mm for person 0 and 20 mm for person 1.

    In a perturbed (non-uniform) image, that error is 50% larger. It tracks person 0.
    """

    name = family = "oracle"
    joint_names = JOINT_NAMES
    device = "cpu"
    checksums = {"weights": "0"}  # noqa: RUF012
    has_gradients = False

    def tracker(self, *, body_only=False):
        return lambda rgb, time_s: self.estimate(rgb, Crop(0, 0, 1, 1))

    def locate(self, rgb, box):
        return compute_padded_crop(box, rgb.shape[:2], (256, 192), 1.25)

    def estimate(self, rgb, crop):
        person_index = int(crop.x > rgb.shape[1] / 2)
        scale = rgb.shape[1] / trees.WIDTH
        joints = trees.make_joints(person_index, trees.decode_frame_index(rgb))
        pixels = joints @ trees.INTRINSICS.T
        box = compute_person_box(scale * pixels[:, :2] / pixels[:, 2:], rgb.shape[:2])
        joints[JOINT_NAMES.index("left_wrist"), 1] += 0.14 * (person_index + 1) * (1.5 if is_perturbed(rgb) else 1)
        return Pose(self.joint_names, joints + 7, np.ones(24, bool), box, crop)


def is_perturbed(rgb):
    return np.ptp(rgb[..., 1]) > 1


class UnreliableOracle(OracleEstimator):
    """Under a perturbation it loses the person in frame 1, and returns another person in frame 4."""

    def estimate(self, rgb, crop):
        pose = super().estimate(rgb, crop)
        frame_index = is_perturbed(rgb) and trees.decode_frame_index(rgb)
        return None if frame_index == 1 else replace(pose, box=Box(150, 0, 160, 10)) if frame_index == 4 else pose


class InputRecorder(OracleEstimator):
    inputs = []  # noqa: RUF012

    def estimate(self, rgb, crop):
        self.inputs.append(rgb)


class OracleWithoutChecksums(OracleEstimator):
    checksums = {}  # noqa: RUF012


class SmplxOracle(OracleEstimator):
    """Returns UBody's one fit, tilted by 0.1 rad, or by 0.2 under a perturbation. It has the name of SMPLer-X-S."""

    name = "smpler-x-s"
    family = "smpler-x"
    crop_heights = []  # noqa: RUF012

    def estimate(self, rgb, crop):
        self.crop_heights.append(crop.height)
        rotations = np.zeros((53, 3))
        tilt = Rotation.from_rotvec((0, 0, 0.2 if is_perturbed(rgb) else 0.1))
        rotations[0] = (tilt * Rotation.from_rotvec((np.pi, 0, 0))).as_rotvec()
        body = SmplxParameters(rotations, np.zeros(10), np.zeros(10))
        return replace(super().estimate(rgb, crop), box=Box(45, 15, 115, 105), smplx=body)


class UncertainOracle(OracleEstimator):
    """In frame 2 it returns a low-confidence pose with a large error."""

    def estimate(self, rgb, crop):
        pose = super().estimate(rgb, crop)
        return replace(pose, joints=pose.joints * 2, sure=False) if trees.decode_frame_index(rgb) == 2 else pose
