"""Finds the crops of a user's face or hand network, from MediaPipe's landmarks of that part."""

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.estimators.custom.description import Description
from streamer.estimators.mediapipe.estimator import HAND_LANDMARKS, HEAD_LANDMARKS, MediaPipe
from streamer.estimators.mediapipe.parts import FaceMesh, Hand, attach_face, attach_hands, create_bodiless_pose
from streamer.geometry import Box, Crop, Size
from streamer.pose import Part, Pose

# The mesh's brows, jaw line and nose tip. They span the box of the 66, 68 and 98 point lists, which has no forehead.
FACE_BOX_LANDMARKS = [105, 334, 107, 336, 127, 356, 234, 454, 132, 361, 172, 397, 150, 379, 152, 1]


class PartFinder:
    """Tracks the face or both hands of one body in one stream."""

    def __init__(self, mediapipe: MediaPipe, part: Part) -> None:
        self._mediapipe = mediapipe
        self._part = part
        self._face: FaceMesh | None = None
        self._hands: list[Hand | None] = [None, None]

    def __call__(self, rgb: Rgb, body: Pose | None) -> Pose | None:
        """Return MediaPipe's pose of only that part of `body` in the frame `rgb`, or None if it is not found."""
        if body is None or body.pixels is None:
            return None
        if self._part == "face":
            face = self._face = self._mediapipe.face(rgb, body.pixels[HEAD_LANDMARKS], self._face)
            pose = create_bodiless_pose(face.pixels, face.crop, rgb) if face else None
            return pose and attach_face(pose, face)
        self._hands = [
            self._mediapipe.hands(rgb, body.pixels[indices], previous) if body.visible[indices].any() else None
            for indices, previous in zip(HAND_LANDMARKS, self._hands, strict=True)
        ]
        if not (hands := [hand for hand in self._hands if hand]):
            return None
        pose = create_bodiless_pose(np.concatenate([hand.pixels for hand in hands]), hands[0].crop, rgb)
        return pose and attach_hands(pose, self._hands)


def compute_part_crops(found: Pose, description: Description, frame_size: Size, size: Size) -> list[Crop | None]:
    """Compute the crops that `description` specifies.

    Args:
        found: A `PartFinder`'s pose.
        description: Gives `crop`, `box_ratio` and `fit`.
        frame_size: The frame's height and width.
        size: The network input's height and width.

    Returns:
        The face's crop, or the left and the right hand's, with None for an absent or empty one.
    """
    if description.crop == "mediapipe":
        return [found.face_crop] if description.part == "face" else list(found.hand_crops)
    instances = found.hands_px if found.face_px is None else found.face_px[None, FACE_BOX_LANDMARKS]
    assert instances is not None
    return [
        _fit_crop(points, description, frame_size, size) if np.isfinite(points).all() else None for points in instances
    ]


def _fit_crop(points: Array, description: Description, frame_size: Size, size: Size) -> Crop | None:
    """Return the crop about `points` (N, 2), with its edges on whole pixels, as slicing an image gives."""
    centre = (points.min(0) + points.max(0)) / 2
    extent = np.ptp(points, axis=0) * description.box_ratio
    if description.fit != "stretch":
        scales = extent / size[::-1]
        extent = np.multiply(size[::-1], scales[0] if description.fit == "width" else scales.max())
    top_left = (centre - extent / 2).round()
    box = Box(*top_left.tolist(), *(top_left + extent.round()).tolist())
    box = box.clip_to_frame(frame_size) if description.fit == "stretch" else box
    return Crop(*box.centre, box.width, box.height) if box.area else None
