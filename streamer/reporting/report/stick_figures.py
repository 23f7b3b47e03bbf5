"""Draws one part of the control and the perturbed pose, overlaid as its drift is measured."""

from collections.abc import Mapping

import numpy as np

from streamer.arrays import Array
from streamer.metrics.frame_record import Unit
from streamer.metrics.landmarks import extract_landmarks, extract_visible_landmarks
from streamer.pose import LIMBS, Part, Pose
from streamer.reporting.figures import create_figure, get_theme_colors, render_svg

FIGURE_SIDE_PX = 210
TORSO_CHAIN = ("left_shoulder", "right_shoulder", "right_hip", "left_hip", "left_shoulder")
LIMB_JOINTS = (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
BODY_CHAINS = [
    TORSO_CHAIN,
    *([f"{side}_{name}" for name in limb] for side in ("left", "right") for limb in LIMB_JOINTS),
]
CHAINS: dict[Part, list[list[int]]] = {
    "body": [[LIMBS.index(name) for name in chain] for chain in BODY_CHAINS],
    "hands": [[0, *range(knuckle, knuckle + 4)] for knuckle in range(1, 21, 4)],
}
Projection = dict[str, Array]  # by stream: (points, 2), with y down; NaN: absent


def project_part(poses: Mapping[str, Pose | None], part: Part, unit: Unit) -> dict[str, Projection]:
    """Project a part onto the planes in which it is shown.

    Args:
        poses: The "control" and the "perturbed" pose.
        part: The part to project.
        unit: The run's unit. Only "mm" has depth, and so a side view.

    Returns:
        The projections that have any point, by caption. Empty if the control pose lacks the part.
    """
    control = poses["control"]
    perturbed = poses["perturbed"]
    if not control or (control_points := extract_visible_landmarks(control, unit).get(part)) is None:
        return {}
    points = {"control": control_points}
    other = extract_landmarks(perturbed, unit).get(part) if perturbed else None
    if other is not None and other.shape == control_points.shape:
        points["perturbed"] = np.where(np.isnan(control_points), np.nan, other) if part == "body" else other
    if part == "hands":
        if unit == "mm":  # drift omits the wrists, which are the origin
            points = {stream: np.concatenate([0 * hands[:, :1], hands], 1) for stream, hands in points.items()}
        views = {"left hand": (0, [0, 1]), "right hand": (1, [0, 1])}
    else:
        views = {"front": (0, [0, 1])} | ({"side": (0, [2, 1])} if unit == "mm" else {})  # much drift is in depth
    projections = {
        caption: {stream: values[instance][:, axes] for stream, values in points.items()}
        for caption, (instance, axes) in views.items()
    }
    return {caption: projection for caption, projection in projections.items() if len(_get_finite_points(projection))}


def render_stick_figure(projection: Projection, part: Part, caption: str) -> str:
    """Return an `<svg>` element with all streams of a projection on one scale. A face is one dot per point."""
    finite_points = _get_finite_points(projection)
    center_x, center_y = (finite_points.min(0) + finite_points.max(0)) / 2
    radius = 0.525 * max(np.ptp(finite_points, axis=0).max(), 1e-6)
    with create_figure(FIGURE_SIDE_PX, FIGURE_SIDE_PX) as figure:
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.set(xlim=(center_x - radius, center_x + radius), ylim=(center_y + radius, center_y - radius))
        for stream, points in projection.items():
            chains = [points[chain] for chain in CHAINS[part]] if part in CHAINS else list(points[:, None])
            finite_chains = [chain[np.isfinite(chain).all(1)] for chain in chains]
            # Repeating a chain's last point shows a lone point as a dot. NaN separates the chains.
            line = np.concatenate([np.vstack([chain, chain[-1:], (np.nan, np.nan)]) for chain in finite_chains])
            axes.plot(*line.T, color=get_theme_colors()[stream], linewidth=2, solid_capstyle="round", clip_on=False)
        return render_svg(figure, f"Control and perturbed: {caption}")


def _get_finite_points(projection: Projection) -> Array:
    points = np.concatenate(list(projection.values()))
    finite_points: Array = points[np.isfinite(points).all(1)]
    return finite_points
