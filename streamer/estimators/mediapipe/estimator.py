"""MediaPipe's body network as an estimator: alone, as in Tasks, or with hands and face, as in Holistic."""

import math
from functools import cached_property

from streamer.arrays import Rgb
from streamer.estimators.base import Estimator, Network, Tracker
from streamer.estimators.mediapipe.body import JOINT_NAMES, BodyLandmarker
from streamer.estimators.mediapipe.networks import NetworkLoader
from streamer.estimators.mediapipe.parts import (
    FaceEstimator,
    FaceMesh,
    Hand,
    HandEstimator,
    attach_face,
    attach_hands,
    predict_part_crops,
)
from streamer.estimators.mediapipe.smoothing import Smoothing, create_pixel_filter
from streamer.geometry import Box, Crop
from streamer.pose import PARTS, Part, Pose

VARIANTS = {"mediapipe": "full", "mediapipe-lite": "lite", "mediapipe-heavy": "heavy"}
HAND_LANDMARKS = [15, 17, 19], [16, 18, 20]  # the body's wrist, pinky and index, left then right
HEAD_LANDMARKS = slice(11)
MIN_WRIST_VISIBILITY_LOGIT = math.log(0.1 / 0.9)


class PoseLandmarker(Estimator):
    """Estimates the body alone."""

    family = "mediapipe"
    joint_names = JOINT_NAMES
    chooses_person = True

    def __init__(self, name: str, loader: NetworkLoader, body: BodyLandmarker) -> None:
        self.name = name
        self.body = body
        self.checksums = loader.checksums
        self.device = body.landmarks.device
        self._requested_device = loader.device

    def tracker(self, *, body_only: bool = False) -> Tracker:
        return self.body.create_tracker(self.person)

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        return self.body.locate(rgb, box)

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        result = self.body.estimate(rgb, crop)
        return result[0] if result else None

    def network(self) -> Network:
        return self._body_network

    @cached_property
    def _body_network(self) -> Network:
        from streamer.estimators.mediapipe.gradients import BodyNetwork

        landmarks = self.body.landmarks
        return BodyNetwork(
            landmarks.path,
            landmarks.checksum,
            self._requested_device,
            smooths_crop=self.body.smoothing == "crop",
            heatmap_radius=self.body.heatmap_radius,
        )


class MediaPipe(PoseLandmarker):
    """Estimates body, hands and face, as Holistic does.

    `name` is a key of `VARIANTS`. If `loader` overrides a landmark network, its file name selects the variant
    instead.
    """

    parts = PARTS

    def __init__(
        self, name: str, device: str, smoothing: Smoothing = "crop", loader: NetworkLoader | None = None
    ) -> None:
        loader = loader or NetworkLoader(device)

        def select_variant(network: str, default: str) -> str:
            return next(
                (candidate for candidate in VARIANTS.values() if f"{network}_{candidate}" in loader.overrides), default
            )

        self.variant = select_variant("pose_landmark", VARIANTS.get(name, "full"))
        super().__init__(name, loader, BodyLandmarker(self.variant, loader, smoothing))
        self.hands = HandEstimator(
            select_variant("hand_landmark", "lite" if self.variant == "lite" else "full"), loader
        )
        self.face = FaceEstimator(loader)

    def tracker(self, *, body_only: bool = False) -> Tracker:
        return self.body.create_tracker(self.person, None if body_only else lambda crop: _WholeBodyTrack(self, crop))

    def estimate_like(self, rgb: Rgb, pose: Pose) -> Pose | None:
        body = self.estimate(rgb, pose.crop)
        hands = [self.hands.estimate_in_crop(rgb, crop) if crop else None for crop in pose.hand_crops]
        face = self.face.estimate_in_crop(rgb, pose.face_crop) if pose.face_crop else None
        return attach_face(attach_hands(body, hands), face) if body else None

    def predict_crops(self, pose: Pose) -> Pose:
        return predict_part_crops(pose)

    def networks(self) -> dict[Part, Network]:
        return self._networks

    @cached_property
    def _networks(self) -> dict[Part, Network]:
        from streamer.estimators.mediapipe.gradients import FaceNetwork, HandNetwork

        hand = self.hands.landmarks
        face = self.face.landmarks
        return {
            "body": self.network(),
            "hands": HandNetwork(hand.path, hand.checksum, self._requested_device),
            "face": FaceNetwork(face.path, face.checksum, self._requested_device),
        }


class _WholeBodyTrack:
    """The `Track` of one body with its hands and face."""

    def __init__(self, estimator: MediaPipe, crop: Crop) -> None:
        self.estimator = estimator
        self.body = estimator.body.create_track(crop)
        self.hands: list[Hand | None] = [None, None]
        self.face: FaceMesh | None = None
        self._face_filter = create_pixel_filter()

    @property
    def crop(self) -> Crop:
        return self.body.crop

    def __call__(self, rgb: Rgb, time_s: float) -> Pose | None:
        pose = self.body(rgb, time_s)
        if pose is None or pose.pixels is None:
            return None
        self.hands = [
            self.estimator.hands(rgb, pose.pixels[indices], previous_hand)
            if self.body.visibility[indices[0]] > MIN_WRIST_VISIBILITY_LOGIT
            else None
            for indices, previous_hand in zip(HAND_LANDMARKS, self.hands, strict=True)
        ]
        face = self.face = self.estimator.face(rgb, pose.pixels[HEAD_LANDMARKS], self.face)
        if face is None:
            self._face_filter = create_pixel_filter()
        elif self.estimator.body.smoothing == "outputs":
            face = face.apply_filter(self._face_filter, time_s)
        return attach_face(attach_hands(pose, self.hands), face)
