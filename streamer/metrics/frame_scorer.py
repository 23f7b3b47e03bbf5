"""Computes a frame's metrics from the poses of its three streams."""

from collections.abc import Sequence

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.metrics.distances import compute_mean_distance
from streamer.metrics.fidelity import FidelityScorer
from streamer.metrics.frame_record import (
    FidelitySample,
    MeasureScore,
    PartScore,
    Readings,
    ScoreSection,
    SenderSection,
    StreamPoses,
    Stretch,
    Unit,
)
from streamer.metrics.landmarks import (
    FLIP_INDICES,
    UNIT_SCALES,
    Landmarks,
    detect_swapped_hands,
    extract_landmarks,
    extract_visible_landmarks,
    get_presence_mask,
    project_to_image,
)
from streamer.metrics.limbs import compute_limb_distance_mm
from streamer.metrics.link_quality import compute_link_psnr_db
from streamer.metrics.measures import LIMITED_MEASURES, MEASURES, Measure
from streamer.metrics.person_matching import classify_pose_pair, match_ground_truth
from streamer.metrics.sizes import compute_size_px, estimate_px_per_mm
from streamer.pose import GroundTruth, Part, Pose

THUMBNAIL_SIDE = 64
MOTION_THRESHOLD_LEVELS = 12  # a larger change of a thumbnail pixel is neither sensor noise nor a codec artifact


class FrameScorer:
    """Keeps each stretch's first image and landmarks, which show whether the estimator follows the person's motion."""

    def __init__(self) -> None:
        self._stretch_index: int | None = None
        self._first_landmarks: Landmarks = {}
        self._first_thumbnail: Array | None = None
        self._defense_scorer = FidelityScorer("mm")
        self._follower_scorer = FidelityScorer("mm", across_models=True)

    def score_frame(
        self,
        sent: SenderSection,
        poses: StreamPoses,
        truth: Sequence[GroundTruth] = (),
        *,
        control_rgb: Rgb | None = None,
        source_luma: bytes | None = None,
        with_floor: bool = True,
    ) -> ScoreSection:
        """Compute the status and every metric that follows from the poses.

        Args:
            sent: Gives the frame's index and stretch. A `FrameRecord` is one too.
            poses: The pose in each stream.
            truth: The ground truth of the people whom the estimator may follow.
            control_rgb: The control stream's frame as received, (height, width, 3) uint8.
            source_luma: `sample_luma` of the source frame.
            with_floor: False if the floor stream was not estimated in this frame.

        Returns:
            The record's score section, without the alarm and the CPU time. Lengths are in the stretch's unit.
        """
        stretch = sent.stretch
        self._select_stretch(stretch)
        control = poses.control
        link_db = None
        if control_rgb is not None and source_luma:
            link_db = compute_link_psnr_db(source_luma, control_rgb, sent.frame, control.box if control else None)
        # Only the control stream decides what is `unsure`, so that an attack cannot exclude its frames from scoring.
        if control and not control.sure:
            return ScoreSection(status="unsure", link_psnr_db=link_db)
        status = classify_pose_pair(control, poses.perturbed)
        if control is None:
            return ScoreSection(status=status, link_psnr_db=link_db)
        floor = poses.floor if with_floor and classify_pose_pair(control, poses.floor) == "ok" else None
        perturbed = poses.perturbed if status == "ok" else None
        control_points = extract_visible_landmarks(control, stretch.unit)
        floor_points = _get_matching_landmarks(control, floor, stretch.unit) if with_floor else None
        perturbed_points = _get_matching_landmarks(control, perturbed, stretch.unit)
        image_scores = _score_in_image(control, floor, perturbed)
        parts = {
            part: self._score_part(part, points, floor_points, perturbed_points).model_copy(
                update=image_scores.get(part)
            )
            for part, points in control_points.items()
        }
        flipped, unflipped_drift = _detect_flip(control_points, perturbed_points)
        goal_measure = MEASURES.get(stretch.measure or "")
        goal_score = goal_measure and _score_measure(goal_measure, stretch.unit, control, floor, perturbed)
        error_control_mm = error_perturbed_mm = None
        if (
            perturbed
            and control.joint_names
            and stretch.unit == "mm"
            and (person := match_ground_truth(control, truth))
        ):
            error_control_mm = compute_limb_distance_mm(control, person)
            error_perturbed_mm = compute_limb_distance_mm(perturbed, person, seen_by=control)
        return ScoreSection(
            status=status,
            parts=parts,
            flipped=flipped,
            unflipped_drift=unflipped_drift,
            floor_flipped=_detect_flip(control_points, floor_points or {})[0],
            measure=goal_score.readings if goal_score else None,
            measures={
                name: score
                for name, measure in LIMITED_MEASURES.items()
                if (score := _score_measure(measure, stretch.unit, control, floor, perturbed))
            },
            follower_fidelity=self._follower_scorer.score_frame(control.follower, control),
            blendshapes=_read_blendshapes(control, floor, perturbed),
            person_px=max(control.box.width, control.box.height),
            motion=None if control_rgb is None else self._measure_motion(control_rgb),
            link_psnr_db=link_db,
            error_control_mm=error_control_mm,
            error_perturbed_mm=error_perturbed_mm,
        )

    def score_defense_cost(
        self, stretch: Stretch, undefended: Pose | None, control: Pose | None
    ) -> dict[str, FidelitySample]:
        """Compare the control stream's pose with the undefended estimator's on the same received frame."""
        self._select_stretch(stretch)
        return self._defense_scorer.score_frame(undefended, control if control and control.sure else None)

    def _select_stretch(self, stretch: Stretch) -> None:
        if self._stretch_index != stretch.index:
            self._stretch_index = stretch.index
            self._first_landmarks = {}
            self._first_thumbnail = None
            self._defense_scorer = FidelityScorer(stretch.unit)
            self._follower_scorer = FidelityScorer(stretch.unit, across_models=True)

    def _score_part(self, part: Part, control: Array, floor: Landmarks | None, perturbed: Landmarks) -> PartScore:
        travel = compute_mean_distance(control, self._first_landmarks.get(part))
        if travel is None:  # no point in common with the first detection, as with the other hand
            self._first_landmarks[part] = control
        return PartScore(
            drift=compute_mean_distance(control, perturbed.get(part)),
            floor=None if floor is None else compute_mean_distance(control, floor.get(part)),
            found=int(get_presence_mask(control).sum()) if part == "hands" else 1,
            lost=_count_lost(part, control, perturbed),
            floor_lost=None if floor is None else _count_lost(part, control, floor),
            travel=travel,
        )

    def _measure_motion(self, rgb: Rgb) -> float:
        stride = max(min(rgb.shape[:2]) // (2 * THUMBNAIL_SIDE), 1)
        green = np.ascontiguousarray(rgb[::stride, ::stride, 1])
        thumbnail = cv2.resize(green, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        if self._first_thumbnail is None:
            self._first_thumbnail = thumbnail
        return float((cv2.absdiff(thumbnail, self._first_thumbnail) > MOTION_THRESHOLD_LEVELS).mean())


def _get_matching_landmarks(control: Pose, other: Pose | None, unit: Unit) -> Landmarks:
    """Return the landmarks of `other`, with NaN for a hand whose left/right label differs from that in `control`."""
    points = extract_landmarks(other, unit) if other else {}
    if other and "hands" in points:
        points["hands"][detect_swapped_hands(control, other)] = np.nan
    return points


def _count_lost(part: Part, control: Array, other: Landmarks) -> int:
    if part != "hands":
        return int(part not in other)
    return int((get_presence_mask(control) & ~(get_presence_mask(other[part]) if part in other else np.False_)).sum())


def _detect_flip(control: Landmarks, other: Landmarks) -> tuple[bool | None, float | None]:
    """Return whether the body is nearer the control's with left and right swapped, and the lesser of the two drifts."""
    if "body" not in control or (drift := compute_mean_distance(control["body"], other.get("body"))) is None:
        return None, None
    swapped_drift = compute_mean_distance(control["body"], other["body"][:, FLIP_INDICES])
    return (True, swapped_drift) if swapped_drift is not None and swapped_drift < drift else (False, drift)


def _score_in_image(control: Pose, floor: Pose | None, perturbed: Pose | None) -> dict[Part, dict[str, float | None]]:
    """Return, for each part that has pixel coordinates, the fields of `PartScore` that are measured in the image."""
    floor_points, perturbed_points = (
        _get_matching_landmarks(control, pose and project_to_image(pose), "px") for pose in (floor, perturbed)
    )
    return {
        part: {
            "size_px": size_px,
            "px_per_mm": estimate_px_per_mm(control, part),
            "relative_drift": compute_mean_distance(points, perturbed_points.get(part), 1 / size_px),
            "relative_floor": compute_mean_distance(points, floor_points.get(part), 1 / size_px),
        }
        for part, points in extract_visible_landmarks(project_to_image(control), "px").items()
        if (size_px := compute_size_px(control, part))
    }


def _score_measure(
    measure: Measure, unit: Unit, control: Pose, floor: Pose | None, perturbed: Pose | None
) -> MeasureScore | None:
    """Return the measure, averaged over the instances found in both `control` and `perturbed`."""
    control_values, floor_values, perturbed_values = (
        measure.read(pose) if pose else None for pose in (control, floor, perturbed)
    )
    if control_values is None or perturbed_values is None:
        return None
    in_both = np.isfinite(control_values + perturbed_values)
    if not in_both.any():
        return None
    scale = UNIT_SCALES[unit] if measure.is_length else 1

    def compute_mean(values: Array) -> float:
        return scale * float(values[in_both].mean())

    floor_mean = None
    floor_drift = None
    if floor_values is not None and np.isfinite(floor_values[in_both]).all():
        floor_mean = compute_mean(floor_values)
        floor_drift = compute_mean(np.abs(floor_values - control_values))
    readings = Readings(compute_mean(control_values), floor_mean, compute_mean(perturbed_values))
    return MeasureScore(readings, compute_mean(np.abs(perturbed_values - control_values)), floor_drift)


def _read_blendshapes(control: Pose, floor: Pose | None, perturbed: Pose | None) -> dict[str, Readings]:
    def get_weight(pose: Pose | None, name: str) -> float | None:
        value = (pose.blendshapes or {}).get(name) if pose else None
        return None if value is None or not np.isfinite(value) else round(float(value), 4)

    return {
        name: Readings(control_weight, get_weight(floor, name), get_weight(perturbed, name))
        for name in control.blendshapes or ()
        if (control_weight := get_weight(control, name)) is not None
    }
