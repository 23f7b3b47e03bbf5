"""Synthesises open mouths, blinks and finger poses by warping a crop. The teacher labels the result.

Footage rarely contains enough of them, and a network trained for invariance without them stops tracking expressions.
"""

import cv2
import numpy as np

from streamer.arrays import Array, Rgb

MESH_SIZES = 468, 478
# MediaPipe's mesh: the upper and the lower contour, each from corner to corner.
LIP_CONTOURS = [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308], [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308]
LID_CONTOURS = (
    ([33, 246, 161, 160, 159, 158, 157, 173, 133], [33, 7, 163, 144, 145, 153, 154, 155, 133]),
    ([362, 398, 384, 385, 386, 387, 388, 466, 263], [362, 382, 381, 380, 374, 373, 390, 249, 263]),
)
EYE_CORNERS = [33, 263]
MOUTH_CORNERS = [61, 291]
BROWS = [105, 334]
FINGERS = np.arange(1, 21).reshape(5, 4)  # each from knuckle to tip
WARP_CELL_PX = 8


def randomise_expression(rgb: Rgb, mesh: Array, rng: np.random.Generator) -> Rgb:
    """Return `rgb`, a roughly upright face with `mesh` (F, 2) in its pixels, with random mouth, lids and brows."""
    eye_distance = float(np.linalg.norm(np.subtract(*mesh[EYE_CORNERS])))
    if rng.random() < 0.5:
        closure = min(rng.uniform(-0.35, 1.35), 1)
        for lids in LID_CONTOURS:
            rgb = close_eye(rgb, mesh, lids, closure if rng.random() < 0.9 else rng.random())
    if rng.random() < 0.5:
        rgb = open_mouth(rgb, mesh, 0.38 * eye_distance * rng.random() ** 2, rng)
    corner = rng.normal(size=2) * (0.04, 0.025)
    brow = (0, rng.normal() * 0.03)
    displacements = eye_distance * np.array([corner * (-1, 1), corner, brow, brow])
    return _warp_points(rgb, mesh[MOUTH_CORNERS + BROWS], displacements, 0.15 * eye_distance)


def randomise_finger_pose(rgb: Rgb, hand: Array, rng: np.random.Generator) -> Rgb:
    """Return `rgb` with each finger of `hand` (21, 2) randomly scaled and rotated about its knuckle."""
    bones = (hand[FINGERS] - hand[FINGERS[:, :1]]) @ (1, 1j)
    deformation = rng.uniform(-0.3, 0.15) + rng.normal(size=(5, 1)) * 0.1 + 1j * rng.normal(size=(5, 1)) * 0.15
    displacements = np.append(0, bones * deformation)
    return _warp_points(rgb, hand, np.column_stack([displacements.real, displacements.imag]), 0.05 * len(rgb))


def close_eye(rgb: Rgb, mesh: Array, lids: tuple[list[int], list[int]], closure: float) -> Rgb:
    """Return `rgb` with one eye's upper lid lowered.

    Args:
        rgb: A crop of a face.
        mesh: (F, 2) landmarks in its pixels.
        lids: The mesh indices of the eye's upper and lower contour.
        closure: 1 closes the eye, 0 leaves it unchanged, and a negative value widens it.
    """
    upper, lower = (_interpolate_contour(mesh[lid], rgb.shape[1]) for lid in lids)
    lower = np.maximum(lower, upper)
    width = np.ptp(mesh[lids[0], 0]) + 1
    gap = lower - upper
    lashes = upper - 0.08 * width
    edge = upper + 0.8 * closure * gap
    fixed_above = upper - 0.45 * width
    fixed_below = lower + 0.35 * width
    raised_lower_lid = lower - 0.2 * max(closure, 0) * gap
    # Occlude the eye instead of squeezing it: the rows below the lid's edge keep their source position.
    rows = [fixed_above, lashes + edge - upper, edge, edge + 1e-3, raised_lower_lid + 2e-3, fixed_below]
    return _remap_rows(rgb, rows, [fixed_above, lashes, upper, np.maximum(edge, upper), lower, fixed_below])


def open_mouth(rgb: Rgb, mesh: Array, jaw_drop_px: float, rng: np.random.Generator) -> Rgb:
    """Return `rgb` with the jaw lowered by `jaw_drop_px`, and teeth, tongue and shadow painted into the gap."""
    height, width = rgb.shape[:2]
    upper, lower = (_interpolate_contour(mesh[lip], width) for lip in LIP_CONTOURS)
    seam = 0.25 * upper + 0.75 * lower
    corners = mesh[LIP_CONTOURS[0], 0]
    half_width = np.ptp(corners) / 2 + 1
    normalised_x = (np.arange(width) - (corners.min() + half_width)) / half_width
    gap = jaw_drop_px * np.clip(1 - normalised_x**2, 0, 1) ** rng.uniform(0.45, 0.9)
    jaw = 0.85 * jaw_drop_px * np.exp(-((normalised_x / 2.4) ** 4))
    lift = 0.15 * gap
    nose = seam - 0.8 * half_width - 0.2 * jaw_drop_px
    chin = seam + 1.3 * half_width
    neck = seam + 3.5 * half_width + jaw_drop_px
    top = seam - lift
    bottom = seam + gap - lift + 1e-3
    opened = _remap_rows(rgb, [nose, top, bottom, chin + jaw, neck], [nose, seam, seam, chin, neck])
    below = np.arange(height, dtype=np.float32)[:, None] - top
    above = bottom - np.arange(height)[:, None]
    interior_mask = np.clip(np.minimum(below, above) + 0.5, 0, 1) * np.minimum(gap, 1)
    x, y = mesh[LIP_CONTOURS[1][5]].clip(0, (width - 1, height - 1)).astype(int)
    lip = rgb[min(y + 3, height - 1), x].astype(np.float32)
    shadow = lip * rng.uniform(0.1, 0.6)
    tongue = lip * rng.uniform(0.4, 0.9)
    enamel = 1.1 * lip.max()
    teeth = np.clip(rng.uniform(-0.1, 0.28) * half_width * (1 - normalised_x**4) - below, 0, 1)[..., None]
    tongue_weight = np.clip(1 - above / (rng.uniform(0.1, 0.7) * jaw_drop_px + 1), 0, 1)[..., None]
    interior = (shadow + tongue_weight * (tongue - shadow)) * (1 - teeth) + teeth * enamel
    return np.asarray((opened + interior_mask[..., None] * (interior - opened)).clip(0, 255), np.uint8)


def _interpolate_contour(points: Array, width: int) -> Array:
    """Return the contour's y at each of `width` columns, constant beyond its end points."""
    return np.asarray(np.interp(np.arange(width), *points[points[:, 0].argsort()].T), np.float32)


def _remap_rows(rgb: Rgb, rows: list[Array], source_rows: list[Array]) -> Rgb:
    """In each column, move each of `source_rows` to the matching one of `rows`, interpolating linearly between."""
    grid_x, grid_y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in rgb.shape[1::-1]))
    source_y = grid_y.copy()
    shifts = np.diff(np.subtract(source_rows, rows), axis=0).astype(np.float32)
    knots = np.array(rows, np.float32)
    for start, length, shift in zip(knots, np.diff(knots, axis=0), shifts, strict=False):
        source_y += shift * ((grid_y - start) / np.maximum(length, 1e-4)).clip(0, 1)
    return cv2.remap(rgb, grid_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _warp_points(rgb: Rgb, points: Array, displacements: Array, radius: float) -> Rgb:
    """Displace each of `points` (N, 2), and the image within about `radius` pixels of it."""
    height, width = rgb.shape[:2]
    cells = np.dstack(
        np.meshgrid(*((np.arange(side // WARP_CELL_PX) + 0.5) * WARP_CELL_PX for side in (width, height)))
    )
    weights = np.exp(-((cells[:, :, None] - points - displacements) ** 2).sum(-1) / (2 * radius**2 + 1e-6))
    flow = (weights @ displacements / np.maximum(weights.sum(-1, keepdims=True), 1)).astype(np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    flow_x, flow_y = cv2.split(cv2.resize(-flow, (width, height)))
    return cv2.remap(rgb, flow_x, flow_y, flags, borderMode=cv2.BORDER_REPLICATE)
