"""Goals that force a chosen pose. Each raises the measure that a run reports for it."""

from typing import TYPE_CHECKING

from streamer.errors import UserError
from streamer.goals.base import Goal, Keypoints
from streamer.metrics.measures import (
    FACE_LAYOUTS,
    FaceLayout,
    compute_lid_gap,
    compute_norm,
    compute_reach,
    compute_wrist_height,
)

if TYPE_CHECKING:
    from torch import Tensor

JAW_LOGIT_M = 0.0033  # lip gap per logit of jawOpen; jawOpen itself has no gradient when the jaw is closed


def _get_face_layout(face: Keypoints) -> FaceLayout:
    if len(face.points) not in FACE_LAYOUTS:
        raise UserError(f"The lips and lids of a face with {len(face.points)} points are unknown. Use --goal face.")
    return FACE_LAYOUTS[len(face.points)]


class OpenMouth(Goal):
    """Opens the lips."""

    parts = ("face",)
    measure = "mouth"

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        """The gap is signed here, because closed lips would otherwise be pushed through each other."""
        ((upper, lower),), lids = _get_face_layout(seen)
        down_axis = clean.points[upper] - sum(clean.points[lid] for lid, _ in lids) / len(lids)
        gap: Tensor = (seen.points[lower] - seen.points[upper]) @ down_axis / compute_norm(down_axis)
        jaw = (seen.blendshapes or {}).get("jawOpen")
        return gap if jaw is None else gap + JAW_LOGIT_M * jaw.logit(1e-4)


class ShutEyes(Goal):
    """Closes the eyelids."""

    parts = ("face",)
    measure = "eyes"

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        _get_face_layout(seen)
        gap: Tensor = compute_lid_gap(seen.points)
        return -gap


class OpenHand(Goal):
    """Moves the fingertips away from the wrist."""

    parts = ("hands",)
    measure = "reach"

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        total: Tensor = (compute_reach(seen.points) * seen.visible[:, 0]).sum()
        return total


class Fist(OpenHand):
    """Moves the fingertips towards the wrist."""

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        return -super().score(seen, clean)


class HideHands(Goal):
    """Makes the estimator lose the hands."""

    parts = ("hands",)
    measure = "hands_found"
    needs_presence = True

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        assert seen.presence is not None
        return -(seen.presence * seen.visible[:, 0]).sum()


class RaiseHand(Goal):
    """Raises the wrist on `side`, which is left or right."""

    parts = ("body",)

    def __init__(self, side: str) -> None:
        self.side = side
        self.measure = f"{side}_wrist"

    def score(self, seen: Keypoints, clean: Keypoints) -> Tensor:
        height: Tensor = compute_wrist_height(seen.points, self.side)
        return height
