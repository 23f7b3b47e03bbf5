"""Converts poses.jsonl to the poses.npz of a recorded run."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from streamer.arrays import Array
from streamer.pose import Pose
from streamer.runtime.files import write_atomically
from streamer.storage.files import POSE_ARRAYS_FILE
from streamer.storage.poses import STORED_STREAMS, read_pose_lines


def write_pose_arrays(directory: Path, received_count: int) -> None:
    """Write poses.npz, with `received_count` entries per array. Arrays are memory-mapped, so memory use is constant."""
    with write_atomically(directory / POSE_ARRAYS_FILE) as temporary_path, ExitStack() as stack:
        arrays: dict[str, Any] = {}
        joint_names: tuple[str, ...] = ()

        def get_or_create_array(key: str, entry_shape: tuple[int, ...]) -> Array:
            if key not in arrays:
                shape = (received_count, *entry_shape)
                file = stack.enter_context(tempfile.TemporaryFile(dir=directory))
                for _ in range(received_count):  # not sparse: a full disk would kill the process through the mapping
                    file.write(np.full(entry_shape, np.nan, np.float32).tobytes())
                file.flush()
                arrays[key] = np.memmap(file, np.float32, shape=shape) if file.tell() else np.empty(shape, np.float32)
            return np.asarray(arrays[key])

        for frame in read_pose_lines(directory):
            for stream, pose in frame.poses.items():
                joint_names = pose.joint_names if pose else joint_names
                if pose is None or frame.video_index >= received_count:
                    continue
                for key, points in _list_arrays(stream, pose):
                    array = get_or_create_array(key, points.shape)
                    if array.shape[1:] == points.shape:
                        array[frame.video_index] = points
        for stream in STORED_STREAMS:  # these keys exist even if nothing was detected
            get_or_create_array(stream, (len(joint_names), 3))
            get_or_create_array(_get_array_key(stream, "hands_px"), (2, 21, 2))
            get_or_create_array(_get_array_key(stream, "face_px"), (468, 2))
        np.savez_compressed(temporary_path, joint_names=np.array(joint_names, str), **arrays)


def _list_arrays(stream: str, pose: Pose) -> Iterator[tuple[str, Array]]:
    yield stream, pose.joints
    for name in ("hands", "hands_px", "face", "face_px"):
        if (points := getattr(pose, name)) is not None:
            yield _get_array_key(stream, name), points


def _get_array_key(stream: str, name: str) -> str:
    return name if stream == "control" else f"{stream}_{name}"
