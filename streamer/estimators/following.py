"""Tracks the person with MediaPipe's body network, for estimators that have no tracker."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamer.arrays import Rgb
from streamer.estimators.base import Estimator, Tracker
from streamer.estimators.mediapipe.estimator import MediaPipe
from streamer.geometry import Crop
from streamer.pose import Pose


@dataclass
class FollowerTime:
    """Wall time spent in the MediaPipe tracker that follows the person for another estimator."""

    elapsed_ms: float | None = None  # None if no such tracker ran


_active_measurement: ContextVar[FollowerTime | None] = ContextVar("follower_time", default=None)


@contextmanager
def measure_follower_time() -> Iterator[FollowerTime]:
    """Sum the time of all follower calls that this thread makes in the block, also inside a defense's tracker.

    The duration of the block minus `elapsed_ms` is the time of the estimator's own model.
    """
    measurement = FollowerTime()
    token = _active_measurement.set(measurement)
    try:
        yield measurement
    finally:
        _active_measurement.reset(token)


class FollowingEstimator(Estimator):
    """An estimator whose crops come from a MediaPipe tracker, the follower.

    If the follower finds no person, the pose is None and the model is not run.
    """

    chooses_person = True
    borrows_tracker = True  # False if the model detects people itself

    def create_follower(self) -> Tracker:
        """Create the MediaPipe body tracker. Its time is reported to `measure_follower_time`."""
        track = self.create_person_tracker()

        def track_with_timing(rgb: Rgb, time_s: float) -> Pose | None:
            start_s = time.perf_counter()
            pose = track(rgb, time_s)
            if measurement := _active_measurement.get():
                measurement.elapsed_ms = (measurement.elapsed_ms or 0.0) + 1000 * (time.perf_counter() - start_s)
            return pose

        return track_with_timing

    def create_person_tracker(self) -> Tracker:
        """Create the follower without timing. The box of its poses is the estimator's person box."""
        return self._mediapipe.following(self.person).tracker(body_only=True)

    def estimate_followed(self, rgb: Rgb, person: Pose) -> Pose | None:
        """Run the model on `rgb` in the crops of `person`, the follower's pose."""
        crop = self.compute_model_crop(rgb, person)
        return self.estimate(rgb, crop) if crop else None

    def compute_model_crop(self, rgb: Rgb, person: Pose) -> Crop | None:
        """Return the model's crop in `rgb` for `person`, the follower's pose."""
        return self.locate(rgb, person.box)

    def tracker(self, *, body_only: bool = False) -> Tracker:
        follower = self.create_follower()

        def track(rgb: Rgb, time_s: float) -> Pose | None:
            person = follower(rgb, time_s)
            return merge_follower_pose(self.estimate_followed(rgb, person), person) if person else None

        return track

    @cached_property
    def _mediapipe(self) -> MediaPipe:
        finder = MediaPipe("mediapipe", self.device)
        self.checksums = self.checksums | finder.checksums
        return finder


def merge_follower_pose(pose: Pose | None, person: Pose | None) -> Pose | None:
    """Return `pose` with the box and confidence flag of `person`, or None if either is None.

    A pose without pixel coordinates also takes the visibility of the joints that `person` has under the same name.
    If it has SMPL-X parameters, which always pose both hands, a hand whose wrist is not visible becomes NaN.
    """
    if pose is None or person is None:
        return None
    pose = replace(pose, box=person.box, sure=person.sure, follower=person)
    if pose.pixels is not None:
        return pose
    visible_by_joint = dict(zip(person.joint_names, person.visible, strict=True))
    if pose.smplx and pose.hands is not None:
        is_wrist_visible = np.array([visible_by_joint.get(name, True) for name in ("left_wrist", "right_wrist")])
        pose = replace(pose, hands=np.where(is_wrist_visible[:, None, None], pose.hands, np.nan))
    is_visible = np.array([visible_by_joint.get(name, True) for name in pose.joint_names], bool)
    return replace(pose, visible=pose.visible & is_visible)
