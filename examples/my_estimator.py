"""A factory: posedrift run --estimator examples/my_estimator.py:MyEstimator

MediaPipe's lite network stands in for your model.
"""

import posedrift


class MyEstimator:
    def __init__(self, device):
        model = posedrift.load_estimator("mediapipe-lite", device)
        self.joint_names = model.joint_names
        self.track = model.tracker(body_only=True)  # state is fine: each stream gets its own object
        self.frame_count = 0

    def __call__(self, rgb):
        """Map a (height, width, 3) uint8 frame to (joints, 3) in metres, or to None if no person is visible."""
        self.frame_count += 1
        pose = self.track(rgb, self.frame_count / 30)
        return None if pose is None else pose.joints
