"""Selects the person to track when several are in view."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.geometry import Box, Size
from streamer.pose import GroundTruth, Pose

MAX_RECENT_FRAME_COUNT = 256  # the maximum lag between the trackers of two streams
# Each rule is a cost; the lowest wins. A difference of 1 is about half a person's height, or a third of their size.
SELECTION_RULES: dict[str, Callable[[Box, Size], float]] = {
    "largest": lambda box, size: -3 * math.log(max(box.width, box.height)),
    "centre": lambda box, size: 5 * abs(box.centre[0] - size[1] / 2) / size[0],
    "left": lambda box, size: 5 * box.centre[0] / size[0],
    "right": lambda box, size: -5 * box.centre[0] / size[0],
}


class RecentBoxes(dict[float, Box | None]):
    """The selected person's box in the latest frames, by frame time in seconds. None if no box is known."""

    def __setitem__(self, time_s: float, box: Box | None) -> None:
        super().__setitem__(time_s, box)
        if len(self) > MAX_RECENT_FRAME_COUNT:
            del self[next(iter(self))]


class PersonChoice:
    """The person selected in one video. The trackers of all streams share it, so they follow the same person.

    Args:
        choice: A key of `SELECTION_RULES`, a point `X,Y` in fractions of the frame's width and height, an annotated
            person's number, or None for the first person detected.
    """

    def __init__(self, choice: str | None = None) -> None:
        self.choice = choice
        self.rule = SELECTION_RULES.get(choice or "")
        self.number = int(choice) if choice and choice.isdecimal() else None
        self.point = _parse_point(choice) if choice is not None and not self.rule and self.number is None else None
        self.annotations = RecentBoxes()
        self.selectors: dict[type, Any] = {}  # state shared by all streams, by landmarker type

    def filter_ground_truth(self, truth: Sequence[GroundTruth]) -> tuple[GroundTruth, ...]:
        """Return the annotations in `truth` that a pose may be scored against."""
        return tuple(annotation for annotation in truth if self.number in (None, annotation.person))

    def annotate(self, time_s: float, truth: Sequence[GroundTruth]) -> None:
        """Store the annotated box for the frame at `time_s`. Call it before any tracker processes that frame."""
        if self.number is not None:
            self.annotations[time_s] = next((annotation.box for annotation in self.filter_ground_truth(truth)), None)


class ClickedPerson:
    """Tracks a clicked person from the frame of the click until the stretch that selects them starts.

    Args:
        choice: The clicked point. Its `point` then moves with the person.
        tracker: A tracker that follows `choice`.
        rgb: The newest control frame, (height, width, 3) uint8.
        time_s: Its source time.

    Raises:
        UserError: If nobody is at the point.
    """

    def __init__(
        self, choice: PersonChoice, tracker: Callable[[Rgb, float], Pose | None], rgb: Rgb, time_s: float
    ) -> None:
        self.choice = choice
        self._tracker = tracker
        if not self.track_frame(rgb, time_s):
            raise UserError("Nobody was detected where you clicked. Click on a person who is clearly in view.")

    def track_frame(self, rgb: Rgb, time_s: float) -> bool:
        """Move the point to the person's centre in the next control frame, and return whether they were found."""
        if pose := self._tracker(rgb, time_s):
            x, y = pose.box.centre
            self.choice.point = (x / rgb.shape[1], y / rgb.shape[0])
        return pose is not None


def _parse_point(choice: str) -> tuple[float, float]:
    try:
        x, y = map(float, choice.split(","))
    except ValueError:
        x = y = math.nan
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise UserError(
            f"The value {choice!r} names no person. Give {', '.join(SELECTION_RULES)}, X,Y from 0 to 1, or a number."
        )
    return x, y
