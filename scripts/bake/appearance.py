"""Procedural clothes, hair and facial texture. Each is a function of position on the A-pose mesh, in metres."""

from dataclasses import dataclass

import cv2
import numpy as np
from anny.paths import get_anny_root_dir
from scipy import ndimage, sparse
from scipy.spatial import ConvexHull

from streamer.arrays import Array, Rgb
from streamer.body.skeleton import normalize
from streamer.body.skinned_mesh import compute_vertex_normals

TEXTURE_SIZE = 1024
SKIN_RGB = (214, 160, 128)
LIPS_RGB = (178, 100, 92)
MOUTH_RGB = (92, 34, 38)
HAIR_RGB = (58, 40, 30)
SHIRT_RGB = (32, 132, 140)
TROUSERS_RGB = (48, 60, 88)
SHOES_RGB = (226, 222, 214)


def smooth_step(distance: Array, width: float = 0.002) -> Array:
    """Return a smooth step from 0 to 1 over `width` metres, centred where `distance` is zero."""
    t = np.clip(distance / width + 0.5, 0, 1)
    return t * t * (3 - 2 * t)


@dataclass(frozen=True)
class GarmentRegions:
    """The garments and the hair, symmetric in x.

    Each method maps points (..., 3) to approximate signed distances (...) in metres, positive inside the region.
    """

    joints: dict[str, Array]
    eye_center: Array  # the left eyeball's centre

    def compute_shirt_distance(self, points: Array) -> Array:
        x, y, z = _split_mirrored_coordinates(points)
        neck, shoulder, elbow = (self.joints[name] for name in ("neck", "left_shoulder", "left_elbow"))
        collar = neck[1] - 0.012 - 0.42 * (z - neck[2]) + 0.8 * np.maximum(x - 0.06, 0) - y
        below_chin = np.maximum(neck[1] + 0.03 - y, -1)
        sleeve = 0.15 - (np.stack([x, y, z], -1) - shoulder) @ normalize(elbow - shoulder)
        return np.minimum.reduce(
            [collar, below_chin, np.maximum(sleeve, self._compute_torso_distance(x, y)), y - self._hem_height]
        )

    def compute_trousers_distance(self, points: Array) -> Array:
        x, y, _ = _split_mirrored_coordinates(points)
        return np.minimum.reduce([self._hem_height + 0.01 - y, 0.3 - x, y - self.joints["left_ankle"][1] - 0.015])

    def compute_shoes_distance(self, points: Array) -> Array:
        return self.joints["left_ankle"][1] + 0.02 - points[..., 1]

    def compute_hair_distance(self, points: Array) -> Array:
        x, y, z = _split_mirrored_coordinates(points - self.eye_center * (0, 1, 1))
        azimuth_degrees = np.degrees(np.arctan2(x, z + 0.075))  # 0 at the nose, 90 at the ear
        hairline_mm = np.interp(
            azimuth_degrees, (0, 30, 44, 58, 66, 76, 82, 104, 120, 180), (62, 64, 56, 22, -14, -14, 20, 18, -40, -68)
        )
        return y - hairline_mm / 1000

    @property
    def _hem_height(self) -> float:
        return self.joints["left_hip"][1] + 0.02

    def _compute_torso_distance(self, x: Array, y: Array) -> Array:
        shoulder = self.joints["left_shoulder"]
        return shoulder[0] + 0.3 * (shoulder[1] - y) - x


def _split_mirrored_coordinates(points: Array) -> tuple[Array, Array, Array]:
    """Return |x|, y and z of `points` (..., 3)."""
    return np.abs(points[..., 0]), points[..., 1], points[..., 2]


def dress_mesh(regions: GarmentRegions, body: Array, faces: Array) -> Array:
    """Smooth the mesh under the clothes, merge the toes into shoes, and offset the clothes and the hair.

    Args:
        regions: The garments and the hair.
        body: (V, 3) vertices of the unclothed mesh, in metres.
        faces: (F, 3) vertex indices.

    Returns:
        (V, 3) vertices, in metres.
    """
    edges = sparse.csr_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())), (len(body),) * 2)
    edges = edges + edges.T + sparse.eye_array(len(body))
    smoothing_matrix = edges / edges.sum(1)[:, None]
    shirt, trousers, shoes = (
        smooth_step(compute_distance(body), 0.02)[:, None]
        for compute_distance in (
            regions.compute_shirt_distance,
            regions.compute_trousers_distance,
            regions.compute_shoes_distance,
        )
    )
    cloth = np.maximum(shirt, trousers)
    detail_weight = (
        cloth * smooth_step(0.011 - _compute_mean_edge_lengths(body, faces), 0.006)[:, None]
    )  # the mesh is dense where anatomy has detail
    vertices = body.copy()
    for blend_weight, step_count in (
        (cloth, 5),
        (detail_weight * smooth_step(regions.joints["spine3"][1] + 0.03 - body[:, 1:2], 0.04), 300),
    ):
        for _ in range(step_count):
            vertices += blend_weight * (smoothing_matrix @ vertices - vertices)

    is_referenced = np.isin(np.arange(len(body)), faces)
    for side in (1, -1):
        foot_mask = is_referenced & (shoes[:, 0] > 0) & (body[:, 0] * side > 0)
        planes = ConvexHull(body[foot_mask]).equations
        for _ in range(500):  # Laplacian smoothing, then projection onto the nearest facet of the convex hull
            vertices[foot_mask] += shoes[foot_mask] * (smoothing_matrix @ vertices - vertices)[foot_mask]
            plane_distances = vertices[foot_mask] @ planes[:, :3].T + planes[:, 3]
            vertices[foot_mask] -= (
                shoes[foot_mask] * plane_distances.max(1)[:, None] * planes[plane_distances.argmax(1), :3]
            )

    flare = smooth_step(regions.joints["left_knee"][1] - 0.2 - body[:, 1:2], 0.25)
    crown = smooth_step(body[:, 1:2] - regions.eye_center[1] - 0.05, 0.08)
    hair = smooth_step(regions.compute_hair_distance(body) - 0.008, 0.02)[:, None] * (0.005 + 0.012 * crown)
    waist = np.exp(-(((body[:, 1:2] - regions.joints["spine1"][1] - 0.04) / 0.12) ** 2)) * smooth_step(
        0.22 - np.abs(body[:, :1])
    )
    thickness = np.maximum.reduce(
        [(0.012 + 0.014 * waist) * shirt, (0.008 + 0.012 * flare) * trousers, 0.006 * shoes, hair]
    )
    normals = compute_vertex_normals(vertices, faces)
    for _ in range(4):
        normals = smoothing_matrix @ normals
    return vertices + thickness * normalize(normals)


def _compute_mean_edge_lengths(vertices: Array, faces: Array) -> Array:
    """Return the mean length of the outgoing edges of each vertex, as (V,)."""
    lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, 1, 1)], axis=-1).ravel()
    return np.bincount(faces.ravel(), lengths, len(vertices)) / np.bincount(faces.ravel(), None, len(vertices)).clip(1)


def generate_texture(
    regions: GarmentRegions, corners: Array, uv: Array, eyeballs: Array, mouth: Array
) -> tuple[Array, Rgb]:
    """Generate the colour texture.

    Args:
        regions: The garments and the hair.
        corners: (F, 3, 3) positions of each face's corners, in metres.
        uv: (F, 3, 2) texture coordinates of those corners.
        eyeballs: (F,) mask of the eyeballs' faces.
        mouth: (F,) mask of the mouth cavity's faces.

    Returns:
        The new (F, 3, 2) texture coordinates, and the (TEXTURE_SIZE, TEXTURE_SIZE, 3) uint8 texture.
    """
    uv = uv.copy()  # anny maps an eyeball to only a few texels, so both are remapped to an unused UV region
    uv[eyeballs] = (0.38, 0.79) + (np.stack(_split_mirrored_coordinates(corners[eyeballs]), -1) - regions.eye_center)[
        ..., :2
    ] * 2.2
    points, face_indices = _rasterize_uv_layout(corners, uv * TEXTURE_SIZE - 0.5)
    x, y, z = _split_mirrored_coordinates(points - regions.eye_center * (0, 1, 1))
    image = np.full(points.shape, SKIN_RGB, float)

    def blend_color(color: tuple[int, int, int], alpha: Array, shade: Array | float = 1.0) -> None:
        image[:] += alpha[..., None] * (np.multiply.outer(shade, color) - image)

    def sample_noise(*cells_per_metre: float) -> Array:
        noise = np.random.default_rng(0).normal(size=(32, 32, 32))
        return ndimage.map_coordinates(noise, np.moveaxis(points * cells_per_metre, -1, 0), order=1, mode="grid-wrap")

    def load_mask(name: str) -> Array:
        grey = cv2.imread(str(get_anny_root_dir() / f"data/mpfb2/textures/mpfb_{name}.jpg"), cv2.IMREAD_GRAYSCALE)
        return cv2.resize(grey, (TEXTURE_SIZE,) * 2, interpolation=cv2.INTER_AREA) / 255

    front = smooth_step(z + 0.02, 0.01)
    blend_color((206, 122, 108), 0.3 * front * np.exp(-((x - 0.045) ** 2 + (y + 0.035) ** 2) / 0.022**2))  # cheeks
    blend_color((150, 100, 84), 0.45 * load_mask("eyelids"))
    # Eyelashes.
    blend_color(
        HAIR_RGB,
        0.85
        * front
        * smooth_step(0.0152 - np.linalg.norm([x - regions.eye_center[0], y * 1.2, z * 0.75], axis=0), 0.003),
    )
    brow_fraction = (x - 0.011) / 0.046
    brow = 0.0042 * (1.15 - 0.7 * brow_fraction) - np.abs(y - 0.0165 - 0.005 * np.sin(2.7 * brow_fraction))
    blend_color(HAIR_RGB, 0.9 * front * smooth_step(brow, 0.003) * smooth_step(0.5 - np.abs(brow_fraction - 0.5), 0.12))
    blend_color(LIPS_RGB, 0.85 * load_mask("lips"))
    blend_color((228, 184, 168), 0.7 * load_mask("fingernails"))
    blend_color(
        HAIR_RGB,
        smooth_step(regions.compute_hair_distance(points) + 0.002 * sample_noise(250, 80, 250), 0.006),
        1 + 0.22 * sample_noise(260, 50, 35),
    )
    blend_color(SHOES_RGB, smooth_step(regions.compute_shoes_distance(points)))
    trousers, shirt = regions.compute_trousers_distance(points), regions.compute_shirt_distance(points)
    blend_color(
        TROUSERS_RGB, smooth_step(trousers), 1 + 0.05 * sample_noise(220, 220, 220) + 0.07 * sample_noise(14, 45, 14)
    )
    ribbing = 1 - 0.25 * smooth_step(0.013 - shirt)
    blend_color(
        SHIRT_RGB,
        smooth_step(shirt),
        ribbing * (1 + 0.025 * sample_noise(220, 220, 220) + 0.03 * sample_noise(35, 9, 35)),
    )
    blend_color(MOUTH_RGB, mouth[face_indices] * 1.0)
    pupil_distance = np.hypot(x - regions.eye_center[0], y)
    for color, radius in (((232, 226, 220), 1), ((40, 28, 22), 0.0062), ((96, 62, 38), 0.0052), ((8, 8, 10), 0.0024)):
        blend_color(color, eyeballs[face_indices] * smooth_step(radius - pupil_distance, 0.0008))
    return uv, image.clip(0, 255).round().astype(np.uint8)


def _rasterize_uv_layout(corners: Array, texels: Array) -> tuple[Array, Array]:
    """Return each texel's 3D position (S, S, 3) and face index (S, S). Texels outside UV islands copy the nearest."""
    face_indices = np.full((TEXTURE_SIZE,) * 2, -1, np.int32)
    for index, triangle in enumerate(np.round(texels * 16).astype(np.int32)):
        cv2.fillConvexPoly(face_indices, triangle, index, shift=4)
    rows, columns = ndimage.distance_transform_edt(face_indices < 0, return_distances=False, return_indices=True)
    face_indices = face_indices[rows, columns]
    to_barycentric = np.linalg.pinv(np.dstack([texels, np.ones(texels.shape[:2])]))
    barycentric_weights = np.einsum(
        "yxi,yxij->yxj", np.dstack([columns, rows, np.ones_like(rows)]), to_barycentric[face_indices]
    ).clip(0)
    return np.einsum(
        "yxj,yxjk->yxk",
        barycentric_weights / barycentric_weights.sum(-1, keepdims=True).clip(1e-9),
        corners[face_indices],
    ), face_indices
