"""Live on a CPU, the attack processes only some frames, the keyframes. This renders all frames from those."""

from typing import NamedTuple, Protocol

import cv2

from streamer.arrays import Rgb
from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.stats import AttackStats
from streamer.geometry import Box


class Perturbation(Protocol):
    """A keyframe's perturbation, on the host."""

    def render(self, rgb: Rgb, box: Box, psnr_db: float, neighbour: Perturbation | None, fraction: float) -> Rgb:
        """Return another frame of the same shot with this perturbation, within the budget.

        Args:
            rgb: The frame (H, W, 3).
            box: The person box in that frame.
            psnr_db: The budget.
            neighbour: The perturbation of the keyframe on the other side of the frame, if there is one.
            fraction: The frame's position in time, from this keyframe (0) to the neighbour (1).
        """


class Keyframe(NamedTuple):
    """The attack's result for one frame of a live run."""

    box: Box | None  # the person box; None if nobody is in view
    perturbation: Perturbation | None
    stats: AttackStats
    time_s: float
    is_restart: bool = False  # it shows another shot or person than the previous keyframe


def render_frame(
    rgb: Rgb, time_s: float, previous: Keyframe, following: Keyframe | None, psnr_db: float
) -> PerturbedFrame:
    """Perturb a frame with the nearer keyframe's perturbation, in crops interpolated between both keyframes.

    Args:
        rgb: The frame (H, W, 3).
        time_s: Its time on the source's clock.
        previous: The last keyframe before it.
        following: The first keyframe at or after it, or None if that is not ready yet.
        psnr_db: The budget.

    Returns:
        The frame, with empty statistics.
    """
    nearest, *others = sorted(filter(None, (previous, following)), key=lambda keyframe: abs(keyframe.time_s - time_s))
    box = nearest.box
    if box is None or nearest.perturbation is None:
        return PerturbedFrame(rgb, box, AttackStats())
    neighbour = None
    fraction = 0.0
    if following and not following.is_restart and others[0].box and following.time_s > previous.time_s:
        neighbour = others[0].perturbation
        fraction = min(abs(time_s - nearest.time_s) / (following.time_s - previous.time_s), 1)
        box = Box(*(round(start + fraction * (end - start)) for start, end in zip(box, others[0].box, strict=True)))
    return PerturbedFrame(nearest.perturbation.render(rgb, box, psnr_db, neighbour, fraction), box, AttackStats())


def repeat_perturbation(rgb: Rgb, previous_rgb: Rgb, previous: PerturbedFrame) -> PerturbedFrame:
    """Add to `rgb` the perturbation of the frame before it, unmoved. That keeps to the same budget, at little cost."""
    levels = cv2.subtract(previous.rgb, previous_rgb, dtype=cv2.CV_8S)
    return PerturbedFrame(cv2.add(rgb, levels, dtype=cv2.CV_8U), previous.box, AttackStats())
