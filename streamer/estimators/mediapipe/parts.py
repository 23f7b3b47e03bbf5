"""Estimates hands and face in crops derived from the body's landmarks.

Stock Holistic runs its re-crop and face detection networks on every frame, to check that a tracked part still
belongs to the body. Here the distance to the body's wrist or nose is that check, and those networks run only to
reacquire a part.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.estimators.mediapipe import regions
from streamer.estimators.mediapipe.detector import Detector
from streamer.estimators.mediapipe.networks import CropNetwork, NetworkLoader
from streamer.estimators.mediapipe.smoothing import OneEuroFilter
from streamer.geometry import Crop, compute_person_box
from streamer.pose import Pose

PALM_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]  # the landmarks that bound a hand's next crop
MAX_ANCHOR_OFFSET = 0.15  # between a part's wrist or nose and the body's, as a fraction of the crop's side
NOSE_TIP = 1
EYE_CORNERS = [33, 263]  # outer, the person's right first
EYE_CORNER_DISTANCE_M = 0.09  # the face mesh has no scale of its own, so a typical adult's is assumed


class Hand(NamedTuple):
    """One hand's landmarks, and the crop that they were estimated in."""

    pixels: Array  # (21, 2)
    metres: Array  # (21, 3)
    crop: Crop
    handedness: float  # the probability that it is a right hand

    @property
    def next_crop(self) -> Crop:
        """The crop for the next frame."""
        knuckles = (self.pixels[5] + 2 * self.pixels[9] + self.pixels[13]) / 4
        angle = regions.compute_rotation(self.pixels[0], knuckles, regions.UP)
        return regions.compute_points_crop(self.pixels[PALM_LANDMARKS], angle, 2, 0.1, use_crop_axes=True)


class FaceMesh(NamedTuple):
    """One face's landmarks, and the crop that they were estimated in."""

    points: Array  # (F, 3) in the frame's pixels, with z at the same scale
    crop: Crop

    @property
    def pixels(self) -> Array:
        return self.points[:, :2]

    @property
    def metres(self) -> Array:
        """The points, (F, 3), centred and scaled to `EYE_CORNER_DISTANCE_M`."""
        eye_corner_distance = math.dist(*self.points[EYE_CORNERS])
        metres: Array = (self.points - self.points.mean(0)) * EYE_CORNER_DISTANCE_M / eye_corner_distance
        return metres

    @property
    def next_crop(self) -> Crop:
        """The crop for the next frame."""
        right, left = self.pixels[EYE_CORNERS]
        return regions.compute_points_crop(self.pixels, regions.compute_rotation(right, left, regions.RIGHT), 1.5)

    def apply_filter(self, point_filter: OneEuroFilter, time_s: float) -> FaceMesh:
        return FaceMesh(point_filter(self.points, time_s, float(np.ptp(self.pixels, axis=0).mean())), self.crop)


def estimate_hand(network: CropNetwork, rgb: Rgb, crop: Crop) -> Hand | None:
    """Run the hand `network` on `crop` of the frame `rgb`. Returns None if no hand is present."""
    landmarks, presence, handedness, world = network(rgb, crop)
    if presence[0] <= 0.5:
        return None
    pixels = network.to_frame(landmarks.reshape(-1, 3), crop)
    return Hand(pixels, world.reshape(-1, 3) @ crop.rotation.T, crop, float(handedness[0]))


def estimate_face(network: CropNetwork, rgb: Rgb, crop: Crop) -> FaceMesh | None:
    """Run the face `network` on `crop` of the frame `rgb`. Returns None if no face is present."""
    landmarks, presence_logit = network(rgb, crop)
    if presence_logit.item() <= 0:
        return None
    mesh = landmarks.reshape(-1, 3)
    return FaceMesh(np.column_stack([network.to_frame(mesh, crop), mesh[:, 2] * crop.height / network.side]), crop)


def predict_part_crops(pose: Pose) -> Pose:
    """Return `pose` with each hand's and the face's crop replaced by the `next_crop` of its landmarks.

    The landmarks of a smoothing tracker are filtered, so the result then only approximates the tracker's crops.
    """
    if pose.hands is not None and pose.hands_px is not None:
        left, right = (
            Hand(pixels, metres, crop, handedness=math.nan).next_crop if crop else None
            for pixels, metres, crop in zip(pose.hands_px, pose.hands, pose.hand_crops, strict=True)
        )
        pose = replace(pose, hand_crops=(left, right))
    if pose.face_px is not None and pose.face_crop:
        pose = replace(pose, face_crop=FaceMesh(pose.face_px, pose.face_crop).next_crop)
    return pose


def _is_near(previous_point: Array, body_point: Array, crop: Crop) -> bool:
    return math.dist(previous_point, body_point) < MAX_ANCHOR_OFFSET * crop.width


class HandEstimator:
    """Holistic's hand re-crop and landmark networks."""

    def __init__(self, variant: str, loader: NetworkLoader) -> None:
        self.recrop = loader.load_crop_network("hand_recrop")
        self.landmarks = loader.load_crop_network(f"hand_landmark_{variant}")

    def __call__(self, rgb: Rgb, body_pixels: Array, previous: Hand | None) -> Hand | None:
        """Track or reacquire one hand.

        Args:
            rgb: The frame, (height, width, 3) uint8.
            body_pixels: The body's wrist, pinky and index landmarks on that side, (3, 2) in frame pixels.
            previous: That hand in the previous frame, if it was found.

        Returns:
            The hand, or None if it is not found.
        """
        wrist, pinky, index = body_pixels
        crop = previous.next_crop if previous else None
        if (
            previous
            and crop
            and _is_near(previous.pixels[0], wrist, crop)
            and (tracked := self.estimate_in_crop(rgb, crop))
        ):
            return tracked
        coarse_crop = regions.compute_circle_crop((2 * index + pinky) / 3, wrist, regions.DOWN, 2.7, 0.1)
        centre, rim = self.recrop.to_frame(self.recrop(rgb, coarse_crop)[0].reshape(2, 2), coarse_crop)
        return self.estimate_in_crop(rgb, regions.compute_circle_crop(centre, rim, regions.DOWN, 1, 0.1))

    def estimate_in_crop(self, rgb: Rgb, crop: Crop) -> Hand | None:
        return estimate_hand(self.landmarks, rgb, crop)


class FaceEstimator:
    """Holistic's face detector and landmark network."""

    def __init__(self, loader: NetworkLoader) -> None:
        self.detector = Detector(loader.load_crop_network("face_detection_short_range"))
        self.landmarks = loader.load_crop_network("face_landmark")

    def __call__(self, rgb: Rgb, body_pixels: Array, previous: FaceMesh | None) -> FaceMesh | None:
        """Track or reacquire the face.

        Args:
            rgb: The frame, (height, width, 3) uint8.
            body_pixels: The body's head landmarks, (11, 2) in frame pixels.
            previous: The face in the previous frame, if it was found.

        Returns:
            The face, or None if it is not found.
        """
        crop = previous.next_crop if previous else None
        if (
            previous
            and crop
            and _is_near(previous.pixels[NOSE_TIP], body_pixels[0], crop)
            and (tracked := self.estimate_in_crop(rgb, crop))
        ):
            return tracked
        coarse_crop = regions.compute_points_crop(
            body_pixels, regions.compute_rotation(body_pixels[5], body_pixels[2], regions.RIGHT), 3
        )
        detection = next(self.detector(rgb, coarse_crop), None)
        if detection is None:
            return None
        angle = regions.compute_rotation(detection.keypoints[0], detection.keypoints[1], regions.RIGHT)
        return self.estimate_in_crop(rgb, regions.compute_points_crop(detection.keypoints, angle, 2, 0.1))

    def estimate_in_crop(self, rgb: Rgb, crop: Crop) -> FaceMesh | None:
        return estimate_face(self.landmarks, rgb, crop)


def attach_hands(pose: Pose, hands: Sequence[Hand | None]) -> Pose:
    """Return `pose` with `hands`, given as left, right. The points of a missing hand are NaN."""
    left, right = (hand.crop if hand else None for hand in hands)
    return replace(
        pose,
        hands=np.stack([hand.metres if hand else np.full((21, 3), np.nan) for hand in hands]),
        hands_px=np.stack([hand.pixels if hand else np.full((21, 2), np.nan) for hand in hands]),
        hand_crops=(left, right),
    )


def attach_face(pose: Pose, face: FaceMesh | None) -> Pose:
    """Return `pose` with `face`, or unchanged if `face` is None."""
    return replace(pose, face=face.metres, face_px=face.pixels, face_crop=face.crop) if face else pose


def create_bodiless_pose(pixels: Array, crop: Crop, rgb: Rgb) -> Pose | None:
    """Return a pose without joints whose box bounds `pixels` (N, 2), or None if they lie outside the frame."""
    box = compute_person_box(pixels, (rgb.shape[0], rgb.shape[1]))
    return Pose((), np.zeros((0, 3)), np.zeros(0, bool), box, crop) if box else None
