from dataclasses import replace

import numpy as np
import pytest

from streamer.metrics.fidelity import compute_clean_fidelity, has_enough_motion
from streamer.metrics.landmarks import project_to_image
from streamer.metrics.measures import FACE_LAYOUTS, OUTER_EYE_CORNERS
from tests.metrics.samples import HANDS, make_face_pose, make_pose, make_whole_body_pose


@pytest.mark.parametrize("seed", range(3))
def test_slope_is_the_least_squares_slope_within_each_clip(seed):
    generator = np.random.default_rng(seed)
    reference_gaps = generator.uniform(0, 10, (2, 15)) + np.array([[5], [30]])
    gaps = 0.6 * reference_gaps + generator.uniform(0, 2, (2, 15)) + np.array([[9], [0]])
    clips = [
        zip(map(make_face_pose, clip_reference), map(make_face_pose, clip), strict=True)
        for clip_reference, clip in zip(reference_gaps, gaps, strict=True)
    ]
    fidelity = compute_clean_fidelity(clips, "mm")["lip_gap"]
    x, y = ((values - values.mean(1, keepdims=True)).ravel() for values in (reference_gaps, gaps))
    assert (fidelity.motion_slope, fidelity.motion_std) == pytest.approx((x @ y / (x @ x), x.std()))
    assert fidelity.mean_error == pytest.approx(np.abs(gaps - reference_gaps).mean())


def test_losses_are_counted_and_a_still_reference_has_too_little_motion():
    reference = make_whole_body_pose()
    one_hand = make_whole_body_pose(hands=np.stack([HANDS[0], np.full((21, 3), np.nan)]))
    pairs = [(reference, reference), (reference, one_hand), (reference, None), (None, reference)]
    fidelity = compute_clean_fidelity([pairs], "mm")
    assert (fidelity["body"].lost_fraction, fidelity["hands"].lost_fraction) == pytest.approx((1 / 3, 1 / 2))
    assert fidelity["body"].mean_error == 0 and not has_enough_motion("body", fidelity["body"])


def test_2d_estimator_is_compared_in_fractions_of_the_size():
    references = [make_pose(index / 20) for index in range(10)]
    pairs = [(pose, project_to_image(replace(pose, pixels=pose.pixels + np.array([43, 0])))) for pose in references]
    body = compute_clean_fidelity([pairs], "px", across_models=True)["body"]
    assert (body.mean_error, body.motion_slope) == pytest.approx((0.1, 1))


@pytest.mark.parametrize("point_count", [98, 99])
def test_2d_faces_with_different_point_lists_are_compared_in_their_translation(point_count):
    still = make_face_pose()
    pairs = [
        (
            replace(still, face_px=still.face_px + 4 * index),
            project_to_image(replace(still, face_px=still.face_px[:point_count] + index)),
        )
        for index in range(10)
    ]
    assert compute_clean_fidelity([pairs], "px", across_models=True)["face"].motion_slope == pytest.approx(0.25)


def test_a_frozen_2d_face_does_not_follow_a_roll_about_its_center():
    still = make_face_pose()
    meshes = np.random.default_rng(0).normal(0, 20, (10, 468, 2))
    frozen = project_to_image(replace(still, face_px=still.face_px[:98]))
    pairs = [(replace(still, face_px=mesh - mesh.mean(0)), frozen) for mesh in meshes]
    face = compute_clean_fidelity([pairs], "px", across_models=True)["face"]
    assert face.motion_slope == pytest.approx(0) and face.motion_std > 0.1


@pytest.mark.parametrize(("point_count", "gain", "expected_slope"), [(478, 1, 1), (478, 0, 0), (500, 1, None)])
def test_3d_faces_with_different_point_lists_are_compared_by_common_points(point_count, gain, expected_slope):
    still = make_face_pose()
    meshes = np.random.default_rng(0).normal(0, 0.01, (10, 500, 3))
    pairs = [(replace(still, face=mesh[:468]), replace(still, face=gain * mesh[:point_count])) for mesh in meshes]
    face = compute_clean_fidelity([pairs], "mm", across_models=True)["face"]
    assert face.motion_slope == pytest.approx(expected_slope)
    assert (face.mean_error is None) == (expected_slope is None)


def test_every_face_layout_has_eye_corners():
    assert OUTER_EYE_CORNERS.keys() == FACE_LAYOUTS.keys() >= {66, 68, 98}
    assert all(max(np.max(layout.lips), np.max(layout.lids)) < count for count, layout in FACE_LAYOUTS.items())
