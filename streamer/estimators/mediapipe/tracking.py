"""Detects and tracks a body or a face: the first one detected, or the selected person's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol

from streamer.arrays import Rgb
from streamer.estimators.base import Tracker
from streamer.estimators.mediapipe import regions
from streamer.estimators.person import PersonChoice, RecentBoxes
from streamer.geometry import Box, Crop
from streamer.pose import Pose

MIN_MATCH_SCORE = 0.25  # the `Landmarker.score_match` from which two boxes are the same person
# Intervals between full-frame scans, with and without a tracked person.
TRACKING_SCAN_INTERVAL_S = 0.5
LOST_SCAN_INTERVAL_S = 0.2
LOST_PERSON_TIMEOUT_S = 1.0  # a rule waits this long for a lost person before it selects another
MIN_SWITCH_MARGIN = 0.3  # hysteresis: how much lower another person's cost under a rule must be


class Track(Protocol):
    """Tracks one body or face, deriving each frame's crop from the previous frame."""

    @property
    def crop(self) -> Crop:
        """The crop for the next frame."""

    def __call__(self, rgb: Rgb, time_s: float, /) -> Pose | None:
        """Estimate the pose in the next frame. None ends the track."""


class Landmarker(ABC):
    """A detector, and the landmark network that tracks its detections."""

    @abstractmethod
    def detect(self, rgb: Rgb, region: Crop) -> Iterator[Crop]:
        """Yield a crop for each detection in `region` of the frame `rgb`, in order of descending confidence."""

    @abstractmethod
    def create_track(self, crop: Crop) -> Track:
        """Create a track that starts at `crop`."""

    def find_initial_crop(self, rgb: Rgb) -> Crop | None:
        """Return the crop to start tracking from when no person is selected, or None if nothing is detected."""
        return next(self.detect(rgb, regions.compute_frame_square(rgb)), None)

    def score_match(self, box: Box, person_box: Box) -> float:
        """Return how well a pose's `box` matches `person_box`, from 0 to 1."""
        return box.compute_iou(person_box)

    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        """Return the crop for the person who best matches `box`, or None if no person is found near it."""
        region = regions.compute_box_square(box)
        tracks = map(self.create_track, list(self.detect(rgb, region)) or [region])
        scored_crops = [(self.score_match(pose.box, box), track.crop) for track in tracks if (pose := track(rgb, 0.0))]
        return max(scored_crops)[1] if scored_crops else None

    def create_tracker(self, person: PersonChoice, create_track: Callable[[Crop], Track] | None = None) -> Tracker:
        """Create a tracker for one stream.

        Args:
            person: The selection shared by all streams of the video.
            create_track: Replaces `self.create_track`, for a tracker that adds parts to the pose.
        """
        if person.choice is None:
            return _FirstPersonTracker(self, create_track or self.create_track)
        selector = person.selectors.setdefault(type(self), _PersonSelector(self, person))
        return _SelectedPersonTracker(self, create_track or self.create_track, selector)


class _FirstPersonTracker:
    """Tracks the first person detected. As in MediaPipe, the detector runs only while there is no track."""

    def __init__(self, landmarker: Landmarker, create_track: Callable[[Crop], Track]) -> None:
        self.landmarker = landmarker
        self.create_track = create_track
        self.track: Track | None = None

    def __call__(self, rgb: Rgb, time_s: float) -> Pose | None:
        if self.track is None and (crop := self.landmarker.find_initial_crop(rgb)):
            self.track = self.create_track(crop)
        pose = self.track(rgb, time_s) if self.track else None
        if pose is None:
            self.track = None
        return pose


class _SelectedPersonTracker:
    """Tracks the selected person in one stream's own frames.

    It restarts in the selector's box whenever it has no track, or its track is on another person.
    """

    def __init__(
        self, landmarker: Landmarker, create_track: Callable[[Crop], Track], selector: _PersonSelector
    ) -> None:
        self.landmarker = landmarker
        self.create_track = create_track
        self.selector = selector
        self.track: Track | None = None

    def __call__(self, rgb: Rgb, time_s: float) -> Pose | None:
        box = self.selector.select_box(rgb, time_s)

        def is_other_person(pose: Pose | None) -> bool:
            return bool(pose and box and self.landmarker.score_match(pose.box, box) < MIN_MATCH_SCORE)

        pose = self.track(rgb, time_s) if self.track else None
        if box and (self.track is None or is_other_person(pose)):
            crop = self.landmarker.locate(rgb, box)
            self.track = self.create_track(crop) if crop else None
            pose = self.track(rgb, time_s) if self.track else None
        if pose is None or is_other_person(pose):
            self.track = pose = None
        return pose


class _PersonSelector:
    """Locates the selected person once per frame, in the first stream that requests that frame.

    If each stream selected independently, two could briefly differ, and the distance between two people would count
    as drift.
    """

    def __init__(self, landmarker: Landmarker, person: PersonChoice) -> None:
        self.landmarker = landmarker
        self.person = person
        self.boxes = RecentBoxes()
        self.track: Track | None = None
        self.last_box: Box | None = None
        self.last_seen_s = self.last_scan_s = -math.inf

    def select_box(self, rgb: Rgb, time_s: float) -> Box | None:
        """Return the selected person's box in the frame at `time_s`, or None if it is unknown."""
        if self.person.number is not None:
            return self.person.annotations.get(time_s)
        if time_s not in self.boxes:
            self.boxes[time_s] = self._update_selection(rgb, time_s)
        return self.boxes[time_s]

    def _update_selection(self, rgb: Rgb, time_s: float) -> Box | None:
        pose = self.track(rgb, time_s) if self.track else None
        box = pose.box if pose else None
        just_lost = self.track is not None and pose is None
        interval_s = LOST_SCAN_INTERVAL_S if box is None else TRACKING_SCAN_INTERVAL_S if self.person.rule else math.inf
        # Scheduled by video time, so that the selectors of the sender and the receiver scan the same frames.
        if just_lost or time_s // interval_s != self.last_scan_s // interval_s:
            self.last_scan_s = time_s
            people = self._scan_frame(rgb, time_s, box)
            if replacement := self._choose_replacement(list(people), box, (rgb.shape[0], rgb.shape[1]), time_s):
                box = replacement
                self.track = people[replacement]
        if box:
            self.last_box = box
            self.last_seen_s = time_s
        else:
            self.track = None
        return box

    def _scan_frame(self, rgb: Rgb, time_s: float, tracked_box: Box | None) -> dict[Box, Track]:
        """Return a track for each confidently detected person other than the one in `tracked_box`, by box."""
        people: dict[Box, Track] = {}
        crops = [self.landmarker.locate(rgb, self.last_box)] if self.last_box and not tracked_box else []
        crops += [crop for tile in regions.list_search_tiles(rgb) for crop in self.landmarker.detect(rgb, tile)]
        for crop in filter(None, crops):
            known_boxes = [*people, *filter(None, [tracked_box])]
            if any(box.compute_distance(crop.x, crop.y) == 0 for box in known_boxes):
                continue
            # A detection's crop is coarse, so presence is confirmed in the crop that its landmarks give.
            coarse_track = self.landmarker.create_track(crop)
            track = self.landmarker.create_track(coarse_track.crop) if coarse_track(rgb, time_s) else None
            pose = track(rgb, time_s) if track else None
            if track and pose and pose.sure and all(pose.box.compute_iou(box) < MIN_MATCH_SCORE for box in known_boxes):
                people[pose.box] = track
        return people

    def _choose_replacement(
        self, other_boxes: list[Box], tracked_box: Box | None, size: tuple[int, int], time_s: float
    ) -> Box | None:
        """Return the box in `other_boxes` to track from now on, or None to keep the selection."""
        rule = self.person.rule
        point = self.person.point
        if rule and (tracked_box or time_s - self.last_seen_s > LOST_PERSON_TIMEOUT_S):
            max_cost = rule(tracked_box, size) - MIN_SWITCH_MARGIN if tracked_box else math.inf
            candidates = [box for box in other_boxes if rule(box, size) < max_cost]
            return min(candidates, key=lambda box: rule(box, size), default=None)
        reacquired = _find_nearest_box(other_boxes, *self.last_box.centre) if self.last_box else None
        return reacquired or (_find_nearest_box(other_boxes, point[0] * size[1], point[1] * size[0]) if point else None)


def _find_nearest_box(boxes: list[Box], x: float, y: float) -> Box | None:
    """Return the box nearest to (x, y) within a quarter of its size, since people move while a click is sent."""
    nearby_boxes = [box for box in boxes if box.compute_distance(x, y) <= max(box.width, box.height) / 4]
    return min(nearby_boxes, key=lambda box: (box.compute_distance(x, y), math.dist(box.centre, (x, y))), default=None)
