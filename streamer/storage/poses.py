"""Encodes and decodes poses.jsonl."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from streamer.body.expression import compute_expression_weights
from streamer.geometry import Box, Crop
from streamer.metrics.frame_record import FrameRecord, StreamPoses
from streamer.pose import Pose, SmplxParameters
from streamer.storage.files import PARSE_ERRORS, POSES_FILE, read_lines

STORED_STREAMS = ("control", "perturbed")
MAX_LINE_BYTES = 1024 * 1024
# The arrays of a `Pose` that are stored, and their decimals: 0.1 mm and 0.1 px, or in a recorded run 0.01.
DEFAULT_DECIMALS = {"joints": 4, "pixels": 1, "hands": 4}
RECORDED_DECIMALS = {"joints": 5, "pixels": 2, "hands": 5, "hands_px": 2, "face": 5, "face_px": 2}


class StoredFrame(NamedTuple):
    """The poses of one scored frame. Without `--record` they have no `face`, `face_px` or `hands_px`."""

    frame: int
    time_s: float
    video_index: int  # in the recordings, which hold every received frame
    poses: dict[str, Pose | None]  # by stream
    expressions: dict[str, dict[str, float]]  # by stream: weights that were computed before the face mesh was discarded


class PoseEncoder:
    """Encodes the lines of poses.jsonl. The first line with a pose also has the joint names."""

    def __init__(self, *, is_recorded: bool) -> None:
        self._decimals = RECORDED_DECIMALS if is_recorded else DEFAULT_DECIMALS
        self._has_written_names = False

    def encode_line(self, record: FrameRecord, video_index: int, poses: StreamPoses) -> bytes:
        line: dict[str, Any] = {"frame": record.frame, "time_s": record.time_s, "video_index": video_index}
        if (any_pose := poses.control or poses.perturbed) and not self._has_written_names:
            line["joint_names"] = any_pose.joint_names
            self._has_written_names = True
        for stream, pose in zip(STORED_STREAMS, (poses.control, poses.perturbed), strict=True):
            line[stream] = self._encode_pose(pose) if pose else None
        return to_json(line, inf_nan_mode="null") + b"\n"

    def _encode_pose(self, pose: Pose) -> dict[str, Any]:
        fields = {
            name: _round_to_list(array, decimals)
            for name, decimals in self._decimals.items()
            if (array := getattr(pose, name)) is not None
        }
        fields |= {"visible": np.asarray(pose.visible, int).tolist(), "sure": bool(pose.sure)}
        fields |= {"box": _round_to_list(pose.box, 2), "crop": _round_to_list(pose.crop, 4)}
        if pose.smplx:
            fields["smplx"] = {name: _round_to_list(array, 5) for name, array in asdict(pose.smplx).items()}
        for name, weights in (("blendshapes", pose.blendshapes), ("expression", compute_expression_weights(pose))):
            if weights:
                fields[name] = {key: round(float(weight), 4) for key, weight in weights.items()}
        return fields


def _round_to_list(values: Any, decimals: int) -> Any:
    return np.asarray(values, float).round(decimals).tolist()


def read_pose_lines(directory: Path, frame_indices: Container[int] | None = None) -> Iterator[StoredFrame]:
    """Yield the frames in a run's poses.jsonl, or only those in `frame_indices`. Corrupt lines are skipped."""
    joint_names: tuple[str, ...] = ()
    for text in read_lines(directory / POSES_FILE, MAX_LINE_BYTES):
        with suppress(*PARSE_ERRORS):
            header = from_json(text[: text.index(b',"control":')] + b"}")  # much faster than parsing the whole line
            joint_names = tuple(header.get("joint_names", joint_names))
            if frame_indices is not None and header["frame"] not in frame_indices:
                continue
            line = from_json(text)
            poses = {name: _decode_pose(line[name], joint_names) if line[name] else None for name in STORED_STREAMS}
            expressions = {name: (line[name] or {}).get("expression", {}) for name in STORED_STREAMS}
            yield StoredFrame(line["frame"], line["time_s"], line["video_index"], poses, expressions)


def _decode_pose(fields: dict[str, Any], joint_names: tuple[str, ...]) -> Pose:
    arrays: dict[str, Any] = {name: np.array(fields[name], np.float32) for name in RECORDED_DECIMALS if name in fields}
    smplx = {name: np.array(values, np.float32) for name, values in fields.get("smplx", {}).items()}
    return Pose(
        joint_names,
        arrays.pop("joints").reshape(len(joint_names), 3),
        np.array(fields["visible"], bool),
        Box(*fields["box"]),
        Crop(*fields["crop"]),
        smplx=SmplxParameters(**smplx) if smplx else None,
        sure=fields["sure"],
        blendshapes=fields.get("blendshapes"),
        **arrays,
    )
