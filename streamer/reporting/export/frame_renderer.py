"""Renders the frames of `export --video`, in the monitor's colors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from streamer.arrays import Array, Rgb
from streamer.body.landmarks import LIMB_CHAINS
from streamer.geometry import Size
from streamer.metrics.frame_record import SCORED, FrameRecord
from streamer.pose import HIPS, PARTS, Part, Pose
from streamer.reporting.figures import get_theme_colors

Color = tuple[int, ...]
COLORS: dict[str, Color] = {name: ImageColor.getrgb(value) for name, value in get_theme_colors().items()}
# The layout, in pixels.
FRAME_WIDTH = 1280
MARGIN = 16
TITLE_HEIGHT = 40
CHART_HEIGHT = 150
IMAGE_SIDE = (FRAME_WIDTH - 3 * MARGIN) // 2  # each stream is fitted into a square of this size
FINGER_CHAINS = [[0, *range(knuckle, knuckle + 4)] for knuckle in range(1, 21, 4)]
MAX_LINE_GAP_S = 1.0  # a chart's line is interrupted at a longer gap


class FrameRenderer:
    """Renders one run's frames in order. `records` are all the run's, from which the charts are drawn once."""

    def __init__(self, records: Iterable[FrameRecord]) -> None:
        points: defaultdict[Part, list[tuple[float, float | None, float | None]]] = defaultdict(list)
        self._start_s = np.inf
        self._end_s = -np.inf
        self._unit = "mm"
        for record in records:
            self._start_s = min(self._start_s, record.time_s)
            self._end_s = record.time_s
            self._unit = record.stretch.unit
            for part in PARTS if record.status in SCORED else ():
                score = record.parts.get(part)
                points[part].append((record.time_s, score.drift, score.floor) if score else (record.time_s, None, None))
        series = {part: np.array(values, float) for part, values in points.items()}
        series = {part: values for part, values in series.items() if np.isfinite(values[:, 1]).any()}
        self._chart_width = (FRAME_WIDTH - MARGIN) // max(len(series), 1) - MARGIN
        self._charts = {part: self._render_chart(values) for part, values in series.items()}
        self._image_size: Size | None = None
        self._last_scored: FrameRecord | None = None

    def render_frame(self, record: FrameRecord, images: Mapping[str, Rgb], poses: Mapping[str, Pose | None]) -> Rgb:
        """Render one frame.

        Args:
            record: The frame's record.
            images: By stream, (H, W, 3) uint8 as received.
            poses: By stream, those of the latest scored frame; empty before the first.

        Returns:
            (height, `FRAME_WIDTH`, 3) uint8. The first frame's images determine the height.
        """
        if record.status in SCORED:
            self._last_scored = record
        source_size = next(iter(images.values())).shape[:2]
        scale = IMAGE_SIDE / max(source_size)
        self._image_size = self._image_size or (round(source_size[0] * scale / 2) * 2, round(source_size[1] * scale))
        height, width = self._image_size
        frame = np.empty((2 * TITLE_HEIGHT + height + CHART_HEIGHT + MARGIN, FRAME_WIDTH, 3), np.uint8)
        cv2.rectangle(frame, (0, 0), frame.shape[1::-1], COLORS["page"], cv2.FILLED)
        for column, (stream, image) in enumerate(images.items()):
            left = MARGIN + column * (IMAGE_SIDE + MARGIN) + (IMAGE_SIDE - width) // 2
            resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
            if stream == "perturbed" and (control := poses.get("control")):
                _draw_skeleton(resized, control, scale, COLORS["control"], 1)
            if pose := poses.get(stream):
                _draw_skeleton(resized, pose, scale, COLORS[stream], 2)
            frame[TITLE_HEIGHT : TITLE_HEIGHT + height, left : left + width] = resized
            title = _format_title(stream, record) + ("" if pose or not poses else ": nobody found")
            _draw_text(frame, title, left, 0, COLORS[stream])
        top = 2 * TITLE_HEIGHT + height
        for column, (part, chart) in enumerate(self._charts.items()):
            left = MARGIN + column * (self._chart_width + MARGIN)
            frame[top : top + CHART_HEIGHT, left : left + self._chart_width] = chart
            cursor_x = left + round(float(self._convert_time_to_x(record.time_s)))
            cv2.line(frame, (cursor_x, top), (cursor_x, top + CHART_HEIGHT - 1), COLORS["text"])
            self._draw_caption(frame, part, left, top - TITLE_HEIGHT)
        return frame

    def _draw_caption(self, frame: Rgb, part: Part, left: int, top: int) -> None:
        score = self._last_scored.parts.get(part) if self._last_scored else None
        drift = "not in view" if not score else "lost" if score.drift is None else f"{score.drift:.1f} {self._unit}"
        right = _draw_text(frame, f"{part.title()} drift: {drift}", left, top, COLORS["perturbed"])
        if score and score.floor is not None:
            _draw_text(frame, f"noise: {score.floor:.1f}", right + MARGIN, top, COLORS["muted"])

    def _render_chart(self, series: Array) -> Rgb:
        """`series` is (N, 3): time, drift and floor, with NaN for a missing value."""
        chart = np.full((CHART_HEIGHT, self._chart_width, 3), COLORS["panel"], np.uint8)
        max_value = float(np.nanmax(series[:, 1:])) or 1.0
        for column, color in ((2, COLORS["muted"]), (1, COLORS["perturbed"])):
            y = CHART_HEIGHT - 3 - (CHART_HEIGHT - 34) * series[:, column] / max_value
            points = np.column_stack([self._convert_time_to_x(series[:, 0]), y])
            for segment in np.split(points, np.flatnonzero(np.diff(series[:, 0]) > MAX_LINE_GAP_S) + 1):
                _draw_polyline(chart, segment, color, 1)
        label = f"0 to {max_value:.1f} {self._unit}, over {self._end_s - self._start_s:.1f} s"
        _draw_text(chart, label, 8, -4, COLORS["muted"], 15)
        return chart

    def _convert_time_to_x(self, time_s: Array | float) -> Array:
        return np.asarray((self._chart_width - 1) * (time_s - self._start_s) / (self._end_s - self._start_s or 1))


def _format_title(stream: str, record: FrameRecord) -> str:
    if stream == "control":
        return "Control"
    settings = record.stretch.settings
    labels = [
        f"{key} {settings[key]}" for key in ("attack", "goal", "defense") if settings.get(key) not in (None, "all")
    ]
    labels = [label for label in labels if label != "defense none"]
    return f"Perturbed ({', '.join(labels):.50})" if labels else "Perturbed"


def _draw_skeleton(image: Rgb, pose: Pose, scale: float, color: Color, thickness: int) -> None:
    """Draw over the person or, if the run stored no pixel coordinates, a front view in the image's corner."""
    points = pose.pixels * scale if pose.pixels is not None else None
    if points is None and pose.joint_names:
        hip_center = pose.joints[[pose.joint_names.index(hip) for hip in HIPS]].mean(0)
        points = ((pose.joints - hip_center)[:, :2] + (0.7, 0.9)) * max(image.shape) / 6
    if points is not None:
        joints = zip(pose.joint_names, points, pose.visible, strict=True)
        visible_points = {name: point for name, point, is_visible in joints if is_visible}
        for chain in LIMB_CHAINS:
            chain_points = np.array([visible_points.get(name, (np.nan, np.nan)) for name in chain])
            _draw_polyline(image, chain_points, color, thickness)
    for hand in () if pose.hands_px is None else pose.hands_px * scale:
        for finger in FINGER_CHAINS:
            _draw_polyline(image, hand[finger], color, 1)
    if pose.face_px is not None and thickness > 1:
        x, y = np.nan_to_num(pose.face_px * scale, nan=-1).round().astype(int).T
        inside = (x >= 0) & (x < image.shape[1]) & (y >= 0) & (y < image.shape[0])
        image[y[inside], x[inside]] = color


def _draw_polyline(image: Rgb, points: Array, color: Color, thickness: int) -> None:
    """Draw through (N, 2) points with a precision of 1/16 pixel. A NaN point interrupts the line."""
    segments = np.split(points, np.flatnonzero(np.isnan(points).any(1)))
    finite_segments = (segment[np.isfinite(segment).all(1)] for segment in segments)
    lines = [(16 * segment.clip(-1e4, 1e4)).astype(np.int32) for segment in finite_segments if len(segment)]
    cv2.polylines(image, lines, False, color, thickness, cv2.LINE_AA, 4)


def _draw_text(image: Rgb, text: str, left: int, top: int, color: Color, font_size: int = 20) -> int:
    """Draw one line of text in a strip of `TITLE_HEIGHT` pixels, and return the x of its right end."""
    font = _load_font(font_size)
    clipped_top = max(top, 0)
    strip = image[clipped_top : top + TITLE_HEIGHT, left : left + int(font.getlength(text)) + 2]
    canvas = Image.fromarray(strip)
    ImageDraw.Draw(canvas).text((0, top - clipped_top + TITLE_HEIGHT // 2), text, color, font, anchor="lm")
    strip[:] = np.asarray(canvas)
    return left + int(strip.shape[1])


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
