import numpy as np
import pytest

from streamer.body.bvh import write_bvh
from streamer.reporting.export.frame_clock import FrameClock
from tests.body.exported_motion import compute_max_bone_angle, estimate_demo_poses, read_bvh
from tests.body.poses import compute_angle_degrees, make_pose, make_standing_joints


def export_and_read(directory, times, poses):
    with (directory / "motion.bvh").open("w") as file:
        clock = FrameClock(times)
        write_bvh(file, [clock.get_frame_index(time_s) for time_s in times], clock.frame_time_s, poses)
    return read_bvh(directory / "motion.bvh")


def test_pymotion_reads_the_exported_limbs_and_fingers(tmp_path):
    poses = estimate_demo_poses()
    frame_time, frames = export_and_read(tmp_path, np.arange(len(poses)) / 25, poses)
    assert frame_time == pytest.approx(0.04)
    for pose, positions in zip(poses, frames, strict=True):
        assert compute_max_bone_angle(pose, positions) < 3
    assert (
        frames[0]["LeftHand"][0] > 0 > frames[0]["RightHand"][0]
    )  # facing the camera, the left hand is on the image's right


def test_dropped_frames_are_interpolated_and_outages_hold_the_pose(tmp_path):
    lowered, extended = (
        make_pose(make_standing_joints(left_elbow=elbow)) for elbow in ((0.18, -0.2, 0), (0.48, -0.5, 0))
    )
    _, frames = export_and_read(tmp_path, np.array([0, 1, 3, 4, 24]) / 10, [lowered, lowered, extended, None, lowered])
    angles = [
        compute_angle_degrees(positions["LeftLowerArm"] - positions["LeftUpperArm"], (0, 1, 0)) for positions in frames
    ]
    assert 30 < angles.pop(2) < 60
    assert angles == pytest.approx([0, 0, *[90] * 21, 0], abs=0.5)


def test_single_frame_exports(tmp_path):
    assert len(export_and_read(tmp_path, [2.0], [make_pose(make_standing_joints())])[1]) == 1
