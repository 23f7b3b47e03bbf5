"""A differentiable network as an attack uses it: from crops of a frame to keypoints in camera axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamer.arrays import Array
from streamer.attacks.grid import OFFSCREEN_CROP, compute_crop_matrices
from streamer.estimators.base import Estimator, Network, Outputs
from streamer.estimators.gradients import FusedNetwork, LinearObjective, VjpResult, compute_eager_vjp
from streamer.geometry import Crop
from streamer.goals.base import Keypoints
from streamer.metrics.limbs import extract_limbs, get_limb_matrix, get_visible_limb_mask
from streamer.pose import LIMBS, Part, Pose, compute_flip_indices

PERSON_BOX_M = 1.5  # a 2D estimator's pixels are converted to metres as if the person box's longer side had this length
PART_BOX_M = 0.23  # the same for an estimator without a body, whose box bounds a face or hands
SCREEN_HAND_WEIGHT = 3.0  # of the gradient of a hand's image landmarks, which are harder to move than its 3D joints
HEATMAP_SIGMA = 2.0  # heatmap cells: the Gaussian with which a heatmap is read at a joint's position


def get_metres_per_unit(estimator: Estimator, pose: Pose) -> float:
    """Return the factor that converts the coordinates of `pose` to metres: 1 unless the estimator is 2D."""
    box_side_m = PERSON_BOX_M if "body" in estimator.parts else PART_BOX_M
    return box_side_m / max(pose.box.width, pose.box.height) if estimator.unit == "px" else 1.0


def extract_keypoints(pose: Pose, part: Part, scale: float) -> Keypoints | None:
    """Return the keypoints of `part` as arrays, multiplied by `scale`, or None if the part is not in view."""
    points: Any
    visible: Any
    if part == "body" and pose.joint_names:
        points = extract_limbs(pose)
        visible = get_visible_limb_mask(pose)[:, 0]
    elif part == "hands" and pose.hands is not None:
        points = pose.hands - pose.hands[:, :1]
        visible = np.isfinite(points).all(-1)
    elif part == "face" and pose.face is not None:
        points = pose.face - pose.face.mean(0)
        visible = np.isfinite(points).all(-1)
    else:
        return None
    blendshapes: Any = None
    if part == "face" and pose.blendshapes:
        blendshapes = {name: np.array(value) for name, value in pose.blendshapes.items()}
    return Keypoints(part, scale * np.nan_to_num(points), visible, blendshapes=blendshapes) if visible.any() else None


class CropTransform(NamedTuple):
    """The geometry of N network inputs. It holds arrays on the host, and tensors after `move_to_device`."""

    input_to_frame: Any  # (N, 2, 3), from the input's pixels to the frame's
    output_to_camera: Any  # (N, 3, 3), from the outputs' axes and unit to the camera's axes, in metres
    joints_to_limbs: Any  # (12, J), from the joints to the hip-centred LIMBS
    # (2, 12, 3) or None: x and y in the input (0 to 1) and a weight, of each limb joint's mirror joint, then of itself
    heatmap_positions: Any


class AttackModel:
    """One network of an estimator.

    Attributes:
        parts: The attacked parts that the network outputs.
        has_own_crops: Whether it sees the crops of a hand or the face, rather than the whole person.
    """

    def __init__(self, estimator: Estimator, network: Network, parts: tuple[Part, ...], *, has_own_crops: bool) -> None:
        self.estimator = estimator
        self.network = network
        self.parts = parts
        self.size = network.size
        self.repeat_edge = network.repeat_edge
        self.padding_level: int = getattr(network, "padding_level", 0)
        self.has_own_crops = has_own_crops
        self.has_heatmaps = getattr(network, "has_heatmaps", False)
        self._joints_to_limbs = get_limb_matrix(estimator.joint_names) if "body" in parts else np.zeros((len(LIMBS), 1))

    def get_crops(self, pose: Pose) -> list[Crop | None]:
        """Return the crops that this network saw for `pose`. An absent hand's is None."""
        part_crops = list(pose.hand_crops) if self.parts == ("hands",) else [pose.face_crop]
        return part_crops if self.has_own_crops and any(part_crops) else [pose.crop]

    def create_transform(self, crops: Sequence[Crop | None], pose: Pose, *, heatmaps: bool = False) -> CropTransform:
        """Return the geometry of `crops`. A crop of negative width is mirrored, which exchanges left and right."""
        input_to_frame = compute_crop_matrices(crops, self.size)
        filled_crops = [crop or OFFSCREEN_CROP for crop in crops]
        output_to_camera = np.array([crop.rotation * (np.sign(crop.width), 1, 1) for crop in filled_crops])
        if self.estimator.unit == "px":
            output_to_camera = get_metres_per_unit(self.estimator, pose) * input_to_frame * (1, 1, 0)
        joints_to_limbs = self._joints_to_limbs
        if filled_crops[0].width <= 0:
            joints_to_limbs = joints_to_limbs[compute_flip_indices(LIMBS)]
        heatmap_positions = self._locate_limbs(input_to_frame[0], pose) if heatmaps else None
        return CropTransform(input_to_frame[:, :2], output_to_camera, joints_to_limbs, heatmap_positions)

    def __call__(self, levels: Tensor) -> Outputs:
        """Run the network on inputs (N, 3, *size) in 8-bit levels."""
        return self.network(levels.clamp(0, 255) / 255)

    def compute_vjp(
        self, levels: Tensor, transform: CropTransform, objective: LinearObjective, *, exact: bool
    ) -> VjpResult:
        """Return the outputs for `levels` (N, 3, *size) and the gradient of `objective`. See `FusedNetwork.vjp`."""
        crops = levels.detach().clamp(0, 255) / 255
        if isinstance(self.network, FusedNetwork):
            return self.network.vjp(crops, objective, exact=exact, heatmaps=transform.heatmap_positions is not None)
        return compute_eager_vjp(self.network, crops, objective)

    def decode_keypoints(self, outputs: Outputs, transform: CropTransform, clean: Keypoints) -> Keypoints:
        """Convert `outputs` to keypoints of the part `clean.part`, with the visibility of `clean`."""
        keypoints = clean._replace(presence=outputs.presence if self.parts == (clean.part,) else None)
        to_camera = transform.output_to_camera.mT
        if clean.part == "body":
            assert outputs.joints is not None
            keypoints = keypoints._replace(points=transform.joints_to_limbs @ outputs.joints[0] @ to_camera[0])
            if transform.heatmap_positions is None:
                return keypoints
            return keypoints._replace(flip_logits=_compute_flip_logits(outputs, transform))
        if clean.part == "hands":
            assert outputs.hands is not None
            hands = outputs.hands.flatten(0, 1)
            if (screen := outputs.screen_hands) is not None:  # an app may use either output, and one can move alone
                hands = hands + SCREEN_HAND_WEIGHT * (screen - screen.detach()).flatten(0, 1)
            return keypoints._replace(points=(hands - hands[:, :1]) @ to_camera)
        assert outputs.face is not None
        if clean.blendshapes and outputs.blendshapes is not None:
            keypoints = keypoints._replace(
                blendshapes=dict(zip(clean.blendshapes, outputs.blendshapes[0], strict=True))
            )
        return keypoints._replace(points=(outputs.face[0] - outputs.face[0].mean(0)) @ to_camera[0])

    def _locate_limbs(self, input_to_frame: Array, pose: Pose) -> Array:
        assert pose.pixels is not None
        indices = [pose.joint_names.index(limb) for limb in LIMBS]
        flip_indices = compute_flip_indices(LIMBS)
        pixels = np.column_stack([pose.pixels[indices], np.ones(len(indices))]) @ np.linalg.inv(input_to_frame)[:2].T
        visible = pose.visible[indices]
        positions = np.column_stack([pixels / self.size[::-1], visible & visible[flip_indices]])
        return np.stack([positions[flip_indices], positions])


def _compute_flip_logits(outputs: Outputs, transform: CropTransform) -> Tensor:
    assert outputs.heatmaps is not None
    positions = transform.heatmap_positions
    heatmaps = torch.einsum("lj,jyx->lyx", transform.joints_to_limbs.gt(0).float(), outputs.heatmaps[0])

    def compute_gaussian(axis: int, side: int) -> Tensor:
        offsets = torch.arange(side, device=heatmaps.device) - side * positions[..., axis, None]
        return torch.threshold((-(offsets**2) / (2 * HEATMAP_SIGMA**2)).exp(), 1e-3, 0)  # denormals are slow

    column_weights = compute_gaussian(0, heatmaps.shape[2])
    row_weights = compute_gaussian(1, heatmaps.shape[1])
    logits: Tensor = (row_weights[..., None, :] @ heatmaps @ column_weights[..., None])[..., 0, 0] * positions[..., 2]
    return logits[0] - logits[1]
