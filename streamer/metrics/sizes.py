"""The size of a person in the image, which makes lengths in pixels comparable between videos and estimators."""

from collections.abc import Iterator

import numpy as np

from streamer.arrays import Array
from streamer.metrics.measures import OUTER_EYE_CORNERS
from streamer.pose import Part, Pose

# Typical adult lengths.
HEIGHT_MM = 1700
EYE_CORNER_DISTANCE_MM = 90  # between the outer corners
BODY_SEGMENTS_MM = {
    ("left_shoulder", "right_shoulder"): 340,
    ("left_shoulder", "left_hip"): 500,
    ("right_shoulder", "right_hip"): 500,
}
HAND_SEGMENTS_MM = {(0, 9): 95, (5, 17): 65}  # the palm's length and width
EYE_CORNER_FRACTION = 0.6  # of a face's extent, for a point list without known eye corners
NOMINAL_SIZES_MM: dict[Part, float] = {"body": HEIGHT_MM, "hands": HEIGHT_MM, "face": EYE_CORNER_DISTANCE_MM}


def compute_size_px(pose: Pose, part: Part) -> float | None:
    """Return the longer side of the person box, or for the face the distance between its outer eye corners."""
    if part != "face":
        return float(max(pose.box.width, pose.box.height)) or None
    if pose.face_px is None:
        return None
    if corners := OUTER_EYE_CORNERS.get(len(pose.face_px)):
        size_px = _compute_length(pose.face_px, *corners)
    else:
        size_px = EYE_CORNER_FRACTION * float(np.ptp(pose.face_px, axis=0).max())
    return size_px if size_px > 0 else None


def estimate_px_per_mm(pose: Pose, part: Part) -> float | None:
    """Return the image scale at the part, assuming an adult of typical size.

    Foreshortening only shortens a segment, so the segment with the largest scale is used.
    """
    if scales := [scale for scale in _list_segment_scales(pose, part) if scale > 0]:
        return max(scales)
    size_px = compute_size_px(pose, part)
    return size_px and size_px / NOMINAL_SIZES_MM[part]


def _list_segment_scales(pose: Pose, part: Part) -> Iterator[float]:
    if part == "hands" and pose.hands_px is not None:
        for hand in pose.hands_px:
            for indices, length_mm in HAND_SEGMENTS_MM.items():
                yield _compute_length(hand, *indices) / length_mm
    if part == "body" and pose.pixels is not None:
        visible_indices = {name: index for index, name in enumerate(pose.joint_names) if pose.visible[index]}
        for (start, end), length_mm in BODY_SEGMENTS_MM.items():
            if start in visible_indices and end in visible_indices:
                yield _compute_length(pose.pixels, visible_indices[start], visible_indices[end]) / length_mm


def _compute_length(points: Array, start_index: int, end_index: int) -> float:
    return float(np.linalg.norm(points[start_index] - points[end_index]))
