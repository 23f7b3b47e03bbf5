from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from streamer.body.avatar import load_avatar
from streamer.body.skeleton import (
    CAMERA_TO_BODY_SIGNS,
    FINGER_JOINTS,
    INDEX,
    NAMES,
    SIDES,
    compute_forward_kinematics,
    compute_swing_rotation,
    normalize,
)
from streamer.estimators.mediapipe.body import JOINT_NAMES
from streamer.pose import HIPS, LIMBS, SmplxParameters
from tests.body.poses import (
    compute_angle_degrees,
    compute_joint_positions,
    compute_limb_angle_errors,
    make_pose,
    make_standing_joints,
)

solve = load_avatar(None).solver
rig = solve.rig
seeds = st.integers(0, 2**32 - 1)


def assert_rotations(matrices):
    assert matrices @ matrices.mT == pytest.approx(np.broadcast_to(np.eye(3), matrices.shape), abs=1e-5)
    assert np.linalg.det(matrices) == pytest.approx(1, abs=1e-5)


def compute_hand_landmarks(rotations):
    """Return the posed rig's hand landmarks (2, 21, 3) in camera axes."""
    orientations, positions = compute_forward_kinematics(rig.joints, rotations)
    hands = []
    for side in SIDES:
        points = [positions[INDEX[f"{side}_wrist"]]]
        for finger in ("thumb", "index", "middle", "ring", "pinky"):
            last = INDEX[f"{side}_{finger}3"]
            points += [
                *positions[last - 2 : last + 1],
                positions[last] + orientations[last] @ (rig.joints[last] - rig.joints[last - 1]),
            ]
        hands.append(points)
    return np.array(hands) * CAMERA_TO_BODY_SIGNS


def make_random_body(seed):
    rotations = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 0.5, (53, 3))).as_matrix()
    return {
        name: position for name, position in compute_joint_positions(rig, rotations).items() if name in LIMBS
    }, compute_hand_landmarks(rotations)


def test_the_joints_are_in_the_papers_order():
    assert len(NAMES) == 53
    assert NAMES[:4] == ("pelvis", "left_hip", "right_hip", "spine1")
    assert NAMES[20:23] == ("left_wrist", "right_wrist", "left_index1")
    assert NAMES[22:37:3] == tuple(f"left_{finger}1" for finger in ("index", "middle", "pinky", "ring", "thumb"))
    assert (NAMES[37], NAMES[52]) == ("right_index1", "jaw")


@given(seeds, st.sampled_from([1, -1, 0]))
def test_swing_rotation_maps_start_to_end_including_opposite_vectors(seed, sign):
    start, end = normalize(np.random.default_rng(seed).normal(size=(2, 3)))
    end = sign * start if sign else end
    assert_rotations(compute_swing_rotation(start, end))
    assert compute_swing_rotation(start, end) @ start == pytest.approx(end, abs=1e-5)


@given(seeds)
def test_limb_and_finger_directions_match_the_landmarks(seed):
    points, hands = make_random_body(seed)
    rotations = solve(make_pose(points, hands=hands)).rotations
    assert max(compute_limb_angle_errors(points, compute_joint_positions(rig, rotations))) < 0.1
    for expected, actual in zip(
        *(
            np.diff(landmarks[:, 1:].reshape(10, 4, 3), axis=1)
            for landmarks in (hands, compute_hand_landmarks(rotations))
        ),
        strict=True,
    ):
        assert normalize(actual) == pytest.approx(normalize(expected), abs=1e-3)


@given(seeds, st.floats(0.01, 1000))
def test_similarity_transform_changes_only_the_pelvis_rotation(seed, scale):
    points, hands = make_random_body(seed)
    rotation = Rotation.random(rng=seed).as_matrix()
    moved = {name: scale * rotation @ position + 5 for name, position in points.items()}
    before = solve(make_pose(points, hands=hands))
    after = solve(make_pose(moved, hands=scale * hands @ rotation.T))
    assert after.rotations[1:] == pytest.approx(before.rotations[1:], abs=1e-4)
    assert after.rotations[0] == pytest.approx(
        CAMERA_TO_BODY_SIGNS[:, None] * rotation * CAMERA_TO_BODY_SIGNS @ before.rotations[0], abs=1e-4
    )


@given(seeds)
def test_a_mirrored_person_gives_a_mirrored_avatar(seed):
    points, hands = make_random_body(seed)
    opposite_names = {
        name: name.replace("left", "_").replace("right", "left").replace("__", "right_") for name in NAMES
    }
    mirrored = make_pose(
        {opposite_names[name]: position * (-1, 1, 1) for name, position in points.items()},
        hands=hands[::-1] * (-1, 1, 1),
    )
    before, after = (
        compute_joint_positions(rig, solve(pose).rotations) for pose in (make_pose(points, hands=hands), mirrored)
    )
    for name in NAMES:
        assert after[opposite_names[name]] == pytest.approx(before[name] * (-1, 1, 1), abs=2e-3)


@given(seeds, st.sets(st.sampled_from(LIMBS)))
def test_any_joint_subset_is_solved_and_invisible_joints_equal_missing_ones(seed, missing):
    points, _ = make_random_body(seed)
    missing -= set(HIPS)
    remaining_points = {name: position for name, position in points.items() if name not in missing}
    rotations = solve(make_pose(remaining_points)).rotations
    assert max(compute_limb_angle_errors(remaining_points, compute_joint_positions(rig, rotations)), default=0) < 0.1
    assert rotations == pytest.approx(solve(make_pose(points, hidden=missing)).rotations)


def degenerate_arrays(*shape):
    return arrays(float, shape, elements=st.sampled_from([0, 0.1, -0.1, 1, 1e-12, 1e6, np.nan, np.inf]))


@pytest.mark.filterwarnings("error")
@given(
    degenerate_arrays(33, 3),
    degenerate_arrays(2, 21, 3),
    st.sampled_from([5, 468, 478]).flatmap(lambda n: degenerate_arrays(n, 3)),
    degenerate_arrays(53, 3),
)
def test_degenerate_input_gives_valid_rotations(joints, hands, face, rotation_vectors):
    pose = make_pose(dict(zip(JOINT_NAMES, joints, strict=True)), hands=hands, face=face)
    for candidate in (
        pose,
        replace(pose, smplx=SmplxParameters(rotation_vectors, rotation_vectors[:10, 0], rotation_vectors[:10, 1])),
    ):
        rotations, expression = solve(candidate)
        assert_rotations(rotations)
        assert ((expression >= 0) & (expression <= 1)).all()


def test_no_visible_joints_gives_the_relaxed_pose():
    rotations, expression = solve(make_pose(make_standing_joints(left_wrist=(0.3, -1, 0)), hidden=LIMBS))
    positions = compute_joint_positions(rig, rotations)
    assert rotations[0] == pytest.approx(np.eye(3))
    assert max(compute_limb_angle_errors(make_standing_joints(), positions)) < 20
    assert Rotation.from_matrix(rotations[FINGER_JOINTS]).as_rotvec() == pytest.approx(rig.mean_hand)
    assert positions["left_thumb3"][2] < positions["left_pinky1"][2]  # thumbs forward
    assert not expression.any()


@pytest.mark.parametrize(
    ("joint", "end", "target"), [("elbow", "wrist", (0.32, 0.02)), ("knee", "ankle", (0.12, 0.84))]
)
def test_noise_on_a_straight_limb_does_not_flip_its_twist(joint, end, target):
    noises = np.random.default_rng(0).normal(0, 0.008, (30, 3))
    poses = [make_pose(make_standing_joints(**{f"left_{end}": np.add((*target, 0), noise)})) for noise in noises]
    orientations = [
        compute_forward_kinematics(rig.joints, solve(pose).rotations)[0][INDEX[f"left_{joint}"]] for pose in poses
    ]
    assert (
        np.degrees((Rotation.from_matrix(orientations) * Rotation.from_matrix(orientations[0]).inv()).magnitude()).max()
        < 20
    )


@pytest.mark.parametrize("rotation", [-50, 0, 50])
def test_head_orientation_falls_back_to_the_ears(rotation):
    head_rotation = Rotation.from_euler("y", rotation, degrees=True)
    head = {"left_ear": (0.07, 0, 0), "right_ear": (-0.07, 0, 0), "nose": (0, 0.02, -0.11)}
    rotations = solve(
        make_pose(make_standing_joints(**{name: head_rotation.apply(position) for name, position in head.items()}))
    ).rotations
    forward = compute_forward_kinematics(rig.joints, rotations)[0][INDEX["head"], :, 2] * CAMERA_TO_BODY_SIGNS
    assert compute_angle_degrees(forward, head_rotation.apply((0, 0, -1))) < 2


def test_smplx_parameters_override_landmarks_and_add_the_mean_hand():
    rotation_vectors = np.zeros((53, 3))
    rotation_vectors[0] = (np.pi, 0, 0)
    rotation_vectors[INDEX["left_shoulder"]] = (0, 0, 1.5)
    rotation_vectors[INDEX["jaw"]] = (0.3, 0, 0)
    rotations = solve(
        make_pose(make_standing_joints(), smplx=SmplxParameters(rotation_vectors, np.zeros(10), np.ones(10)))
    ).rotations
    positions = compute_joint_positions(rig, rotations)
    assert rotations[0] == pytest.approx(np.eye(3))  # a rotation by pi about x is upright, facing the camera
    assert positions["left_wrist"][1] < positions["head"][1] < positions["right_wrist"][1]
    actual = Rotation.from_matrix(rotations).as_rotvec()
    assert actual[FINGER_JOINTS] == pytest.approx(rig.mean_hand)
    assert actual[INDEX["jaw"]] == pytest.approx((0.3, 0, 0))
    assert not rotation_vectors[FINGER_JOINTS].any()


def make_pose_without_body(**parts):
    return replace(
        make_pose(make_standing_joints(), **parts), joint_names=(), joints=np.empty((0, 3)), visible=np.empty(0, bool)
    )


def test_blendshapes_drive_the_expression_of_a_face_with_no_body():
    blendshapes = {
        "jawOpen": 0.8,
        "eyeBlinkLeft": 1.2,
        "eyeBlinkRight": np.nan,
        "mouthSmileLeft": 0.5,
        "mouthSmileRight": 0,
    }
    rotations, expression = solve(make_pose_without_body(blendshapes=blendshapes))
    weights = dict(zip(rig.morphs, expression, strict=True))
    assert weights == {"blink_left": 1, "blink_right": 0, "brows_up": 0, "smile": 0.25, "pucker": 0}
    assert Rotation.from_matrix(rotations[INDEX["jaw"]]).as_rotvec(degrees=True) == pytest.approx((20, 0, 0))
    assert max(compute_limb_angle_errors(make_standing_joints(), compute_joint_positions(rig, rotations))) < 20


@given(seeds)
def test_hand_without_a_body_is_raised_and_matches_its_landmarks(seed):
    hands = make_random_body(seed)[1]
    hands[1] = np.nan
    rotations = solve(make_pose_without_body(hands=hands)).rotations
    expected, actual = (
        normalize(np.diff(landmarks[0, 1:].reshape(5, 4, 3), axis=1))
        for landmarks in (hands, compute_hand_landmarks(rotations))
    )
    assert actual == pytest.approx(expected, abs=1e-3)
    positions = compute_joint_positions(rig, rotations)
    assert positions["left_wrist"][1] < positions["left_elbow"][1]
    assert positions["right_wrist"][1] > positions["right_elbow"][1]
