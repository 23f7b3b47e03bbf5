"""Retargets the default estimator's poses on the demo to the bundled avatar."""

from itertools import islice

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamer.body.avatar import load_avatar
from streamer.body.skeleton import INDEX, SIDES, compute_forward_kinematics
from streamer.estimators.registry import load_estimator
from streamer.sources.demo import DemoSource
from tests.body.poses import compute_angle_degrees, compute_joint_positions, compute_limb_angle_errors

# Frame indices in the demo.
RIGHT_WAVE = 42
OPEN_HANDS = 114
FISTS = 138  # the mouth is also open
LEFT_KNEE = 210
LEFT_WAVE = 264
solve = load_avatar(None).solver


@pytest.fixture(scope="module")
def poses():
    track = load_estimator("mediapipe", "cpu").tracker()
    frames = islice(enumerate(DemoSource().frames()), 0, None, 6)
    return {index: track(frame.rgb, frame.time_s) for index, frame in frames}


def solve_joint_positions(pose):
    return compute_joint_positions(solve.rig, solve(pose).rotations)


def test_limbs_point_within_ten_degrees_of_the_landmarks(poses):
    for pose in poses.values():
        assert (
            max(
                compute_limb_angle_errors(
                    dict(zip(pose.joint_names, pose.joints, strict=True)), solve_joint_positions(pose)
                )
            )
            < 10
        )


def test_left_and_right_are_not_swapped(poses):
    right_wave, left_knee, left_wave = (
        solve_joint_positions(poses[frame]) for frame in (RIGHT_WAVE, LEFT_KNEE, LEFT_WAVE)
    )
    assert right_wave["right_wrist"][1] < right_wave["left_wrist"][1] - 0.3  # y is down
    assert left_wave["left_wrist"][1] < left_wave["right_wrist"][1] - 0.3
    assert left_knee["left_ankle"][1] < left_knee["right_ankle"][1] - 0.1
    assert left_wave["left_wrist"][0] > 0 > left_wave["right_wrist"][0]


def test_a_waving_palm_faces_the_camera(poses):
    for frame, wrist in ((RIGHT_WAVE, "right_wrist"), (LEFT_WAVE, "left_wrist")):
        back_of_hand = compute_forward_kinematics(solve.rig.joints, solve(poses[frame]).rotations)[0][
            INDEX[wrist], :, 1
        ]
        assert compute_angle_degrees(back_of_hand, (0, 0, -1)) < 60


@pytest.mark.parametrize("side", SIDES)
def test_fist_curls_the_fingers(poses, side):
    def compute_curl_angles(frame):
        """Return each finger's flexion in degrees, summed over its three joints, without the thumb."""
        rotation_vectors = Rotation.from_matrix(solve(poses[frame]).rotations).as_rotvec(degrees=True)
        return rotation_vectors[INDEX[f"{side}_index1"] :][:12, 2].reshape(4, 3).sum(1) * (-1 if side == "left" else 1)

    assert compute_curl_angles(OPEN_HANDS).max() < 45
    # The fist is rendered at 240: MediaPipe underestimates the flexion of a small fist.
    assert compute_curl_angles(FISTS).min() > 120
    assert compute_curl_angles(FISTS).mean() > 150


def test_jaw_angle_matches_the_rendered_angle(poses):
    closed, opened = (
        Rotation.from_matrix(solve(poses[frame]).rotations[INDEX["jaw"]]).as_rotvec(degrees=True)
        for frame in (OPEN_HANDS, FISTS)
    )
    assert np.abs(closed).max() < 1
    assert opened == pytest.approx((11, 0, 0), abs=4)  # as rendered


def test_smile_and_brow_weights_follow_the_rendered_face(poses):
    weights = {frame: dict(zip(solve.rig.morphs, solve(pose).expression, strict=True)) for frame, pose in poses.items()}
    assert weights[LEFT_WAVE]["smile"] > weights[LEFT_KNEE]["smile"] + 0.3
    assert weights[FISTS]["brows_up"] > weights[LEFT_KNEE]["brows_up"] + 0.3
