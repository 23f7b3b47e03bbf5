"""Decodes SMPL-X parameters, in any common layout and rotation format, to `Outputs.parameters` and points."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamer.arrays import Array
from streamer.body.smplx_file import INSTALL_HINT, find_smplx_file
from streamer.errors import UserError
from streamer.estimators.custom.description import Description
from streamer.estimators.custom.heads import Head, Shape
from streamer.estimators.custom.joint_lists import JointList
from streamer.estimators.custom.smplx_bodies import convert_to_matrices, load_body
from streamer.estimators.custom.smplx_outputs import PARAMETER_NAMES, match_parameter_outputs
from streamer.estimators.wholebody.rotations import to_axis_angle
from streamer.runtime.weights import get_cached_sha256

JOINT_COUNT = 53
JAW_INDEX = 52
HAND_JOINTS = slice(22, 52)
COEFFICIENT_COUNT = 10  # of shape, and of expression
ROTATION_WIDTHS = 3, 6, 9  # axis-angle, 6D and matrices
# By parameter and rotation count: each rotation's index in `SmplxParameters.rotations`. An index of 53 is discarded.
ROTATION_LAYOUTS: dict[str, dict[int, list[int]]] = {
    "pose": {
        22: [*range(22)],
        24: [*range(22), 53, 53],  # SMPL
        52: [*range(52)],  # SMPL+H
        53: [*range(53)],
        55: [*range(22), JAW_INDEX, 53, 53, *range(22, 52)],  # SMPL-X, with its eyes
    },
    "global_orient": {1: [0]},
    "body_pose": {21: [*range(1, 22)], 23: [*range(1, 22), 53, 53]},
    "left_hand_pose": {15: [*range(22, 37)]},
    "right_hand_pose": {15: [*range(37, 52)]},
    "jaw_pose": {1: [JAW_INDEX]},
}
DEFAULT_SKELETON_NOTICE = (
    "Without the SMPL-X model, the rotations pose the default body's skeleton: shape and expression move no joint, "
    f"and the face is not tested. {INSTALL_HINT}"
)


class SmplxDecoder:
    """Converts a model's parameters, keyed by `PARAMETER_NAMES`.

    Args:
        description: Gives `rotation_6d`, `flat_hand_mean` and `axes`.
        parts: The parts that the model estimates. The body is implied; the face needs the SMPL-X model.
        model_name: For error messages.
    """

    def __init__(self, description: Description, parts: Collection[str], model_name: str) -> None:
        self._description = description
        self._model_name = model_name
        self._path = find_smplx_file()
        self.checksums = {self._path.name: get_cached_sha256(self._path)} if self._path else {}
        body = load_body(self._path, torch.device("cpu"))
        face, hands = (body.indices_by_part.get(part, []) if part in parts else [] for part in ("face", "hands"))
        self.joints = JointList(body.joint_names, len(face), 2 if hands else 0)
        self._point_indices = [*body.indices_by_part["body"], *face, *hands]

    def log_notice(self) -> str | None:
        """Log and return the notice that the default skeleton is in use. Return None if it is not."""
        if self._path:
            return None
        logging.getLogger(__name__).warning(DEFAULT_SKELETON_NOTICE)
        return DEFAULT_SKELETON_NOTICE

    def compute_parameters(self, values: Mapping[str, Tensor]) -> Tensor:
        """Return `Outputs.parameters` (N, 179) for `values`, each (N, ...). Omitted parameters are at rest."""
        values = {name: value.reshape(len(value), -1).float() for name, value in values.items()}
        if "pose" in values and _find_layout("pose", values["pose"].shape[1] - 2 * COEFFICIENT_COUNT):
            pose, betas, expression = values["pose"].tensor_split([-2 * COEFFICIENT_COUNT, -COEFFICIENT_COUNT], 1)
            values = {"betas": betas, "expression": expression} | values | {"pose": pose}
        reference = next(iter(values.values()))
        rotations = reference.new_zeros(len(reference), JOINT_COUNT + 1, 3)
        rotations[:, 0, 0] = math.pi  # upright and facing the camera
        is_given = np.zeros(JOINT_COUNT + 1, bool)
        for name in filter(values.__contains__, ROTATION_LAYOUTS):
            indices, rotation_vectors = self._convert_rotations(name, values[name])
            rotations[:, indices] = rotation_vectors
            is_given[indices] = True
        if is_given[0] and (to_camera := self._description.to_camera).trace() != 3:
            root = reference.new_tensor(to_camera.T) @ convert_to_matrices(rotations[:, 0].clone())
            rotations[:, :1] = to_axis_angle(root[..., :2].flatten(1))
        if self._description.flat_hand_mean:
            mean_hand = load_body(self._path, reference.device).mean_hand
            rotations[:, HAND_JOINTS] -= mean_hand * reference.new_tensor(is_given[HAND_JOINTS, None])
        coefficients = (values.get(name, reference[:, :0]) for name in ("betas", "expression"))
        resized = [functional.pad(value, (0, COEFFICIENT_COUNT - value.shape[1])) for value in coefficients]
        return torch.cat([rotations[:, :JOINT_COUNT].flatten(1), *resized], 1)

    def compute_points(self, parameters: Tensor) -> Tensor:
        """Return the points (N, joints.point_count, 3) of `parameters` (N, 179), in metres in the crop's axes."""
        rotations, betas, expression = parameters.split([3 * JOINT_COUNT, COEFFICIENT_COUNT, COEFFICIENT_COUNT], 1)
        points: Tensor = load_body(self._path, parameters.device)(rotations.unflatten(1, (-1, 3)), betas, expression)
        return points[:, self._point_indices]

    def decode_values(self, output: Any, parse_numbers: Callable[[str, Any], Array]) -> tuple[Array, Array]:
        """Decode a factory's result for one image: a mapping of arrays, or one array that holds `pose`.

        Args:
            output: The result. Keys that name no parameter are ignored.
            parse_numbers: Converts a key's value to an array.

        Returns:
            The parameters (1, 179) and the points (1, joints.point_count, 3).
        """
        items = output.items() if isinstance(output, Mapping) else [("pose", output)]
        outputs = {str(key): value for key, value in items if value is not None}
        matches = match_parameter_outputs(list(outputs), self._model_name, f"Use {', '.join(PARAMETER_NAMES)}.")
        values = {name: torch.from_numpy(parse_numbers(key, outputs[key]))[None] for name, key in matches.items()}
        if non_finite := [name for name, value in values.items() if not value.isfinite().all()]:
            raise UserError(f"{self._model_name} gave NaN or infinity in `{non_finite[0]}`. Return None for nobody.")
        parameters = self.compute_parameters(values)
        return parameters.numpy(), self.compute_points(parameters).numpy()

    def _convert_rotations(self, name: str, values: Tensor) -> tuple[list[int], Tensor]:
        """Return the joint indices and the axis-angle vectors (N, J, 3) of the parameter `name`, (N, J * width)."""
        if not (indices := _find_layout(name, values.shape[1])):
            raise UserError(
                f"{self._model_name} gave {values.shape[1]} values for `{name}`, which must hold "
                f"{' or '.join(map(str, ROTATION_LAYOUTS[name]))} rotations of 3, 6 or 9 values each."
            )
        rotations = values.unflatten(1, (len(indices), -1))
        if rotations.shape[2] == 3:
            return indices, rotations
        if rotations.shape[2] == 9:
            return indices, to_axis_angle(rotations.unflatten(2, (3, 3))[..., :2].flatten(1))
        if (layout := self._description.rotation_6d) is None:
            raise UserError(
                f"{self._model_name} gives 6D rotations, whose conventions differ. Set `rotation_6d` to interleaved "
                "(SMPLer-X, SPIN), columns (HMR 2.0) or rows (PyTorch3D)."
            )
        interleaved = rotations if layout == "interleaved" else rotations.unflatten(2, (2, 3)).mT
        rotation_vectors = to_axis_angle(interleaved.flatten(1))
        return indices, -rotation_vectors if layout == "rows" else rotation_vectors  # a transpose is the inverse


class SmplxHead(Head):
    """One output for each of `parameter_names`. Their sizes select the parts that are tested."""

    def __init__(
        self, description: Description, parameter_names: Sequence[str], shapes: Sequence[Shape], model_name: str
    ) -> None:
        self._parameter_names = parameter_names
        self.output_count = len(parameter_names)
        sizes = dict(zip(parameter_names, map(math.prod, shapes), strict=True))
        pose_size = sizes.get("pose", 0)
        pose_indices = _find_layout("pose", pose_size) or _find_layout("pose", pose_size - 2 * COEFFICIENT_COUNT) or []
        parts = ["hands"] * (HAND_JOINTS.start in pose_indices or {"left_hand_pose", "right_hand_pose"} <= sizes.keys())
        parts += ["face"] * (JAW_INDEX in pose_indices or bool({"jaw_pose", "expression"} & sizes.keys()))
        self.decoder = SmplxDecoder(description, parts, model_name)

    def decode_parameters(self, outputs: Sequence[Any]) -> Tensor:
        values = map(torch.as_tensor, outputs)
        return self.decoder.compute_parameters(dict(zip(self._parameter_names, values, strict=True)))

    def compute_posed_points(self, parameters: Tensor) -> Tensor:
        return self.decoder.compute_points(parameters)


def _find_layout(parameter_name: str, value_count: int) -> list[int] | None:
    """Return the entry of `ROTATION_LAYOUTS` that has `value_count` values in some rotation format, or None."""
    layouts = ROTATION_LAYOUTS[parameter_name]
    return next((indices for count, indices in layouts.items() if value_count / count in ROTATION_WIDTHS), None)
