"""Decodes keypoints from a model's outputs: coordinates, heatmaps with or without offsets, SimCC or YOLO candidates."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from streamer.arrays import Array
from streamer.estimators.custom.description import Description
from streamer.geometry import Size

Shape = tuple[int, ...]
UDP_BLUR_SIZE = 11  # cells
SIMCC_BINS_PER_CELL = 8  # SimCC has two bins per pixel, and a heatmap cell spans four pixels
OFFSET_LOGIT_SCALE = 16  # logits per input side
MIN_OFFSET_PROBABILITY = 1e-7
YOLO_SCORE_INDEX = 4  # a candidate is: box, score, class (only in an end-to-end export), keypoints


class ArrayOps:
    """The operations of a head that differ between NumPy arrays, for scoring, and tensors, for gradients."""

    def convert_constant(self, array: Array) -> Any:
        """Return `array` in the type that the outputs have."""
        return array

    def compute_log(self, values: Any) -> Any:
        """Return the elementwise natural logarithm."""
        return np.log(values)

    def gather_at_peak(self, scores: Any, table: Any) -> Any:
        """Return the rows (N, J, D) of `table` (N or 1, K, D) at the argmax of each row of `scores` (N, J, K)."""
        return np.take_along_axis(table, scores.argmax(-1)[..., None], 1)


class Head:
    """Decodes one output format. The constructor raises ValueError with the expected shape if `shapes` do not fit."""

    output_count = 1

    def __init__(self, description: Description, point_count: int, size: Size, shapes: Sequence[Shape]) -> None:
        self.description = description
        self.point_count = point_count
        self.size = size
        self.scale = np.array(size[::-1] if description.units == "normalised" else (1, 1))  # to pixels, x then y
        self._configure(*shapes)

    def _configure(self, *shapes: Shape) -> None:
        raise NotImplementedError

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        """Decode a batch, differentiably if it consists of tensors.

        Args:
            outputs: The head's `output_count` outputs, each (N, ...).
            ops: The operations for their type.

        Returns:
            (N, point_count, 3): metres in camera axes, or input pixels with z zero.
        """
        raise NotImplementedError

    def get_heatmaps(self, outputs: Sequence[Any]) -> Any:
        """Return scores (N, point_count, h, w) over the whole input, or None if the head has no spatial scores."""
        return None

    def decode_parameters(self, outputs: Sequence[Any]) -> Any:
        """Return the tensor (N, 179) of `Outputs.parameters`, or None if the head has no SMPL-X parameters."""
        return None

    def compute_posed_points(self, parameters: Any) -> Any:
        """Return the points for a result of `decode_parameters`. It replaces `decode_points` if there is one."""
        raise NotImplementedError

    def project_points(self, points: Array) -> Array | None:
        """Return the input pixels (..., 2) of the decoded 3D `points` (..., 3), or None if they are unknown."""
        return None

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        """Decode one image's outputs as precisely as the model's own decoder does.

        Returns:
            The points (1, point_count, 3) as in `decode_points`, and their scores (1, point_count) or None.
        """
        raise NotImplementedError


class CoordinateHead(Head):
    """One row per point: x, y and z, or in 2D two coordinates and an optional score."""

    def _configure(self, *shapes: Shape) -> None:
        column_counts = (2, 3) if self.description.is_2d else (3,)
        self.column_count = math.prod(shapes[0]) // self.point_count
        if self.column_count not in column_counts or _squeeze_shape(shapes[0]) not in (
            (self.point_count, self.column_count),
            (self.point_count * self.column_count,),
        ):
            hint = "" if self.description.is_2d else ", or for 2D points `head` or `units`"
            raise ValueError(
                f"(1, {self.point_count}, {' or '.join(map(str, column_counts))}). Correct the names or `output`{hint}"
            )
        if self.description.is_2d:
            projection = np.eye(self.column_count, 3) * (*self.scale, 0)
            self.matrix = projection[[1, 0, 2][: self.column_count]] if self.description.order == "yx" else projection
        else:
            self.matrix = self.description.to_camera

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        return outputs[0].reshape(-1, self.point_count, self.column_count) @ ops.convert_constant(self.matrix)

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        has_scores = self.description.is_2d and self.column_count == 3
        return self.decode_points(outputs, ArrayOps()), outputs[0].reshape(1, -1, 3)[..., 2] if has_scores else None


class HeatmapHead(Head):
    """One heatmap per point, whose peak is the point's position."""

    def _configure(self, *shapes: Shape) -> None:
        shape = _squeeze_shape(shapes[0])
        if len(shape) != 3 or self.point_count not in shape[::2]:
            raise ValueError(
                f"(1, {self.point_count}, H, W) or (1, H, W, {self.point_count}). Correct the names or `output`"
            )
        self.channels_first = shape[0] == self.point_count
        self.grid_size = shape[1:] if self.channels_first else shape[:2]
        # UDP puts the first and the last cell on the input's edges.
        self.stride = np.divide(self.size, np.subtract(self.grid_size, self.description.refine == "udp"))[::-1]
        rows, columns = np.indices(self.grid_size).reshape(2, 1, -1)
        self.positions = np.stack([columns * self.stride[0], rows * self.stride[1], 0 * rows], -1)

    def _flatten_heatmaps(self, output: Any) -> Any:
        """Reshape `output` to (N, point_count, h * w)."""
        if self.channels_first:
            return output.reshape(len(output), self.point_count, -1)
        return output.reshape(len(output), -1, self.point_count).swapaxes(1, 2)

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        return ops.gather_at_peak(self._flatten_heatmaps(outputs[0]), ops.convert_constant(self.positions))

    def get_heatmaps(self, outputs: Sequence[Any]) -> Any:
        return self._flatten_heatmaps(outputs[0]).reshape(-1, self.point_count, *self.grid_size)

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        points = self.decode_points(outputs, ArrayOps())
        maps = self._flatten_heatmaps(outputs[0])[0]
        if self.description.refine != "none":
            refine = _compute_newton_offset if self.description.refine == "udp" else _compute_quarter_offset
            peaks = np.column_stack(np.unravel_index(maps.argmax(1), self.grid_size))
            points[..., :2] += refine(maps.reshape(-1, *self.grid_size), peaks) * self.stride
        return points, maps.max(1)[None]


class HeatmapOffsetHead(Head):
    """OpenSeeFace's output: all heatmaps, then all row offsets, then all column offsets, each read at the peak."""

    def _configure(self, *shapes: Shape) -> None:
        shape = _squeeze_shape(shapes[0])
        if len(shape) != 3 or shape[0] != 3 * self.point_count:
            raise ValueError(f"(1, {3 * self.point_count}, H, W). Correct the names or `output`")
        self.grid_size = shape[1:]
        height, width = np.subtract(self.size, 1)
        rows, columns = np.indices(self.grid_size).reshape(2, 1, -1)
        self.positions = np.stack([columns * width / (shape[2] - 1), rows * height / (shape[1] - 1), 0 * rows], -1)
        self.offset_matrix = np.array([(0, height, 0), (width, 0, 0)]) / OFFSET_LOGIT_SCALE

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        maps = outputs[0].reshape(len(outputs[0]), 3, self.point_count, -1)
        cell_count = maps.shape[-1]
        offset_table = maps[:, 1:].swapaxes(1, 2).swapaxes(2, 3).reshape(-1, cell_count, 2)
        offsets = ops.gather_at_peak(maps[:, 0].reshape(-1, 1, cell_count), offset_table)
        offsets = offsets.reshape(-1, self.point_count, 2).clip(MIN_OFFSET_PROBABILITY, 1 - MIN_OFFSET_PROBABILITY)
        peaks = ops.gather_at_peak(maps[:, 0], ops.convert_constant(self.positions))
        return peaks + ops.compute_log(offsets / (1 - offsets)) @ ops.convert_constant(self.offset_matrix)

    def get_heatmaps(self, outputs: Sequence[Any]) -> Any:
        return outputs[0].reshape(-1, 3, self.point_count, *self.grid_size)[:, 0]

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        return self.decode_points(outputs, ArrayOps()), self.get_heatmaps(outputs).max((2, 3))


class SimccHead(Head):
    """Two outputs with a score per point and bin: one along x and one along y."""

    output_count = 2

    def _configure(self, *shapes: Shape) -> None:
        squeezed_shapes = [_squeeze_shape(shape) for shape in shapes]
        (height, width) = self.size
        if any(len(shape) != 2 or shape[0] != self.point_count for shape in squeezed_shapes):
            raise ValueError(f"(1, {self.point_count}, bins), for x and for y. Correct the names or `output`")
        bin_counts = [shape[1] for shape in squeezed_shapes]
        is_swapped = abs(bin_counts[1] * height - bin_counts[0] * width) < abs(
            bin_counts[0] * height - bin_counts[1] * width
        )
        self.axes = (1, 0) if is_swapped else (0, 1)
        self.positions = [
            np.outer(np.arange(count) * (width, height)[axis] / count, np.eye(3)[axis])[None]
            for count, axis in zip(bin_counts, self.axes, strict=True)
        ]

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        return sum(
            ops.gather_at_peak(output.reshape(len(output), self.point_count, -1), ops.convert_constant(positions))
            for output, positions in zip(outputs, self.positions, strict=True)
        )

    def get_heatmaps(self, outputs: Sequence[Any]) -> Any:
        x, y = (
            outputs[axis].reshape(len(outputs[axis]), self.point_count, -1)[..., ::SIMCC_BINS_PER_CELL]
            for axis in self.axes
        )
        return x[:, :, None] + y[..., None]

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        first, second = (output.reshape(1, self.point_count, -1).max(-1) for output in outputs[:2])
        return self.decode_points(outputs, ArrayOps()), np.minimum(first, second)


class Simcc3dHead(SimccHead):
    """SimCC with a third output for depth, as in RTMW3D. Pixels are scaled to metres by `input_height_m`."""

    output_count = 3

    def _configure(self, *shapes: Shape) -> None:
        depth_shape = _squeeze_shape(shapes[2])
        if len(depth_shape) != 2 or depth_shape[0] != self.point_count:
            raise ValueError(f"(1, {self.point_count}, bins), for x, y and z. Correct the names or `output`")
        super()._configure(*shapes[:2])
        self.metres_per_pixel = self.description.input_height_m / self.size[0]
        depths = self.description.depth_range_m * np.linspace(-1, 1, depth_shape[1], endpoint=False)
        self.positions = [self.metres_per_pixel * positions for positions in self.positions]
        self.positions.append(np.outer(depths, (0, 0, 1))[None])

    def project_points(self, points: Array) -> Array:
        return points[..., :2] / self.metres_per_pixel


class YoloHead(Head):
    """Ultralytics' candidates, of which the one with the highest score is the person."""

    def _configure(self, *shapes: Shape) -> None:
        shape = _squeeze_shape(shapes[0])
        shape = (1, *shape) if len(shape) == 1 else shape  # an export with max_det=1
        value_count = 3 * self.point_count
        self.is_transposed = shape[:1] == (value_count + 5,)
        if len(shape) != 2 or not (self.is_transposed or shape[1] in (value_count + 5, value_count + 6)):
            raise ValueError(
                f"(1, {value_count + 5}, candidates) or (1, candidates, {value_count + 6}). Correct the names"
            )
        self.shape = shape
        self.matrix = np.diag([*self.scale, 0])

    def _select_best_candidate(self, output: Any, ops: ArrayOps) -> tuple[Any, Any]:
        """Return the best candidate's score (N,), and its points' x, y and score (N, point_count, 3)."""
        rows = output.reshape(-1, *self.shape)
        rows = rows.swapaxes(1, 2) if self.is_transposed else rows
        best = ops.gather_at_peak(rows[:, None, :, YOLO_SCORE_INDEX], rows)[:, 0]
        return best[:, YOLO_SCORE_INDEX], best[:, -3 * self.point_count :].reshape(-1, self.point_count, 3)

    def decode_points(self, outputs: Sequence[Any], ops: ArrayOps) -> Any:
        return self._select_best_candidate(outputs[0], ops)[1] @ ops.convert_constant(self.matrix)

    def decode(self, outputs: Sequence[Array]) -> tuple[Array, Array | None]:
        score, points = self._select_best_candidate(outputs[0], ArrayOps())
        return points @ self.matrix, np.where(score >= self.description.min_score, points[..., 2], -np.inf)


HEADS: dict[str, type[Head]] = {
    "coordinates": CoordinateHead,
    "heatmap": HeatmapHead,
    "heatmap-offset": HeatmapOffsetHead,
    "simcc": SimccHead,
    "yolo": YoloHead,
}


def get_head_type(description: Description) -> type[Head]:
    """Return the class that decodes `description.head`, which must be a key of `HEADS`."""
    return Simcc3dHead if description.head == "simcc" and not description.is_2d else HEADS[description.head]


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _gather_neighbourhood(maps: Array, peaks: Array) -> Array:
    """Return the (3, 3, J) values of `maps` (J, H, W) around `peaks` (J, 2: row, column), replicating edges."""
    rows, columns = np.indices((3, 3, 1))[:2] - 1 + peaks.T[:, None, None]
    neighbourhood: Array = maps[
        np.arange(len(maps)), rows.clip(0, maps.shape[1] - 1), columns.clip(0, maps.shape[2] - 1)
    ]
    return neighbourhood


def _compute_quarter_offset(maps: Array, peaks: Array) -> Array:
    """Return x and y offsets (J, 2) of a quarter cell towards each peak's higher neighbour."""
    neighbourhood = _gather_neighbourhood(maps, peaks)
    is_interior = ((peaks > 1) & (peaks < np.subtract(maps.shape[1:], 1)))[:, ::-1]
    offset: Array = (
        np.sign([neighbourhood[1, 2] - neighbourhood[1, 0], neighbourhood[2, 1] - neighbourhood[0, 1]]).T
        / 4
        * is_interior
    )
    return offset


def _compute_newton_offset(maps: Array, peaks: Array) -> Array:
    """Return x and y offsets (J, 2), in cells, to the mode of a Gaussian fitted to the blurred map, as in DARK."""
    blurred = np.array(
        [cv2.GaussianBlur(heatmap, (UDP_BLUR_SIZE, UDP_BLUR_SIZE), 0) for heatmap in np.ascontiguousarray(maps)]
    )
    neighbourhood = np.log(_gather_neighbourhood(blurred, peaks).clip(0.001, 50), dtype=np.float64)
    gradient = np.array([neighbourhood[1, 2] - neighbourhood[1, 0], neighbourhood[2, 1] - neighbourhood[0, 1]]) / 2
    xx = neighbourhood[1, 2] + neighbourhood[1, 0] - 2 * neighbourhood[1, 1]
    yy = neighbourhood[2, 1] + neighbourhood[0, 1] - 2 * neighbourhood[1, 1]
    xy = (neighbourhood[2, 2] + neighbourhood[0, 0] - 2 * neighbourhood[1, 1] - xx - yy) / 2
    hessian = np.array([[xx, xy], [xy, yy]]).transpose(2, 0, 1)
    offset: Array = -(np.linalg.pinv(hessian) @ gradient.T[..., None])[..., 0]
    return offset
