"""Annotations whose ground truth is a set of joints: those of the demo and of 3DPW."""

from dataclasses import dataclass

import numpy as np

from streamer.arrays import Array
from streamer.datasets.meshes import compute_vertices, get_joint_regressor
from streamer.datasets.threedpw_sequence import JOINT_NAMES, ThreeDpwPerson
from streamer.datasets.threedpw_smpl import SmplPose
from streamer.geometry import Box
from streamer.metrics.alignment import compute_aligned_error_mm, compute_mean_error_mm
from streamer.metrics.limbs import compute_limb_distance_mm, extract_limbs, get_visible_limb_mask
from streamer.pose import LIMBS, GroundTruth, Pose

PAPER_JOINTS = (*LIMBS, "neck", "head")


def _select_centered_joints(
    origin_names: tuple[str, ...], selected_names: tuple[str, ...], names: tuple[str, ...], joints: Array
) -> Array:
    centered: Array = joints - joints[[names.index(name) for name in origin_names]].mean(0)
    return centered[[names.index(name) for name in selected_names]]


def compute_limb_errors(pose: Pose, truth: GroundTruth, control: Pose) -> dict[str, float | None]:
    """Compute the limb joints' MPJPE and PA-MPJPE, in mm, over the joints visible in `control`.

    The Procrustes alignment uses all limb joints that `pose` and `truth` share, visible or not.
    """
    shared = np.array([name in pose.joint_names and name in truth.joint_names for name in LIMBS])
    aligned = compute_aligned_error_mm(
        extract_limbs(pose)[shared], extract_limbs(truth)[shared], get_visible_limb_mask(control, truth)[shared, 0] > 0
    )
    return {"mpjpe_limbs": compute_limb_distance_mm(pose, truth, seen_by=control), "pa_mpjpe_limbs": aligned}


@dataclass(frozen=True, slots=True)
class JointAnnotation:
    """An `AnnotatedPerson` with stored ground-truth joints."""

    identity: int
    ground_truth: GroundTruth

    @property
    def box(self) -> Box:
        return self.ground_truth.box

    def get_ground_truth(self) -> GroundTruth:
        return self.ground_truth

    def compute_errors(self, pose: Pose, control: Pose) -> dict[str, float | None]:
        return compute_limb_errors(pose, self.ground_truth, control)


class ThreeDpwAnnotation(ThreeDpwPerson):
    """An `AnnotatedPerson` scored by the paper's 3DPW protocol."""

    __slots__ = ()

    def compute_errors(self, pose: Pose, control: Pose) -> dict[str, float | None]:
        """Return the errors in mm of the paper's 14 pelvis-centered joints, or of the limbs if `pose` lacks one."""
        names = pose.joint_names
        joints = pose.joints
        if pose.smplx and isinstance(self.body, SmplPose):  # regress both from meshes; the first 22 joints match
            names = JOINT_NAMES[:22]
            joints = np.asarray(get_joint_regressor()[:22] @ compute_vertices(pose.smplx))
        if not {"pelvis", *PAPER_JOINTS} <= set(names):
            return compute_limb_errors(pose, self.get_ground_truth(), control)
        predicted = _select_centered_joints(("pelvis",), PAPER_JOINTS, names, joints)
        ground_truth = _select_centered_joints(("pelvis",), PAPER_JOINTS, JOINT_NAMES, self.get_ground_truth().joints)
        return {
            "mpjpe": compute_mean_error_mm(predicted, ground_truth),
            "pa_mpjpe": compute_aligned_error_mm(predicted, ground_truth),
        }
