"""Converts the output of a user's model to a `Pose`. It is validated first: a malformed output would count as drift."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.errors import UserError
from streamer.estimators.crops import compute_crop_bounds
from streamer.estimators.custom.joint_lists import HAND_POINT_COUNT
from streamer.geometry import Crop, Size, compute_person_box
from streamer.pose import HIPS, LIMBS, Part, Pose

# No real part is larger in metres, or this small in centimetres.
MAX_SPAN_M = {"joints": 5, "hands": 0.9, "face": 0.9}
MIN_SPAN_PX = 1.5  # smaller coordinates are probably normalised to the image size
PLACEHOLDER_PIXELS = (0, -1)  # x and y of an undetected point: 0 in Ultralytics and OpenPose, -1 in mmpose
PIXEL_KEYS = {"joints": "pixels", "hands": "hands_px", "face": "face_px"}
KEYS_BY_PART: dict[Part, tuple[str, ...]] = {
    "body": ("joints", "pixels", "visible"),
    "hands": ("hands", "hands_px"),
    "face": ("face", "face_px", "blendshapes"),
}


class PoseParser:
    """Parses one model's outputs: mappings with the `KEYS_BY_PART` of its parts, in its input's axes and pixels.

    Args:
        model_name: For error messages.
        joint_names: The body's joints; empty without a body.
        parts: The parts that an output may contain.
        is_2d: Whether points are pixels, rather than metres.
        unit_hint: The remedy for a wrong unit. None if the unit is known, which disables that check.
        placeholder_dimensions: Of 2 and 3, the dimension counts in which the model may mark a point as undetected by
            a placeholder position. NaN always does.
    """

    def __init__(
        self,
        model_name: str,
        joint_names: tuple[str, ...],
        parts: tuple[Part, ...],
        is_2d: bool,
        unit_hint: str | None,
        placeholder_dimensions: tuple[int, ...] = (),
    ) -> None:
        self.model_name = model_name
        self.joint_names = joint_names
        self.is_2d = is_2d
        self.unit_hint = unit_hint
        self._allowed_keys = [key for part in parts for key in KEYS_BY_PART[part]]
        self._unit_checked_keys: set[str] = set()
        self._face_point_count: int | None = None
        self._placeholder_dimensions = placeholder_dimensions
        self._is_limb = np.isin(joint_names, LIMBS)
        self._is_hip = np.isin(joint_names, HIPS)
        self._last_hip_centre = np.zeros(3)

    def parse_pose(self, output: Mapping[str, Any], rgb: Rgb, crop: Crop, size: Size) -> Pose | None:
        """Validate one output of the model, and transform it to camera axes and frame pixels.

        Args:
            output: Points in metres, or in input pixels for a 2D model. A value of None counts as absent.
            rgb: The whole frame.
            crop: The region of `rgb` that the model received.
            size: The height and width at which it received that region.

        Returns:
            The pose, or None if `output` contains no person.
        """
        values = {key: value for key, value in output.items() if value is not None}
        if unknown_keys := [key for key in values if key not in self._allowed_keys]:
            raise UserError(
                f"{self.model_name} gave {unknown_keys[0]!r}, and its `parts` allow only "
                f"{', '.join(self._allowed_keys)}. "
                "For hands or face, set `parts = ('body', 'hands', 'face')`."
            )
        fields: dict[str, Any] = {}
        for key, pixels_key in PIXEL_KEYS.items():
            if (
                key not in values
                or np.isnan(points := self._parse_points(key, values[key], 2 if self.is_2d else 3)).all()
            ):
                continue
            self._check_unit(key, points)
            if self.is_2d or pixels_key in values:
                pixels = points if self.is_2d else self._parse_points(pixels_key, values[pixels_key], 2)
                fields[pixels_key] = crop.to_frame(pixels, size)
                points = points + 0 * pixels[..., :1]  # a point without pixels is undetected
            fields[key] = _append_zero_depth(fields[pixels_key]) if self.is_2d else points @ crop.rotation.T
        if not fields or (self.joint_names and "joints" not in fields):
            return None
        joint_count = len(self.joint_names)
        frame_size = (rgb.shape[0], rgb.shape[1])
        visible = self.parse_array("visible", values.get("visible", np.ones(joint_count)), (joint_count,)) > 0.5
        joints = fields.pop("joints", np.zeros((0, 3)))
        if joint_count and not self.is_2d:
            joints = self._recentre_without_hips(joints)
        visible &= np.isfinite(joints).all(1)
        visible_pixels = np.zeros((0, 2))
        if "pixels" in fields:
            visible &= ((fields["pixels"] >= 0) & (fields["pixels"] <= frame_size[::-1])).all(1)
            visible_pixels = fields["pixels"][visible]
        if not joint_count:
            visible_pixels = np.concatenate(
                [visible_pixels, *(fields[key].reshape(-1, 2) for key in fields if key.endswith("_px"))]
            )
        box = compute_person_box(visible_pixels[np.isfinite(visible_pixels).all(1)], frame_size) or compute_crop_bounds(
            crop, frame_size
        )
        blendshapes = self._parse_blendshapes(values.get("blendshapes"))
        return Pose(self.joint_names, joints, visible, box, crop, blendshapes=blendshapes, **fields)

    def _parse_points(self, key: str, value: Any, dimension_count: int) -> Array:
        """Return a copy of `value` with NaN for an undetected joint, and for all of an incomplete hand or face."""
        if key.startswith("hands"):
            if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
                raise UserError(
                    f"{self.model_name} must give `{key}` as a pair: left then right, or None for an absent one."
                )
            shape = HAND_POINT_COUNT, dimension_count
            hands = np.array(
                [np.full(shape, np.nan) if hand is None else self.parse_array(key, hand, shape) for hand in value]
            )
            return np.where(self._detect_missing_points(hands).any(1)[:, None, None], np.nan, hands)
        is_face = key.startswith("face")
        points = self.parse_array(
            key, value, (self._face_point_count if is_face else len(self.joint_names), dimension_count)
        )
        self._face_point_count = len(points) if is_face else self._face_point_count
        if (infinite := np.flatnonzero(np.isinf(points).any(1))).size:
            name = f"point {infinite[0]} of the face" if is_face else self.joint_names[infinite[0]]
            raise UserError(f"{self.model_name} gave infinity for {name}. Give NaN for an undetected point.")
        is_missing = self._detect_missing_points(points)
        if is_face:
            return np.where(is_missing.any(), np.nan, points)
        if dimension_count == 3 and 3 in self._placeholder_dimensions:
            is_at_origin = self._is_limb & ~points.any(1)
            is_root = self._is_hip & ((is_at_origin & self._is_hip).sum() == 1)  # one hip may be the model's origin
            is_missing |= is_at_origin & ~is_root
        return np.where(is_missing[:, None], np.nan, points)

    def _detect_missing_points(self, points: Array) -> Array:
        """Return (...) bool: which of `points` (..., 2 or 3) are non-finite or placeholder pixels."""
        is_missing: Array = ~np.isfinite(points).all(-1)
        if points.shape[-1] == 2 and 2 in self._placeholder_dimensions:
            is_missing |= np.isin(points[..., 0], PLACEHOLDER_PIXELS) & (points[..., 0] == points[..., 1])
        return is_missing

    def _recentre_without_hips(self, joints: Array) -> Array:
        """If a hip of `joints` (J, 3) is undetected, remove both and move the origin to their last known centre.

        Drift is measured about the hips' centre, and a NaN hip counts as the origin there.
        """
        hip_centre = joints[self._is_hip].mean(0)
        if np.isfinite(hip_centre).all():
            self._last_hip_centre = hip_centre
            return joints
        return np.where(self._is_hip[:, None], np.nan, joints - self._last_hip_centre)

    def parse_numbers(self, key: str, value: Any, remedy: str = "It must be an array of numbers.") -> Array:
        """Return a float64 copy of `value`, since a model may reuse its buffer. Errors name `key` and `remedy`."""
        try:
            return np.asarray(value).astype(np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{self.model_name} gave a {type(value).__name__} as `{key}` ({error}). {remedy}"
            ) from error

    def parse_array(self, key: str, value: Any, shape: tuple[int | None, ...]) -> Array:
        """Convert `value` to a float64 array of `shape`, in which None matches any length of at least 3."""
        expected = f"For `{key}` it must give an array of shape {str(shape).replace('None', 'points')}."
        array = self.parse_numbers(key, value, expected)
        array = array[0] if array.ndim == len(shape) + 1 and len(array) == 1 else array
        if array.shape != shape and not (shape[0] is None and array.shape[1:] == shape[1:] and len(array) > 2):
            hint = " For 2D points, set `unit = 'px'`." if array.shape[1:] == (2,) and shape[1:] == (3,) else ""
            raise UserError(f"{self.model_name} gave an array of shape {array.shape}. {expected}{hint}")
        return array

    def _check_unit(self, key: str, points: Array) -> None:
        """Check the scale of the first pose only: a perturbation may make a later one implausible."""
        if self.unit_hint is None or key in self._unit_checked_keys:
            return
        span = np.nanmax(np.fmax.reduce(points, axis=-2) - np.fmin.reduce(points, axis=-2))
        part_name = {"joints": "body", "hands": "hand", "face": "face"}[key]
        if self.is_2d and np.nanmax(np.abs(points)) < MIN_SPAN_PX and span > 0:
            raise UserError(f"{self.model_name} gave a {part_name} {span:.2f} pixels across. {self.unit_hint}")
        if not self.is_2d and span > MAX_SPAN_M[key]:
            unit = "millimetres" if span > 60 * MAX_SPAN_M[key] else "centimetres"
            raise UserError(
                f"{self.model_name} gave a {part_name} {span:.0f} across, which looks like {unit} or pixels. "
                f"{self.unit_hint}"
            )
        self._unit_checked_keys.add(key)

    def _parse_blendshapes(self, value: Any) -> dict[str, float] | None:
        if value is None:
            return None
        if not isinstance(value, Mapping):
            raise UserError(f"{self.model_name} must give `blendshapes` as a mapping, such as {{'jawOpen': 0.4}}.")
        weights = self.parse_array("blendshapes", list(value.values()), (len(value),))
        if not (np.abs(weights - 0.5) <= 1).all():
            raise UserError(
                f"{self.model_name} gave a blendshape of {np.abs(weights).max():g}. Weights range from 0 to 1."
            )
        return dict(zip(map(str, value), weights.tolist(), strict=True))


def _append_zero_depth(pixels: Array) -> Array:
    return np.concatenate([pixels, 0 * pixels[..., :1]], -1)
