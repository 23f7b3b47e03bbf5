"""An estimator built from one image-to-keypoints network and its `Description`."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.errors import UserError
from streamer.estimators.base import Tracker
from streamer.estimators.crops import compute_letterbox_crop, compute_padded_crop, shift_to_pixel_centres
from streamer.estimators.custom.description import Description
from streamer.estimators.custom.heads import Head, get_head_type
from streamer.estimators.custom.joint_lists import parse_joint_list
from streamer.estimators.custom.output_selection import select_parameter_outputs, select_point_outputs
from streamer.estimators.custom.parts import PartFinder, compute_part_crops
from streamer.estimators.custom.pose_parser import PIXEL_KEYS, PoseParser
from streamer.estimators.custom.preprocessing import ImageInput, list_alternative_inputs, resolve_image_input
from streamer.estimators.custom.runtimes import Runtime
from streamer.estimators.following import FollowingEstimator
from streamer.estimators.wholebody.camera import unpack_parameters
from streamer.geometry import Box, Crop
from streamer.pose import LIMBS, Pose

PROBE_IMAGE_PATH = Path(__file__).with_name("probe.jpg")  # the demo's figure, on which a model is checked at load time
MIN_VISIBLE_LIMB_JOINTS = 3  # with fewer, the image counts as containing no person, unless they are the shoulders
SHOULDERS = {"left_shoulder", "right_shoulder"}
MAX_NORMALISED_COORDINATE = 8  # a larger "normalised" coordinate is really in pixels
PLAUSIBLE_SCORE_RANGE = -1, 2  # unbounded heatmaps and SimCC peaks that are trained towards 1 stay within it


class Prediction(NamedTuple):
    """The decoded outputs for one input image. See `Head.decode` and `Head.decode_parameters`."""

    points: Array
    scores: Array | None
    parameters: Any


class DescribedEstimator(FollowingEstimator):
    """Runs `model` with the preprocessing and head of `description`, whose location `source` names in errors."""

    head: Head

    def __init__(self, name: str, model: Runtime, description: Description, source: str) -> None:
        self.name = self.family = name
        self.model = model
        self.description = description
        self.device = model.device
        self.checksums = {}
        self.unit = "px" if description.is_2d else "mm"
        self.input = resolve_image_input(model, description, source)
        self.size = self.input.size
        self.box_ratio = description.box_ratio
        self.repeat_edge = description.crop == "mediapipe"
        self.chooses_person = description.crop != "frame"
        # Report a wrong shape or unit at load time, not when the first person appears.
        model_outputs = self._run_model(self.input.encode(self.probe))
        if description.head == "smplx":
            self._configure_smplx_head(model_outputs, source)
        else:
            self._configure_point_head(model_outputs, source)
        self.joint_names = self.joints.names
        self.parts = self.joints.parts
        has_known_unit = description.head == "smplx" or (description.head == "simcc" and not description.is_2d)
        self._parser = PoseParser(
            model.model_name,
            self.joint_names,
            self.parts,
            description.is_2d,
            unit_hint=None if has_known_unit else f"Set `units` in {source}.",
            placeholder_dimensions=(2,) if description.head in ("coordinates", "yolo") else (),
        )
        prediction = self._decode(model_outputs)
        self._check_probe_units(prediction, source)
        self._check_probe_scores(prediction, source)
        self.borrows_tracker = description.crop != "frame" or prediction.scores is None

    @cached_property
    def probe(self) -> Rgb:
        """An image of a person at the input size, for load-time checks."""
        image: Any = cv2.imdecode(np.fromfile(PROBE_IMAGE_PATH, np.uint8), cv2.IMREAD_COLOR_RGB)
        return compute_letterbox_crop(image, self.size).cut(image, self.size, repeat_edge=True)

    def list_default_output_names(self) -> list[str]:
        """Return the outputs that the head decodes if the description has no `output`."""
        return self.model.output_names

    def tracker(self, *, body_only: bool = False) -> Tracker:
        if self.borrows_tracker:
            return super().tracker()
        return lambda rgb, time_s: self.estimate(rgb, self._compute_frame_crop(rgb))

    def create_person_tracker(self) -> Tracker:
        track_body = super().create_person_tracker()
        if self.joint_names:
            return track_body
        find_part = PartFinder(self._mediapipe, self.description.part)
        return lambda rgb, time_s: find_part(rgb, track_body(rgb, time_s))

    def estimate_followed(self, rgb: Rgb, person: Pose) -> Pose | None:
        if self.joint_names:
            return super().estimate_followed(rgb, person)
        return self._estimate_part(rgb, self._compute_part_crops(rgb, person))

    def compute_model_crop(self, rgb: Rgb, person: Pose) -> Crop | None:
        if not self.joint_names:
            return next(filter(None, self._compute_part_crops(rgb, person)), None)
        return self._align(person.crop) if self.description.crop == "mediapipe" else self.locate(rgb, person.box)

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        if not self.joint_names:
            return self._locate_part(rgb, box)
        if self.description.crop == "frame":
            return self._compute_frame_crop(rgb)
        if self.description.crop == "mediapipe":
            return self._align(self._mediapipe.locate(rgb, box))
        assert not isinstance(self.box_ratio, tuple)
        return self._align(compute_padded_crop(box, (rgb.shape[0], rgb.shape[1]), self.size, self.box_ratio))

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        """A hand network's result is reported as the left hand, because one crop does not tell the side."""
        return self._build_pose(self._decode(self._run_model(self.input.encode(self.cut_input(rgb, crop)))), rgb, crop)

    def estimate_like(self, rgb: Rgb, pose: Pose) -> Pose | None:
        if self.joint_names:
            return self.estimate(rgb, pose.crop)
        crops = list(pose.hand_crops) if self.parts == ("hands",) else [pose.face_crop]
        return self._estimate_part(rgb, crops) if any(crops) else self.estimate(rgb, pose.crop)

    def cut_input(self, rgb: Rgb, crop: Crop) -> Rgb:
        """Return the image (*size, 3) that the model receives for `crop` of the frame `rgb`."""
        return crop.cut(rgb, self.size, repeat_edge=self.repeat_edge, padding_level=self.description.padding)

    def _align(self, crop: Crop | None) -> Crop | None:
        return shift_to_pixel_centres(crop, self.size) if crop and self.description.aligns_pixel_centres else crop

    def _compute_frame_crop(self, rgb: Rgb) -> Crop:
        crop = compute_letterbox_crop(rgb, self.size, rounded=self.description.aligns_pixel_centres)
        return self._align(crop) or crop

    def _compute_part_crops(self, rgb: Rgb, found: Pose) -> list[Crop | None]:
        crops = compute_part_crops(found, self.description, (rgb.shape[0], rgb.shape[1]), self.size)
        return [self._align(crop) for crop in crops]

    def _locate_part(self, rgb: Rgb, box: Box) -> Crop | None:
        """`box` may bound only the part, which can be too small a region for the body's detector."""
        for region in (box, Box(0, 0, rgb.shape[1], rgb.shape[0])):
            body_crop = self._mediapipe.locate(rgb, region)
            body = self._mediapipe.estimate(rgb, body_crop) if body_crop else None
            found = PartFinder(self._mediapipe, self.description.part)(rgb, body)
            if found and found.box.intersect(box).area:
                return self.compute_model_crop(rgb, found)
        return None

    def _estimate_part(self, rgb: Rgb, crops: list[Crop | None]) -> Pose | None:
        """Estimate the face in its one crop, or the left and the right hand in theirs."""
        poses = [self.estimate(rgb, crop) if crop else None for crop in crops]
        first_pose = next(filter(None, poses), None)
        if first_pose is None or self.parts == ("face",):
            return first_pose
        fields: dict[str, Any] = {"hand_crops": tuple(pose and pose.crop for pose in poses)}
        for key in ("hands", "hands_px"):
            if (points := getattr(first_pose, key)) is not None:
                fields[key] = np.array([getattr(pose, key)[0] if pose else points[1] for pose in poses])
        return replace(first_pose, **fields)

    def _build_pose(self, prediction: Prediction, rgb: Rgb, crop: Crop) -> Pose | None:
        points, scores, parameters = prediction
        if not self._is_present(scores):
            return None
        output = self.joints.split_first(points[..., :2] if self.description.is_2d else points)
        if (pixels := self.head.project_points(points)) is not None:
            output |= {PIXEL_KEYS[key]: value for key, value in self.joints.split_first(pixels).items()}
        for key, part_scores in ({} if scores is None else self.joints.split_first(scores)).items():
            if key == "joints":
                output["visible"] = part_scores >= self.description.min_score
            else:
                is_present = part_scores.mean(-1) >= self.description.min_score
                output[key] = np.where(is_present[..., None, None], output[key], np.nan)
        if self.joints.hand_count == 1:
            output = {key: [value[0], None] for key, value in output.items()}
        # A pipeline that resizes by pixel centres still maps its points from the crop's corner.
        is_shifted = self.description.aligns_pixel_centres
        region = shift_to_pixel_centres(crop, self.size, -1) if is_shifted else crop
        pose = self._parser.parse_pose(output, rgb, region, self.size)
        return pose and replace(
            pose,
            crop=crop,
            face_crop=crop if self.parts == ("face",) else None,
            hand_crops=(crop if self.parts == ("hands",) else None, None),
            smplx=None if parameters is None else unpack_parameters(parameters[0].numpy(), crop),
        )

    def _is_present(self, scores: Array | None) -> bool:
        """Return whether `scores` (1, point_count) show a person. Without a body, the parser decides."""
        if scores is None or not self.joint_names:
            return True
        face_scores = self.joints.split_first(scores).get("face")
        if face_scores is not None and face_scores.mean() >= self.description.min_score:
            return True
        visible_limbs = set(compress(self.joint_names, scores[0] >= self.description.min_score)) & set(LIMBS)
        return len(visible_limbs) >= MIN_VISIBLE_LIMB_JOINTS or visible_limbs >= SHOULDERS

    def _run_model(self, batch: Array) -> list[Array]:
        try:
            return self.model(batch)
        except UserError:
            raise
        except Exception as error:  # the runtimes' errors share no base class
            raise UserError(f"{self.model.model_name} fails on an input of shape {batch.shape}: {error}") from error

    def _decode(self, model_outputs: list[Array]) -> Prediction:
        outputs = self._select_head_outputs(model_outputs)
        parameters = self.head.decode_parameters(outputs)
        if parameters is None:
            return Prediction(*self.head.decode(outputs), None)
        return Prediction(self.head.compute_posed_points(parameters).numpy(), None, parameters)

    def _select_head_outputs(self, model_outputs: list[Array]) -> list[Array]:
        """Return the head's outputs as float32 with a batch axis. Reject NaN, which would read as no person."""
        for index in self.output_indices:
            output = model_outputs[index]
            if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiu" or np.isnan(output).any():
                name = self.model.output_names[index]
                raise UserError(
                    f"{self.model.model_name} gave NaN, or something other than numbers, in its output {name}."
                )
        return [model_outputs[index].astype(np.float32, copy=False)[None] for index in self.output_indices]

    def _configure_point_head(self, model_outputs: list[Array], source: str) -> None:
        description = self.description
        self.joints = parse_joint_list(description.joint_names, source, description.part)
        self.output_indices = select_point_outputs(self.model, self.list_default_output_names(), description, source)
        shapes = [output.shape[1:] for output in self._select_head_outputs(model_outputs)]
        try:
            self.head = get_head_type(description)(description, self.joints.point_count, self.size, shapes)
        except ValueError as expected_shape:
            raise UserError(
                f"{self.model.model_name} gives the shape {' and '.join(map(str, shapes))}, but the "
                f"{self.joints.point_count} joint_names and `head: {description.head}` in {source} need "
                f"{expected_shape}."
            ) from None

    def _configure_smplx_head(self, model_outputs: list[Array], source: str) -> None:
        from streamer.estimators.custom.smplx_head import SmplxHead

        index_by_parameter = select_parameter_outputs(self.model, self.description, source)
        self.output_indices = list(index_by_parameter.values())
        shapes = [output.shape for output in self._select_head_outputs(model_outputs)]
        self.head = head = SmplxHead(self.description, list(index_by_parameter), shapes, self.model.model_name)
        self.joints = head.decoder.joints
        self.checksums |= head.decoder.checksums
        self.notice = head.decoder.log_notice()

    def _check_probe_units(self, prediction: Prediction, source: str) -> None:
        median_coordinate = np.median(np.abs(prediction.points[..., :2]))
        if self.description.units == "normalised" and median_coordinate > MAX_NORMALISED_COORDINATE * max(self.size):
            raise UserError(
                f"{self.model.model_name} gave coordinates far beyond 1, which look like pixels. Set `units` in "
                f"{source}."
            )
        self._build_pose(prediction._replace(scores=None), self.probe, self._compute_frame_crop(self.probe))

    def _check_probe_scores(self, prediction: Prediction, source: str) -> None:
        """Reject a description under which the scores are not probabilities, or show nobody in `probe`."""
        if prediction.scores is None:
            return
        model_name = self.model.model_name
        scores = prediction.scores[np.isfinite(prediction.scores)]
        is_implausible = (scores != scores.clip(*PLAUSIBLE_SCORE_RANGE)).any()
        if is_implausible and "min_score" not in self.description.model_fields_set:
            raise UserError(
                f"{model_name} gave scores from {scores.min():.3g} to {scores.max():.3g} on a test image, not from 0 "
                f"to 1. Set `min_score` in {source} to the score below which a point is out of view."
            )
        if self._is_present(prediction.scores):
            return
        alternatives = list_alternative_inputs(self.model, self.description, source)
        if setting := next((text for text, image_input in alternatives if self._finds_person(image_input)), None):
            remedy = f"It does with {setting}."
        else:
            remedy = (
                f"Check `range`, `mean`, `std` and `channels`, or lower `min_score` ({self.description.min_score})."
            )
        raise UserError(f"As described in {source}, {model_name} finds nobody in a test image of a person. {remedy}")

    def _finds_person(self, image_input: ImageInput) -> bool:
        return self._is_present(self._decode(self._run_model(image_input.encode(self.probe))).scores)
