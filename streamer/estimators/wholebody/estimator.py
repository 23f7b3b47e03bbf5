"""The SMPL-X regressors as estimators. Once a checkpoint is exported, inference imports no torch."""

import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.body.smplx_file import require_smplx_file
from streamer.errors import UserError
from streamer.estimators.crops import compute_crop_bounds, compute_padded_crop
from streamer.estimators.following import FollowingEstimator
from streamer.estimators.wholebody.camera import project_to_frame, unpack_parameters
from streamer.estimators.wholebody.joints import BODY_INDICES, BODY_NAMES, FACE_INDICES, HAND_INDICES
from streamer.estimators.wholebody.variants import VARIANTS, fetch_checkpoint
from streamer.geometry import Box, Crop, compute_person_box
from streamer.pose import PARTS, Pose
from streamer.runtime.onnx_session import HAS_ONNX_RUNTIME, OnnxSession
from streamer.runtime.weights import get_cached_sha256, get_or_build_cached_file

if TYPE_CHECKING:
    from streamer.estimators.wholebody.network import WholeBodyNetwork

NAMES = tuple(VARIANTS)
EXPORT_VERSION = 1  # increment whenever a change to the modules changes their outputs


class WholeBodyEstimator(FollowingEstimator):
    """Runs a regressor and the SMPL-X body model on the crop of the person that MediaPipe tracks."""

    joint_names = BODY_NAMES
    parts = PARTS
    box_ratio = 1.25  # of the crop to the person box; SMPLer-X is scored on 3DPW at 1.2

    def __init__(self, name: str, checkpoint: Path, body_file: Path, device: str) -> None:
        self.name = name
        self.family = VARIANTS[name].family
        self.size = VARIANTS[name].size
        self.device = device
        self._checkpoint = checkpoint
        self._body_file = body_file
        self.checksums = {path.name: get_cached_sha256(path) for path in (checkpoint, body_file)}
        self._infer: Callable[[Array], list[Array]] = self._open_onnx_session() or self.network().infer

    def network(self) -> WholeBodyNetwork:
        return self._network

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        return compute_padded_crop(box, (rgb.shape[0], rgb.shape[1]), self.size, self.box_ratio)

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose:
        # Crop in floating point: rounding to 8 bits would add noise a third the size of a perturbation.
        image = crop.cut(rgb.astype(np.float32), self.size, repeat_edge=False) / 255
        joints, parameters, translation = (output[0] for output in self._infer(image.transpose(2, 0, 1)[None].copy()))
        pixels = project_to_frame(joints + translation, crop)
        joints = joints @ crop.rotation.T
        size = rgb.shape[0], rgb.shape[1]
        is_in_frame = np.all((pixels >= 0) & (pixels < size[::-1]), axis=1)
        is_hand_visible = is_in_frame[HAND_INDICES].any(1)[:, None, None]
        return Pose(
            joint_names=self.joint_names,
            joints=joints[BODY_INDICES],
            visible=is_in_frame[BODY_INDICES],
            box=compute_person_box(pixels[BODY_INDICES][is_in_frame[BODY_INDICES]], size)
            or compute_crop_bounds(crop, size),
            crop=crop,
            pixels=pixels[BODY_INDICES],
            hands=np.where(is_hand_visible, joints[HAND_INDICES], np.nan),
            hands_px=np.where(is_hand_visible, pixels[HAND_INDICES], np.nan),
            face=joints[FACE_INDICES] if is_in_frame[FACE_INDICES].any() else None,
            face_px=pixels[FACE_INDICES] if is_in_frame[FACE_INDICES].any() else None,
            smplx=unpack_parameters(parameters, crop),
        )

    @cached_property
    def _network(self) -> WholeBodyNetwork:
        return self._build_network().to(self.device)

    def _build_network(self) -> WholeBodyNetwork:
        from streamer.body.smplx_model import load_smplx_model
        from streamer.estimators.wholebody.checkpoints import load_regressor
        from streamer.estimators.wholebody.network import WholeBodyNetwork

        body = load_smplx_model(self._body_file)
        return WholeBodyNetwork(load_regressor(self.name, self._checkpoint), body, self.size)

    def _open_onnx_session(self) -> OnnxSession | None:
        """Return None if ONNX Runtime is absent or cannot use the device; torch then runs the same modules."""
        if not HAS_ONNX_RUNTIME:
            return None
        import onnxruntime

        if self.device == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            return None
        cache_subdirectory = "-".join(
            [f"onnx/{self.name}-v{EXPORT_VERSION}", *(digest[:16] for digest in self.checksums.values())]
        )

        def export(path: Path) -> None:
            network = self._build_network()
            print(f"Exporting {self.name} to ONNX, once for this checkpoint", file=sys.stderr)
            network.export(path)

        session = OnnxSession(get_or_build_cached_file(f"{cache_subdirectory}/model.onnx", export), self.device)
        return session if session.device == self.device else None


def load_wholebody_estimator(spec: str, device: str) -> WholeBodyEstimator:
    """Load a regressor, downloading its checkpoint if necessary.

    Args:
        spec: One of `NAMES`, or NAME:PATH with the path of a checkpoint.
        device: `cpu` or `cuda`.
    """
    name, _, checkpoint_path = spec.partition(":")
    if (name := name.lower()) not in NAMES:
        raise UserError(f"There is no whole-body estimator {name!r}. Choose from {', '.join(NAMES)}.")
    checkpoint = Path(checkpoint_path).expanduser() if checkpoint_path else None
    if checkpoint and not checkpoint.is_file():
        raise UserError(f"{checkpoint} is not a file. Give the path of the checkpoint, such as {VARIANTS[name].file}.")
    body_file = require_smplx_file()  # fail before downloading gigabytes
    return WholeBodyEstimator(name, checkpoint or fetch_checkpoint(name), body_file, device)
