"""Writes motion as BVH on the default avatar's skeleton: meters, y up, facing z."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.avatar import load_avatar
from streamer.body.humanoid import HUMANOID_BONES
from streamer.body.skeleton import NAMES, PARENTS, compute_joint_offsets, normalize
from streamer.pose import Pose

EULER_ORDER = "ZXY"  # intrinsic rotations
END_SITE_LENGTH_M = 0.025  # from the last joint of a chain to its end
MAX_INTERPOLATED_GAP_S = 0.5  # over a longer gap the pose is held, since the motion in between is unknown


def write_bvh(file: TextIO, frame_indices: Sequence[int], frame_time_s: float, poses: Iterable[Pose | None]) -> None:
    """Write the hierarchy and the motion.

    Args:
        file: Open for writing.
        frame_indices: The BVH frame of each pose, ascending. Missing frames are interpolated.
        frame_time_s: The duration of one frame.
        poses: In meters. None: nobody was detected, and the previous pose is held.
    """
    solver = load_avatar().solver
    joint_offsets = compute_joint_offsets(solver.rig.joints)
    joint_order = list(_traverse_depth_first(0))
    file.writelines(f"{line}\n" for line in ("HIERARCHY", *_format_joint(0, joint_offsets)))
    file.write(f"MOTION\nFrames: {frame_indices[-1] + 1}\nFrame Time: {frame_time_s:.9f}\n")
    line_format = " ".join([*(f"{meters:.6f}" for meters in joint_offsets[0]), *["%.3f"] * 3 * len(NAMES)]) + "\n"
    keyframes = (pose and Rotation.from_matrix(solver(pose).rotations[joint_order]) for pose in poses)
    unwrapped_angles = np.zeros(3 * len(NAMES))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # the angles still represent the rotation
        for rotations in _interpolate_frames(frame_indices, keyframes, round(MAX_INTERPOLATED_GAP_S / frame_time_s)):
            angles = rotations.as_euler(EULER_ORDER, degrees=True).ravel()
            # A jump from 180 to -180 degrees would play as a full rotation.
            unwrapped_angles += (angles - unwrapped_angles + 180) % 360 - 180
            file.write(line_format % tuple(unwrapped_angles))


def _interpolate_frames(
    frame_indices: Sequence[int], keyframes: Iterable[Rotation | None], max_gap: int
) -> Iterator[Rotation]:
    """Yield the rotations of every frame, filling gaps of up to `max_gap` frames by spherical interpolation."""
    previous_index = -1
    previous = Rotation.identity(len(NAMES))
    for index, keyframe in zip(frame_indices, keyframes, strict=False):  # a run in progress may have more poses
        if (gap := index - previous_index) <= 0:
            continue
        rotations = previous if keyframe is None else keyframe
        if previous_index < 0:
            previous = rotations
        for step in range(1, gap):
            yield previous if gap > max_gap else previous * (previous.inv() * rotations) ** (step / gap)
        yield rotations
        previous_index = index
        previous = rotations


def _list_children(joint: int) -> list[int]:
    return [child for child, parent in enumerate(PARENTS) if parent == joint]


def _traverse_depth_first(joint: int) -> Iterator[int]:
    yield joint
    for child in _list_children(joint):
        yield from _traverse_depth_first(child)


def _format_offset(offset: Array) -> str:
    return "OFFSET {:.6f} {:.6f} {:.6f}".format(*offset)


def _format_joint(joint: int, joint_offsets: Array) -> Iterator[str]:
    """Yield the hierarchy's lines for `joint` and its descendants."""
    channels = " ".join(f"{axis}rotation" for axis in EULER_ORDER)
    if joint:
        lines = [_format_offset(joint_offsets[joint]), f"CHANNELS 3 {channels}"]
    else:  # the root's position is only in its channels: importers differ on whether they add its offset to those
        lines = [_format_offset(np.zeros(3)), f"CHANNELS 6 Xposition Yposition Zposition {channels}"]
    child_lines = [line for child in _list_children(joint) for line in _format_joint(child, joint_offsets)]
    lines += child_lines or [
        "End Site",
        "{",
        f"\t{_format_offset(END_SITE_LENGTH_M * normalize(joint_offsets[joint]))}",
        "}",
    ]
    yield f"{'JOINT' if joint else 'ROOT'} {HUMANOID_BONES[NAMES[joint]]}"
    yield from ("{", *(f"\t{line}" for line in lines), "}")
