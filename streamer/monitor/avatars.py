"""Loads the monitor's avatar and retargets poses onto it. web/avatar_model.js does the skinning."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from streamer.body.avatar import create_default_binding, load_avatar
from streamer.body.skeleton import INDEX, SIDES, compute_forward_kinematics
from streamer.body.smplx_file import find_smplx_file
from streamer.body.vrm import load_vrm
from streamer.errors import UserError
from streamer.metrics.frame_record import StreamPoses
from streamer.metrics.measures import FACE_LAYOUTS, compute_lid_gap, compute_lip_gap, compute_reach
from streamer.pose import Pose


class AvatarRetargeter:
    """Uses the VRM at `vrm_path`, else the user's SMPL-X body, else the default body.

    An invalid VRM raises `UserError`. An invalid SMPL-X file falls back to the default body, with a notice.
    """

    def __init__(self, vrm_path: Path | None) -> None:
        self._notice = ""
        if vrm_path:
            avatar, self._binding = load_vrm(vrm_path)
            if not self._binding.expressions:
                self._notice = "This avatar has no expressions, so its face is not animated."
        else:
            try:
                avatar = load_avatar(find_smplx_file())
            except UserError as error:
                avatar = load_avatar(None)
                self._notice = f"Showing the default body. {error}"
            self._binding = create_default_binding(avatar)
        self.glb, self._solver = avatar
        self._joint_indices = [INDEX[name] for name in self._binding.nodes]

    def serialize_avatar(self) -> dict[str, object]:
        """Return the `avatar` property of the page: the binding of joints and expressions to `glb`, and a notice."""
        expressions = [expression._asdict() for expression in self._binding.expressions]
        return {"binding": self._binding._asdict() | {"expressions": expressions}, "notice": self._notice}

    def retarget_poses(self, stream_poses: StreamPoses) -> dict[str, object]:
        """Retarget the control and the perturbed pose of one frame.

        Args:
            stream_poses: The frame's estimates, in metres and camera axes.

        Returns:
            `poses` and `captions`, each as [control, perturbed] with None for a stream without a pose. A pose has
            `orientations`, the flattened (J, 4) XYZW quaternions of the bound joints in body axes, and `expression`,
            one weight for each expression.
        """
        poses = (stream_poses.control, stream_poses.perturbed)
        return {
            "poses": [pose and self._retarget_pose(pose) for pose in poses],
            "captions": [pose and _format_captions(pose) for pose in poses],
        }

    def _retarget_pose(self, pose: Pose) -> dict[str, list[float]]:
        rotations, expression = self._solver(pose)
        orientations = compute_forward_kinematics(self._solver.rig.joints, rotations)[0][self._joint_indices]
        quaternions = Rotation.from_matrix(np.where(np.isnan(orientations), np.eye(3), orientations)).as_quat()
        return {"orientations": quaternions.round(4).ravel().tolist(), "expression": expression.round(2).tolist()}


def _format_captions(pose: Pose) -> dict[str, str]:
    """Return the caption of each close-up ("face", "left", "right") whose part is present in `pose`."""
    captions = {}
    if pose.face is not None or pose.blendshapes:
        captions["face"] = ""
    if pose.face is not None and len(pose.face) in FACE_LAYOUTS:
        captions["face"] = (
            f"lips {1000 * compute_lip_gap(pose.face):.0f} · lids {1000 * compute_lid_gap(pose.face):.0f} mm"
        )
    for side, reach_m in zip(SIDES, () if pose.hands is None else compute_reach(pose.hands), strict=False):
        if np.isfinite(reach_m):
            captions[side] = f"reach {1000 * reach_m:.0f} mm"
    return captions
