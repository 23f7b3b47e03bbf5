import cv2
import numpy as np
import pytest

from streamer.geometry import Box
from streamer.pose import GroundTruth
from streamer.sources.registry import open_source

DEMO_WIDTH = 640


@pytest.fixture(scope="module")
def two_people(demo_frames):
    """The demo's person on the left, and a smaller copy on the right."""
    rgb = demo_frames[0].rgb
    small = cv2.resize(rgb, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA)
    return np.hstack([rgb, cv2.copyMakeBorder(small, 60, 60, 0, 0, cv2.BORDER_REPLICATE)])


@pytest.fixture(scope="module")
def outdoor_frames(clips):
    """Every third frame of the first four seconds: a man stands on a roof, and a woman walks in from the right."""
    frames = zip(range(120), open_source(str(clips / "sports2d_outdoor_several_people.mp4")).frames(), strict=False)
    size = 960, 540
    return [
        (cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA), frame.time_s)
        for index, frame in frames
        if index % 3 == 0
    ]


def get_side(pose):
    return pose and ("left" if pose.box.centre[0] < DEMO_WIDTH else "right")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("left", "left"),
        ("right", "right"),
        ("largest", "left"),
        ("centre", "left"),
        ("0.8,0.5", "right"),
        ("1,0", None),
    ],
)
def test_a_rule_or_a_point_picks_the_person(mediapipe, two_people, choice, expected):
    assert get_side(mediapipe.following(choice).tracker(body_only=True)(two_people, 0)) == expected
    assert mediapipe.person.choice is None


@pytest.mark.parametrize(("choice", "on_roof"), [("left", True), ("right", False), ("0.8,0.75", False)])
def test_each_of_two_real_people_can_be_chosen(mediapipe, outdoor_frames, choice, on_roof):
    track = mediapipe.following(choice).tracker(body_only=True)
    poses = [track(*frame) for frame in outdoor_frames]
    assert [pose and pose.box.centre[1] < 270 for pose in poses[20:]] == [on_roof] * 20


def test_all_streams_follow_the_choice_that_the_first_one_made(mediapipe, two_people):
    estimator = mediapipe.following("right")
    without_right = two_people.copy()
    without_right[:, DEMO_WIDTH:] = 128
    control = estimator.tracker()
    perturbed = estimator.tracker()
    assert get_side(control(two_people, 0)) == "right"
    assert perturbed(without_right, 0) is None
    assert control(two_people, 0.1).box.compute_iou(perturbed(two_people, 0.1).box) > 0.8


def test_streams_of_the_same_frames_change_person_together(mediapipe, two_people):
    estimator = mediapipe.following("right")
    without_right = two_people.copy()
    without_right[:, DEMO_WIDTH:] = 128
    first = estimator.tracker(body_only=True)
    second = estimator.tracker(body_only=True)
    frames = [(without_right, 0), (two_people, 0.1), (two_people, 0.5)]
    poses = [(first(*frame), second(*frame)) for frame in frames]
    assert [get_side(pose) for pose, _ in poses] == ["left", "left", "right"]
    assert all(np.array_equal(first_pose.joints, second_pose.joints) for first_pose, second_pose in poses)


def test_a_rule_waits_a_second_for_a_person_who_was_lost(mediapipe, two_people):
    track = mediapipe.following("right").tracker(body_only=True)
    without_right = two_people.copy()
    without_right[:, DEMO_WIDTH:] = 128
    frames = [(two_people, 0), (without_right, 0.1), (two_people, 0.3), (without_right, 0.4), (without_right, 1.5)]
    assert [get_side(track(*frame)) for frame in frames] == ["right", None, "right", None, "left"]


def test_the_annotated_person_is_followed_through_frames_without_annotation(mediapipe, two_people, demo_frames):
    left = demo_frames[0].truth[0]
    box = Box(*(0.75 * np.array(left.box) + (DEMO_WIDTH, 60) * 2))
    truth = left, GroundTruth(left.joint_names, left.joints, box, person=1)
    for choice, expected in (("0", "left"), ("1", "right")):
        estimator = mediapipe.following(choice)
        track = estimator.tracker(body_only=True)
        sides = []
        for time_s, annotated in enumerate([(), truth, ()]):
            estimator.person.annotate(time_s, annotated)
            sides.append(get_side(track(two_people, time_s)))
        assert sides == [None, expected, expected]
        assert [annotation.person for annotation in estimator.person.filter_ground_truth(truth)] == [int(choice)]


def test_a_face_can_be_chosen_without_a_body(face_landmarker, clips):
    rgb = next(open_source(str(clips / "intel_asl_again_webcam.mkv")).frames()).rgb
    for choice in ("left", "right"):
        assert get_side(face_landmarker.following(choice).tracker()(np.hstack([rgb, rgb]), 0)) == choice
