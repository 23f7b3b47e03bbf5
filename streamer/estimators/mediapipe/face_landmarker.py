"""Tasks' Face Landmarker as an estimator: 478 points and 52 blendshapes, with no need of a body."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from streamer.arrays import Rgb
from streamer.estimators.base import Estimator, Network, Tracker
from streamer.estimators.mediapipe import blendshapes, regions
from streamer.estimators.mediapipe.detector import TASKS_MERGE_IOU, Detector
from streamer.estimators.mediapipe.networks import NetworkLoader, TfliteNetwork
from streamer.estimators.mediapipe.parts import (
    FaceMesh,
    attach_face,
    create_bodiless_pose,
    estimate_face,
    predict_part_crops,
)
from streamer.estimators.mediapipe.smoothing import Smoothing, create_pixel_filter
from streamer.estimators.mediapipe.tracking import Landmarker
from streamer.geometry import Box, Crop
from streamer.pose import Pose


class FaceMeshLandmarker(Landmarker):
    """Face Landmarker's detector, mesh network and optional blendshape network."""

    def __init__(self, loader: NetworkLoader, smoothing: Smoothing) -> None:
        self.detector = Detector(loader.load_crop_network("face_detection"), TASKS_MERGE_IOU)
        self.landmarks = loader.load_crop_network("face_mesh_with_irises")
        self.smoothing = smoothing
        has_blendshapes = "face_blendshapes" in loader.overrides
        self.blendshapes = loader.load_network("face_blendshapes", TfliteNetwork) if has_blendshapes else None

    def detect(self, rgb: Rgb, region: Crop) -> Iterator[Crop]:
        for centre, extent, keypoints in self.detector(rgb, region):
            yield regions.compute_square_crop(
                centre, extent, regions.compute_rotation(keypoints[0], keypoints[1], regions.RIGHT), 1.5
            )

    def find_initial_crop(self, rgb: Rgb) -> Crop | None:
        """Search all tiles for a face. MediaPipe searches only the full frame, and misses small faces there."""
        crops = (crop for tile in regions.list_search_tiles(rgb) for crop in self.detect(rgb, tile))
        return next((crop for crop in crops if estimate_face(self.landmarks, rgb, crop)), None)

    def create_track(self, crop: Crop) -> _FaceTrack:
        return _FaceTrack(self, crop)

    def score_match(self, box: Box, person_box: Box) -> float:
        """Return the fraction of the face's `box` inside `person_box`, which may cover a whole body."""
        return box.intersect(person_box).area / box.area

    def build_pose(self, face: FaceMesh, rgb: Rgb) -> Pose | None:
        """Return a pose with `face` and its blendshapes, or None if the face lies outside the frame `rgb`."""
        pose = create_bodiless_pose(face.pixels, face.crop, rgb)
        if pose and self.blendshapes:
            values = self.blendshapes.run(face.pixels[None, blendshapes.LANDMARKS].astype(np.float32))[0]
            pose = replace(pose, blendshapes=dict(zip(blendshapes.NAMES, values.ravel().tolist(), strict=True)))
        return attach_face(pose, face) if pose else None


class _FaceTrack:
    """The `Track` of one face."""

    def __init__(self, landmarker: FaceMeshLandmarker, crop: Crop) -> None:
        self.landmarker = landmarker
        self.crop = crop
        self._filter = create_pixel_filter()

    def __call__(self, rgb: Rgb, time_s: float) -> Pose | None:
        face = estimate_face(self.landmarker.landmarks, rgb, self.crop)
        if face is None:
            return None
        self.crop = face.next_crop
        return self.landmarker.build_pose(
            face.apply_filter(self._filter, time_s) if self.landmarker.smoothing == "outputs" else face, rgb
        )


class FaceLandmarker(Estimator):
    """Estimates the face alone."""

    family = "mediapipe"
    joint_names = ()
    parts = ("face",)
    chooses_person = True

    def __init__(self, name: str, loader: NetworkLoader, smoothing: Smoothing) -> None:
        self.name = name
        self.face = FaceMeshLandmarker(loader, smoothing)
        self.checksums = loader.checksums
        self.device = self.face.landmarks.device
        self._requested_device = loader.device

    def tracker(self, *, body_only: bool = False) -> Tracker:
        return self.face.create_tracker(self.person)

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        return self.face.locate(rgb, box)

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        face = estimate_face(self.face.landmarks, rgb, crop)
        return self.face.build_pose(face, rgb) if face else None

    def predict_crops(self, pose: Pose) -> Pose:
        return predict_part_crops(pose)

    def network(self) -> Network:
        return self._network

    @cached_property
    def _network(self) -> Network:
        from streamer.estimators.mediapipe.face_gradients import BlendshapeFaceNetwork, IrisFaceNetwork

        mesh = self.face.landmarks
        blendshapes = self.face.blendshapes
        if blendshapes is None:
            return IrisFaceNetwork(mesh.path, mesh.checksum, self._requested_device)
        return BlendshapeFaceNetwork(mesh, blendshapes, self._requested_device)
