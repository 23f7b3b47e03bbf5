"""Tasks' Hand Landmarker as an estimator: up to two hands, with no need of a body."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from streamer.arrays import Rgb
from streamer.estimators.base import Estimator, Network, Tracker
from streamer.estimators.mediapipe import regions
from streamer.estimators.mediapipe.detector import Detector
from streamer.estimators.mediapipe.networks import NetworkLoader
from streamer.estimators.mediapipe.parts import (
    Hand,
    attach_hands,
    create_bodiless_pose,
    estimate_hand,
    predict_part_crops,
)
from streamer.geometry import Box, Crop
from streamer.pose import Pose

PALM_DIRECTION = 90.0  # Tasks passes 90 degrees as radians, so its first crop is rotated by 27 degrees
PALM_CORNERS = [0, 5, 17]
MAX_DISTINCT_CROP_IOU = 0.5  # a detection with a higher IoU belongs to a hand that is already tracked


class HandLandmarker(Estimator):
    """Estimates hands alone. Like Tasks, it does not smooth them."""

    family = "mediapipe"
    joint_names = ()
    parts = ("hands",)

    def __init__(self, name: str, loader: NetworkLoader) -> None:
        self.detector = Detector(loader.load_crop_network("palm_detection"))
        self.landmarks = loader.load_crop_network("hand_landmark")
        self.name = name
        self.checksums = loader.checksums
        self.device = self.landmarks.device
        self._requested_device = loader.device

    def tracker(self, *, body_only: bool = False) -> Tracker:
        crops: list[Crop] = []

        def track(rgb: Rgb, time_s: float) -> Pose | None:
            for crop in self._detect_crops(rgb, regions.compute_frame_square(rgb)) if len(crops) < 2 else ():
                if len(crops) < 2 and all(
                    _get_unrotated_box(crop).compute_iou(_get_unrotated_box(other)) <= MAX_DISTINCT_CROP_IOU
                    for other in crops
                ):
                    crops.append(crop)
            hands = self._estimate_hands(rgb, crops)
            crops[:] = [hand.next_crop for hand in hands]
            return _build_pose(_assign_sides(hands), rgb)

        return track

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        hands = self._estimate_hands(rgb, self._detect_crops(rgb, regions.compute_box_square(box)))
        return hands[0].next_crop if hands else None

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        return _build_pose(_assign_sides(self._estimate_hands(rgb, [crop])), rgb)

    def estimate_like(self, rgb: Rgb, pose: Pose) -> Pose | None:
        return _build_pose(
            [estimate_hand(self.landmarks, rgb, crop) if crop else None for crop in pose.hand_crops], rgb
        )

    def predict_crops(self, pose: Pose) -> Pose:
        return predict_part_crops(pose)

    def network(self) -> Network:
        return self._network

    @cached_property
    def _network(self) -> Network:
        from streamer.estimators.mediapipe.gradients import HandNetwork

        return HandNetwork(self.landmarks.path, self.landmarks.checksum, self._requested_device)

    def _detect_crops(self, rgb: Rgb, region: Crop) -> Iterator[Crop]:
        for centre, extent, keypoints in self.detector(rgb, region):
            yield regions.compute_square_crop(
                centre, extent, regions.compute_rotation(keypoints[0], keypoints[2], PALM_DIRECTION), 2.6, 0.5
            )

    def _estimate_hands(self, rgb: Rgb, crops: Iterable[Crop]) -> list[Hand]:
        hands: list[Hand] = []
        for crop in crops:
            hand = estimate_hand(self.landmarks, rgb, crop)
            if hand and not any(_is_same_hand(hand, other) for other in hands):
                hands.append(hand)
        return hands


def _get_unrotated_box(crop: Crop) -> Box:
    return Box(crop.x - crop.width / 2, crop.y - crop.height / 2, crop.x + crop.width / 2, crop.y + crop.height / 2)


def _is_same_hand(*pair: Hand) -> bool:
    """Return whether at least 10 of the 21 landmark pairs are within a fifth of the palm size of each other."""
    palm_size = max(math.dist(*corners) for hand in pair for corners in combinations(hand.pixels[PALM_CORNERS], 2))
    return bool(np.count_nonzero(np.linalg.norm(pair[0].pixels - pair[1].pixels, axis=1) < 0.2 * palm_size) >= 10)


def _assign_sides(hands: list[Hand]) -> Sequence[Hand | None]:
    """Order `hands` as left, right. If both are classified as one side, the less confident gets the other."""
    if len(hands) == 1:
        return [None, hands[0]] if hands[0].handedness >= 0.5 else [hands[0], None]
    return sorted(hands, key=lambda hand: hand.handedness)


def _build_pose(hands: Sequence[Hand | None], rgb: Rgb) -> Pose | None:
    present_hands = [hand for hand in hands if hand]
    pose = (
        create_bodiless_pose(np.concatenate([hand.pixels for hand in present_hands]), present_hands[0].crop, rgb)
        if present_hands
        else None
    )
    return attach_hands(pose, hands) if pose else None
