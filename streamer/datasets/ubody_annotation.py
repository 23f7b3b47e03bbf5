"""Annotations whose ground truth is an SMPL-X fit."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streamer.arrays import Array
from streamer.body import skeleton
from streamer.datasets import meshes
from streamer.datasets.joint_annotation import compute_limb_errors
from streamer.estimators.crops import compute_padded_crop
from streamer.estimators.wholebody.camera import BODY_SIZE, project_to_frame
from streamer.geometry import Box, Size
from streamer.pose import GroundTruth, Pose, SmplxParameters

CROP_RATIO = 1.25


@dataclass(frozen=True, slots=True, eq=False)
class UBodyAnnotation:
    """An `AnnotatedPerson` scored by the UBody protocol."""

    identity: int
    box: Box
    frame_size: Size
    body: SmplxParameters
    translation: Array  # (3,) in metres, relative to the annotated crop's virtual camera

    def get_ground_truth(self) -> GroundTruth:
        return GroundTruth(
            skeleton.NAMES[:22],
            meshes.get_joint_regressor()[:22] @ _compute_ground_truth_mesh(self),
            self.box,
            self.body,
        )

    def is_in_frame(self, points: Array) -> Array:
        """Return a mask (N,) of the untranslated mesh points (N, 3) that project into the frame."""
        crop = compute_padded_crop(self.box, self.frame_size, BODY_SIZE, CROP_RATIO)
        assert crop  # the reader skips an unusable box
        pixels = project_to_frame(points + self.translation, crop)
        return np.asarray(((pixels > 0) & (pixels < self.frame_size[::-1])).all(-1))

    def compute_errors(self, pose: Pose, control: Pose) -> dict[str, float | None]:
        """Return the mesh errors in mm, or the limb joint errors if `pose` has no SMPL-X parameters."""
        if pose.smplx:
            return meshes.compute_mesh_errors(
                meshes.compute_vertices(pose.smplx), _compute_ground_truth_mesh(self), self.is_in_frame
            )
        return compute_limb_errors(pose, self.get_ground_truth(), control)


@lru_cache(maxsize=4)
def _compute_ground_truth_mesh(annotation: UBodyAnnotation) -> Array:
    return meshes.compute_vertices(annotation.body)
