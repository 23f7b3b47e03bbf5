"""Detects and tracks one body."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.estimators.mediapipe import regions
from streamer.estimators.mediapipe.detector import HOLISTIC_MERGE_IOU, TASKS_MERGE_IOU, Detector
from streamer.estimators.mediapipe.networks import NetworkLoader
from streamer.estimators.mediapipe.smoothing import OneEuroFilter, Smoothing, create_pixel_filter
from streamer.estimators.mediapipe.tracking import Landmarker
from streamer.geometry import Crop, compute_person_box
from streamer.pose import LIMBS, Pose

JOINT_NAMES = (
    "nose",
    *(f"{side}_eye{part}" for side in ("left", "right") for part in ("_inner", "", "_outer")),
    *("left_ear", "right_ear", "mouth_left", "mouth_right"),
    *LIMBS[:6],
    *(f"{side}_{joint}" for joint in ("pinky", "index", "thumb") for side in ("left", "right")),
    *LIMBS[6:],
    *(f"{side}_{joint}" for joint in ("heel", "foot_index") for side in ("left", "right")),
)
JOINT_COUNT = len(JOINT_NAMES)  # two more landmarks follow them: the alignment points of the next crop
# Indices of the network's outputs.
LANDMARKS = 0
PRESENCE = 1
HEATMAP = 3
WORLD = 4
MIN_CONFIDENT_PEAK_LOGIT = 0.5  # mean heatmap peak of the visible joints; well-tracked video stays above 1
STOCK_FRAME_INTERVAL_S = 1 / 30  # assumed by MediaPipe's Python API


def compute_alignment_crop(points: Array) -> Crop:
    """Return the body crop for the alignment `points`, (2, 2) in frame pixels: its centre and a point on its rim."""
    return regions.compute_circle_crop(points[0], points[1], regions.UP, 1.25)


def create_crop_filter() -> OneEuroFilter:
    """Create Holistic's filter for the alignment points."""
    return OneEuroFilter(0.01, 10.0, STOCK_FRAME_INTERVAL_S)


class BodyLandmarker(Landmarker):
    """The pose detector and landmark network. With `tasks`, it uses the constants of Tasks instead of Holistic."""

    def __init__(self, variant: str, loader: NetworkLoader, smoothing: Smoothing, *, tasks: bool = False) -> None:
        self.detector = Detector(
            loader.load_crop_network("pose_detection"), TASKS_MERGE_IOU if tasks else HOLISTIC_MERGE_IOU
        )
        self.landmarks = loader.load_crop_network(f"pose_landmark_{variant}")
        self.smoothing = smoothing
        self.heatmap_radius = 3 if tasks else 4

    def detect(self, rgb: Rgb, region: Crop) -> Iterator[Crop]:
        return (compute_alignment_crop(detection.keypoints) for detection in self.detector(rgb, region))

    def create_track(self, crop: Crop) -> BodyTrack:
        return BodyTrack(self, crop)

    def estimate(self, rgb: Rgb, crop: Crop) -> tuple[Pose, Array, Array] | None:
        """Run the landmark network on one crop.

        Args:
            rgb: The frame, (height, width, 3) uint8.
            crop: The body crop, in frame pixels.

        Returns:
            The pose, the visibility logits (33,), and the alignment points (2, 2) in frame pixels. None if no body is
            present.
        """
        landmarks, presence, heatmap, world = self.landmarks(rgb, crop)
        if presence[0] <= 0.5:
            return None
        landmarks = landmarks.reshape(-1, 5)[: JOINT_COUNT + 2]  # x, y, z, visibility, presence
        points = refine_with_heatmaps(landmarks[:, :2], heatmap, self.landmarks.side, self.heatmap_radius)
        pixels = self.landmarks.to_frame(points, crop)
        visibility = landmarks[:JOINT_COUNT, 3]
        box = compute_person_box(pixels[:JOINT_COUNT][visibility > 0], (rgb.shape[0], rgb.shape[1]))
        if box is None:
            return None
        joints = world.reshape(-1, 3)[:JOINT_COUNT] @ crop.rotation.T
        sure = bool(heatmap.max((1, 2))[:JOINT_COUNT][visibility > 0].mean() > MIN_CONFIDENT_PEAK_LOGIT)
        pose = Pose(JOINT_NAMES, joints, visibility > 0, box, crop, pixels[:JOINT_COUNT], sure=sure)
        return pose, visibility, pixels[JOINT_COUNT:]


def refine_with_heatmaps(points: Array, heatmap: Array, side: int, radius: int) -> Array:
    """Move each point to the centre of mass of the nearby heatmap cells, if at least one of them is confident.

    Args:
        points: (N, 2), in input pixels.
        heatmap: Logits, (N or more, rows, columns).
        side: The side of the network's input, in pixels.
        radius: The window's radius, in cells.

    Returns:
        The refined points, (N, 2) in input pixels.
    """
    cell_size = side / heatmap.shape[-1]
    window = (points / cell_size).astype(int)[:, :, None] + np.arange(-radius, radius + 1)  # (points, xy, cells)
    inside = (window >= 0) & (window < heatmap.shape[-1])
    columns, rows = np.where(inside, window, 0).transpose(1, 0, 2)
    logits = heatmap[np.arange(len(points))[:, None, None], rows[:, :, None], columns[:, None]]
    mass = (1 + np.tanh(logits / 2)) / 2 * inside[:, 1, :, None] * inside[:, 0, None]
    confident = (mass.max((1, 2)) >= 0.5) & inside[:, :, radius].all(1)
    moments = np.column_stack([(mass.sum(1) * columns).sum(1), (mass.sum(2) * rows).sum(1)])
    return np.where(confident[:, None], cell_size * moments / np.maximum(mass.sum((1, 2)), 1e-9)[:, None], points)


class BodyTrack:
    """The `Track` of one body."""

    def __init__(self, landmarker: BodyLandmarker, crop: Crop) -> None:
        self.landmarker = landmarker
        self.crop = crop
        self.visibility = np.zeros(JOINT_COUNT)  # logits, of the latest pose
        self._alignment_filter = create_crop_filter()
        self._pixel_filter = create_pixel_filter()
        self._joint_filter = OneEuroFilter(0.1, 40.0)
        self._visibility_probability: Array | None = None  # per joint, low-pass filtered

    def __call__(self, rgb: Rgb, time_s: float) -> Pose | None:
        result = self.landmarker.estimate(rgb, self.crop)
        if result is None:
            return None
        pose, self.visibility, alignment = result
        if self.landmarker.smoothing == "crop":
            alignment = self._alignment_filter(alignment, time_s, 2 * math.dist(*alignment))
        self.crop = compute_alignment_crop(alignment)
        return self._smooth_pose(pose, time_s) if self.landmarker.smoothing == "outputs" else pose

    def _smooth_pose(self, pose: Pose, time_s: float) -> Pose:
        assert pose.pixels is not None
        probability = (1 + np.tanh(self.visibility / 2)) / 2
        self._visibility_probability = (
            probability
            if self._visibility_probability is None
            else 0.9 * self._visibility_probability + 0.1 * probability
        )
        pixels = self._pixel_filter(pose.pixels, time_s, self.crop.width)
        return replace(
            pose,
            joints=self._joint_filter(pose.joints, time_s),
            visible=self._visibility_probability > 0.5,
            pixels=pixels,
        )
