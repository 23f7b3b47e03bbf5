from types import SimpleNamespace

import numpy as np

from streamer.estimators.mediapipe.detector import Detector
from streamer.geometry import Crop


def test_detections_are_ordered_by_confidence_not_size():
    class Network:
        side = 224
        to_frame = staticmethod(lambda points, crop: points)

        def __call__(self, rgb, crop):
            return np.float32([[0, 0, 200, 200, 0, 0], [0, 0, 20, 20, 0, 0]]), np.float32([[0.1], [4]])

    detector = SimpleNamespace(network=Network(), anchors=np.float32([[100, 100], [30, 40]]), merge_iou=0.3)
    detections = Detector.__call__(detector, None, Crop(0, 0, 224, 224))
    assert np.allclose([detection.keypoints for detection in detections], [[[30, 40]], [[100, 100]]])
