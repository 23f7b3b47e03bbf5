import time

import numpy as np

from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.following import FollowingEstimator, measure_follower_time
from streamer.estimators.registry import load_estimator

MODEL_DELAY_MS = 50


class SlowEstimator(FollowingEstimator):
    device = "cpu"

    def __init__(self):
        self.checksums = {}

    def locate(self, rgb, box):
        return compute_full_frame_crop(rgb)

    def estimate(self, rgb, crop):
        time.sleep(MODEL_DELAY_MS / 1000)


def test_follower_time_excludes_the_model():
    estimator = SlowEstimator()
    track = estimator.tracker()
    image = np.zeros((240, 320, 3), np.uint8)
    start_s = time.perf_counter()
    with measure_follower_time() as follower_time:
        track(image, 0.0)
        estimator.estimate(image, compute_full_frame_crop(image))
    total_ms = 1000 * (time.perf_counter() - start_s)
    elapsed_ms = follower_time.elapsed_ms
    assert 0 < elapsed_ms <= total_ms - MODEL_DELAY_MS
    track(image, 0.1)
    assert follower_time.elapsed_ms == elapsed_ms


def test_estimator_with_its_own_tracker_reports_no_follower_time():
    track = load_estimator("mediapipe", "cpu").tracker()
    with measure_follower_time() as follower_time:
        track(np.zeros((240, 320, 3), np.uint8), 0.0)
    assert follower_time.elapsed_ms is None
