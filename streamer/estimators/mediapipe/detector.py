"""MediaPipe's single-shot detectors, for people, faces and palms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.estimators.mediapipe.networks import CropNetwork
from streamer.geometry import Box, Crop

ANCHORS_BY_STRIDE = {224: {8: 2, 16: 2, 32: 6}, 192: {8: 2, 16: 6}, 128: {8: 2, 16: 6}}  # by input side
HOLISTIC_MERGE_IOU = 0.3
TASKS_MERGE_IOU = 0.5


class Detection(NamedTuple):
    """A detected box with its keypoints, in frame pixels."""

    centre: Array  # (2,)
    extent: Array  # (2,): the box's width and height
    keypoints: Array  # (K, 2)


class Detector:
    """A detector with weighted non-maximum suppression: boxes with an IoU above `merge_iou` are averaged."""

    def __init__(self, network: CropNetwork, merge_iou: float = HOLISTIC_MERGE_IOU) -> None:
        self.network = network
        self.merge_iou = merge_iou
        anchors = []
        for stride, count in ANCHORS_BY_STRIDE[network.side].items():
            cells = np.arange(stride / 2, network.side, stride)
            anchors.append(np.dstack(np.meshgrid(cells, cells)).reshape(-1, 2).repeat(count, 0))
        self.anchors = np.concatenate(anchors)

    def __call__(self, rgb: Rgb, crop: Crop) -> Iterator[Detection]:
        """Yield the detections in the square `crop` of `rgb`, in order of descending confidence."""
        values, logits = self.network(rgb, crop)
        remaining = list(np.argsort(-logits[:, 0])[: np.count_nonzero(logits >= 0)])
        centres = values[:, :2] + self.anchors
        half_extents = values[:, 2:4] / 2
        boxes = {
            index: Box(*(centres[index] - half_extents[index]), *(centres[index] + half_extents[index]))
            for index in remaining
        }
        while remaining:
            best_box = boxes[remaining[0]]
            cluster = [
                remaining[0],
                *(index for index in remaining[1:] if boxes[index].compute_iou(best_box) > self.merge_iou),
            ]
            remaining = [index for index in remaining if index not in cluster]
            scores = 1 / (1 + np.exp(-logits[cluster, 0]))
            pairs = np.average(values[cluster].reshape(len(cluster), -1, 2), 0, scores)  # centre, extent, keypoints
            points = self.network.to_frame(pairs + np.average(self.anchors[cluster], 0, scores), crop)
            yield Detection(points[0], pairs[1] * crop.width / self.network.side, points[2:])
