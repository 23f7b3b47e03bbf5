"""Tiles a pose's crops into one image, so that each can be modified at its network's input scale."""

from dataclasses import replace

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.estimators.base import Estimator
from streamer.estimators.crops import compute_full_frame_crop
from streamer.geometry import Box, Crop
from streamer.pose import Pose, compute_flip_indices

TILE_HEIGHT = 256  # pixels: the input height of every built-in body network


class CropMosaic:
    """The body, hand and face crops of `reference`, cut from `rgb` and tiled horizontally in `image`."""

    def __init__(self, rgb: Rgb, reference: Pose) -> None:
        self._reference = reference
        self._tiles: dict[Crop, Crop] = {}  # maps each crop of the frame to its tile in `image`
        if reference.crop == compute_full_frame_crop(rgb):  # a whole-frame estimator may depend on the frame size
            self.image = rgb
            self._tiled_reference = reference
            return
        tile_images: list[Rgb] = []
        for crop in dict.fromkeys(filter(None, (reference.crop, *reference.hand_crops, reference.face_crop))):
            width = max(round(TILE_HEIGHT * abs(crop.width) / crop.height), 1)
            self._tiles[crop] = Crop(
                sum(tile_image.shape[1] for tile_image in tile_images) + width / 2, TILE_HEIGHT / 2, width, TILE_HEIGHT
            )
            tile_images.append(crop.cut(rgb, (TILE_HEIGHT, width), repeat_edge=True))
        self.image = np.hstack(tile_images)
        left, right, face = (
            self._tiles[crop] if crop else None for crop in (*reference.hand_crops, reference.face_crop)
        )
        box = Box(0, 0, tile_images[0].shape[1], TILE_HEIGHT)
        self._tiled_reference = replace(
            reference, crop=self._tiles[reference.crop], hand_crops=(left, right), face_crop=face, box=box
        )

    def estimate(self, estimator: Estimator, perturbation: Array | None = None) -> Pose | None:
        """Run `estimator` on the tiles, and convert its output to the frame's axes.

        Args:
            estimator: The estimator that produced the reference pose.
            perturbation: Added to `image` first. It has the shape of `image`, in 8-bit levels.

        Returns:
            A pose in which only joints, hands, face and blendshapes are valid, or None if no person is found.
        """
        image = self.image if perturbation is None else cv2.add(self.image, perturbation, dtype=cv2.CV_8U)
        pose = estimator.estimate_like(image, self._tiled_reference)
        reference = self._reference
        if pose is None or not self._tiles:
            return pose

        def convert_to_frame_axes(points: Array, crop: Crop) -> Array:
            tile = self._tiles[crop]
            if estimator.unit == "mm":
                return np.asarray(points * (np.sign(crop.width), 1, 1) @ crop.rotation.T)
            pixels = crop.to_frame(points[:, :2] - (tile.x - tile.width / 2, 0), (TILE_HEIGHT, int(tile.width)))
            return np.column_stack([pixels, points[:, 2]])

        mirrored = reference.crop.width < 0
        joints = convert_to_frame_axes(pose.joints, reference.crop)
        hands = pose.hands
        face = pose.face
        if hands is not None:
            hands = hands[::-1] if mirrored and not any(reference.hand_crops) else hands
            hands = np.stack(
                [
                    convert_to_frame_axes(hand, crop or reference.crop)
                    for hand, crop in zip(hands, reference.hand_crops, strict=True)
                ]
            )
        if mirrored and not reference.face_crop:  # the face landmarks' flip indices are unknown
            pose = replace(pose, blendshapes=None)
            face = None
        face = None if face is None else convert_to_frame_axes(face, reference.face_crop or reference.crop)
        return replace(
            pose, joints=joints[compute_flip_indices(pose.joint_names)] if mirrored else joints, hands=hands, face=face
        )
