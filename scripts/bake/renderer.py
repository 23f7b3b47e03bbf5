"""Renders the character in a room with OpenGL. Mesa's software driver is sufficient."""

from dataclasses import dataclass

import cv2
import moderngl
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.body.skeleton import CAMERA_TO_BODY_SIGNS, build_basis
from streamer.body.skinned_mesh import SkinnedMesh

FRAME_SIZE = (480, 640)
VERTEX_SHADER = """#version 330
uniform mat4 camera, light;
in vec3 position, normal, tint; in vec2 uv;
out vec3 v_normal, v_tint, v_light, v_position; out vec2 v_uv;
void main() {
    v_normal = normal; v_tint = tint; v_uv = uv; v_position = position;
    v_light = (light * vec4(position + 0.012 * normal, 1)).xyz * 0.5 + 0.5;
    gl_Position = camera * vec4(position, 1);
}"""
FRAGMENT_SHADER = """#version 330
uniform sampler2D image; uniform sampler2DShadow shadow_map; uniform vec3 to_light; uniform float blur;
in vec3 v_normal, v_tint, v_light, v_position; in vec2 v_uv;
out vec4 colour;
void main() {
    vec3 normal = normalize(v_normal);
    float lit = 0;
    for (int i = 0; i < 12; i++)
        lit += texture(shadow_map,
            v_light + vec3(blur * sqrt((i + 0.5) / 12) * vec2(cos(2.4 * i), sin(2.4 * i)), -blur));
    vec3 light = mix(vec3(0.2, 0.17, 0.15), vec3(0.36, 0.38, 0.42), normal.y * 0.5 + 0.5)
        + vec3(0.7, 0.65, 0.57) * max(dot(normal, to_light), 0) * lit / 12
        + vec3(0.15, 0.17, 0.2) * max(dot(normal, vec3(-0.6, 0.1, 0.8)), 0);
    light *= 1.05 - 0.05 * dot(v_position.xz, v_position.xz * vec2(1.2, 0.6));
    colour = vec4(texture(image, v_uv, -0.5).rgb * v_tint * pow(light, vec3(1 / 2.2)), 1);
}"""
DEPTH_SHADER = (
    "#version 330\nuniform mat4 light; in vec3 position; void main() { gl_Position = light * vec4(position, 1); }"
)


@dataclass(frozen=True)
class Lighting:
    direction: tuple[float, float, float]  # towards the key light
    figure_gain: float = 1.0  # multiplies the figure's 8-bit colours


@dataclass(frozen=True)
class Camera:
    """A pinhole camera that faces a person who stands on the floor at the origin."""

    focal_px: float  # pixels
    position: tuple[float, float, float]  # metres
    downward_slope: float  # tangent of the pitch angle
    near: float = 1.0  # distance of the near clipping plane, in metres

    @property
    def rotation(self) -> Array:
        return (
            CAMERA_TO_BODY_SIGNS[:, None] * build_basis(np.array([1.0, 0, 0]), np.array([0, 1, -self.downward_slope])).T
        )

    def transform_points(self, points: Array) -> Array:
        """Transform `points` (..., 3) from world axes to camera axes, in metres."""
        return (points - self.position) @ self.rotation.T

    def project_points(self, points: Array) -> Array:
        """Project `points` (..., 3) in camera axes to (..., 2) pixels."""
        return self.focal_px * points[..., :2] / points[..., 2:] + np.array(FRAME_SIZE[::-1]) / 2

    def compute_clip_matrix(self, far: float = 10) -> Array:
        """Return the (4, 4) world-to-clip matrix. Its y points down, so OpenGL's first row is the image's top."""
        near = self.near
        projection = np.diag(
            [2 * self.focal_px / FRAME_SIZE[1], 2 * self.focal_px / FRAME_SIZE[0], (far + near) / (far - near), 0]
        )
        projection[2, 3] = -2 * far * near / (far - near)
        projection[3, 2] = 1
        view = np.eye(4)
        view[:3] = np.column_stack([self.rotation, -self.rotation @ self.position])
        return projection @ view


def _build_box(
    low: tuple[float, ...], high: tuple[float, ...], color: Array | tuple[int, ...], v_stretch: float = 1
) -> Array:
    """Return an axis-aligned box as 36 vertices of position, normal, tint and UV. `v_stretch` imitates wood grain."""
    vertex_data = []
    for axis in range(3):
        for sign, coordinate in ((-1, low[axis]), (1, high[axis])):
            u, v = (other for other in range(3) if other != axis)
            for a, b in ((low, low), (high, low), (high, high), (low, low), (high, high), (low, high)):
                point = np.zeros(3)
                point[[axis, u, v]] = coordinate, a[u], b[v]
                uv = point[u] * 0.5 + low[1], point[v] * 0.5 / v_stretch + 7 * low[0]
                vertex_data.append([*point, *sign * np.eye(3)[axis], *np.divide(color, 235), *uv])
    return np.array(vertex_data)


def _build_room() -> Array:
    rng = np.random.default_rng(3)
    wall_z = -1.3
    wood_rgb = (150, 112, 78)
    white_rgb = (238, 234, 226)
    boxes = [
        _build_box((-3, 0, wall_z - 0.1), (3, 3, wall_z), (212, 206, 194)),
        _build_box((-3, 0, wall_z), (3, 0.1, wall_z + 0.015), white_rgb),
        _build_box((-3, -0.1, wall_z), (3, -0.002, 2), (96, 70, 50)),
        _build_box((-1.62, 1.1, wall_z), (-0.88, 1.66, wall_z + 0.02), (60, 52, 48)),
        _build_box((-1.6, 1.12, wall_z), (-0.9, 1.64, wall_z + 0.022), white_rgb),
        _build_box((-1.72, 0.4, wall_z + 0.05), (-0.85, 0.44, wall_z + 0.4), wood_rgb, 8),
    ]
    for x in np.arange(-3, 3, 0.15):  # floorboards
        for z in np.arange(wall_z - rng.uniform(0, 1.2), 2, 1.2):
            board_rgb = np.multiply((190, 152, 112), rng.uniform(0.92, 1.06))
            boxes.append(_build_box((x, -0.05, z), (x + 0.147, 0, z + 1.196), board_rgb, 14))
    for x in (-1.68, -0.93):  # the bench's legs
        boxes += [_build_box((x, 0, wall_z + z), (x + 0.04, 0.4, wall_z + z + 0.04), wood_rgb) for z in (0.07, 0.34)]
    palette = np.array([(196, 104, 78), (222, 178, 98), (84, 116, 128), (120, 140, 108), (226, 218, 200), (70, 76, 96)])
    for x, top, color in zip((-1.54, -1.34, -1.14), (1.42, 1.58, 1.34), palette, strict=False):  # the painting
        boxes.append(_build_box((x, 1.18, wall_z), (x + 0.18, top, wall_z + 0.024), color))
    boxes += [_build_box((x, 0, wall_z), (x + 0.025, 1.345, wall_z + 0.28), wood_rgb, 8) for x in (1.05, 1.675)]
    for y in (0.06, 0.48, 0.9, 1.32):  # shelves of books
        boxes.append(_build_box((1.075, y, wall_z), (1.675, y + 0.025, wall_z + 0.28), wood_rgb))
        edges = 1.08 + np.cumsum([0, *rng.uniform(0.025, 0.05, rng.integers(7, 13) if y < 1 else 0)])
        for left, right in zip(edges, edges[1:] - 0.002, strict=False):
            top = y + rng.uniform(0.22, 0.33)
            boxes.append(_build_box((left, y, wall_z), (right, top, wall_z + 0.23), rng.choice(palette)))
    return np.concatenate(boxes)


def _generate_noise_texture() -> Rgb:
    rng = np.random.default_rng(0)
    octaves = [cv2.resize(rng.normal(size=(n, n)), (512, 512), interpolation=cv2.INTER_CUBIC) for n in (96, 256)]
    return np.dstack([235 + 2 * octaves[0] + 4 * octaves[1]] * 3).clip(0, 255).astype(np.uint8)


class SceneRenderer:
    def __init__(self, figure: SkinnedMesh, camera: Camera, lighting: Lighting) -> None:
        self._figure = figure
        self._tints = np.full(figure.vertices.shape, lighting.figure_gain)
        direction = np.array(lighting.direction)
        gl = self._gl = moderngl.create_standalone_context(backend="egl")
        gl.enable(moderngl.DEPTH_TEST)
        self._shader = gl.program(VERTEX_SHADER, FRAGMENT_SHADER)
        depth_shader = gl.program(DEPTH_SHADER)
        light_matrix = np.eye(4)
        light_matrix[:3, :3] = build_basis(-direction, np.array([0, 1.0, 0])).T[::-1] / np.array([[3], [3], [5]])
        for shader in (self._shader, depth_shader):
            shader["light"] = light_matrix.T.ravel()
        self._shader["camera"] = camera.compute_clip_matrix().T.ravel()
        self._shader["to_light"] = direction / np.linalg.norm(direction)
        self._shader["shadow_map"] = 1

        self._figure_buffer = gl.buffer(reserve=len(figure.vertices) * 11 * 4)
        self._meshes = []
        for vertex_data, faces, image, blur in (
            (gl.buffer(_build_room().astype("f4")), None, _generate_noise_texture(), 0.005),
            (self._figure_buffer, gl.buffer(figure.faces.astype("i4")), figure.texture, 0.002),
        ):
            texture = gl.texture(image.shape[1::-1], 3, image)
            texture.build_mipmaps()
            color_pass = gl.vertex_array(
                self._shader, [(vertex_data, "3f 3f 3f 2f", "position", "normal", "tint", "uv")], faces
            )
            self._meshes.append(
                (gl.vertex_array(depth_shader, [(vertex_data, "3f 32x", "position")], faces), color_pass, texture, blur)
            )
        shadow_map = gl.depth_texture((1024, 1024))
        shadow_map.repeat_x = shadow_map.repeat_y = False
        shadow_map.use(1)
        self._shadow_framebuffer = gl.framebuffer(depth_attachment=shadow_map)
        self._multisample_framebuffer, self._output_framebuffer = (
            gl.simple_framebuffer(FRAME_SIZE[::-1], samples=samples) for samples in (4, 0)
        )

    def render_frame(self, orientations: Array, positions: Array, expression: Array) -> Rgb:
        """Render one frame.

        Args:
            orientations: (53, 3, 3) joint orientations, in world axes.
            positions: (53, 3) joint positions, in metres.
            expression: One weight for each morph target.

        Returns:
            A (480, 640, 3) uint8 RGB image.
        """
        figure = self._figure
        skinning_matrices = np.tensordot(
            figure.weights, np.dstack([orientations, positions]) @ figure.inverse_bind_matrices, 1
        )
        morphed_vertices = figure.vertices + np.tensordot(expression, figure.morphs, 1)
        vertices, normals = (
            np.einsum("vij,vj->vi", skinning_matrices[..., :3], vectors)
            for vectors in (morphed_vertices, figure.normals)
        )
        self._figure_buffer.write(
            np.hstack([vertices + skinning_matrices[..., 3], normals, self._tints, figure.uv]).astype("f4")
        )
        self._shadow_framebuffer.use()
        self._shadow_framebuffer.clear()
        for shadow_pass, *_ in self._meshes:
            shadow_pass.render(moderngl.TRIANGLES)
        self._multisample_framebuffer.use()
        self._multisample_framebuffer.clear()
        for _, color_pass, texture, blur in self._meshes:
            self._shader["blur"] = blur
            texture.use(0)
            color_pass.render()
        self._gl.copy_framebuffer(self._output_framebuffer, self._multisample_framebuffer)
        return np.frombuffer(self._output_framebuffer.read(), np.uint8).reshape(*FRAME_SIZE, 3)
