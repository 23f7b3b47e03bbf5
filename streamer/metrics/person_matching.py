"""Decides, from their person boxes, whether two poses belong to the same person."""

from collections.abc import Sequence
from typing import Literal

from streamer.pose import GroundTruth, Pose

MIN_SAME_PERSON_IOU = 0.25


def classify_pose_pair(
    control: Pose | None, perturbed: Pose | None
) -> Literal["ok", "nobody", "lost_control", "lost_perturbed", "swapped"]:
    """Return the status of a frame with these two poses. None: that stream detected nobody."""
    if control and perturbed:
        return "ok" if control.box.compute_iou(perturbed.box) >= MIN_SAME_PERSON_IOU else "swapped"
    return "lost_perturbed" if control else "lost_control" if perturbed else "nobody"


def match_ground_truth(pose: Pose, people: Sequence[GroundTruth]) -> GroundTruth | None:
    """Return the annotated person whose box overlaps `pose.box` most, or None below `MIN_SAME_PERSON_IOU`."""
    best = max(people, key=lambda person: person.box.compute_iou(pose.box), default=None)
    return best if best and best.box.compute_iou(pose.box) >= MIN_SAME_PERSON_IOU else None
