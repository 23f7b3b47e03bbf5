import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.attacks.attacker import Attacker
from streamer.attacks.grid_perturbation import interpolate_crop
from streamer.attacks.keyframes import Keyframe, render_frame, repeat_perturbation
from streamer.attacks.stats import AttackStats
from streamer.config.settings import AttackSettings
from streamer.geometry import Crop
from streamer.metrics.measures import compute_lip_gap
from tests.attacks.measurement import measure_change


@pytest.fixture(scope="module")
def keyframes(mediapipe, demo_frames):
    attacker = Attacker(AttackSettings(start="noise"), mediapipe, live=True)
    return [attacker.compute_keyframe(frame.rgb, frame.time_s) for frame in demo_frames[20:40:4]]


def test_only_the_first_keyframe_uses_all_queries_and_every_part_is_refined(keyframes):
    assert [keyframe.stats.queries for keyframe in keyframes] == [3, 1, 1, 1, 1]
    assert set(sum((keyframe.stats for keyframe in keyframes[1:]), AttackStats()).part_steps) == {
        "body",
        "hands",
        "face",
    }


@pytest.mark.parametrize("has_following", [True, False])
@pytest.mark.parametrize("index", [33, 34, 35, 36])
def test_a_rendered_frame_uses_the_budget_and_keeps_to_it(index, has_following, keyframes, demo_frames):
    frame = demo_frames[index]
    rendered = render_frame(frame.rgb, frame.time_s, keyframes[3], keyframes[4] if has_following else None, 47.15)
    box_psnr_db, window_psnr_db, max_change = measure_change(frame.rgb, rendered.rgb, rendered.box)
    assert 47.15 <= box_psnr_db < 47.5 and window_psnr_db >= 37 and max_change <= 16


def test_the_perturbation_follows_a_person_who_moves_further_than_optical_flow_reaches(mediapipe, demo_frames):
    images = [np.roll(demo_frames[20].rgb, shift, 1) for shift in (0, 20, 50)]
    attacker = Attacker(AttackSettings(start="noise", goal="open-mouth"), mediapipe, live=True)
    previous = attacker.compute_keyframe(images[0], 0)
    following = attacker.compute_keyframe(images[2], 0.5)._replace(is_restart=False)
    expected = np.roll(render_frame(images[0], 0, previous, None, 47.15).rgb.astype(float) - images[0], 20, 1)

    def correlate_with_expected(following):
        change = render_frame(images[1], 0.2, previous, following, 47.15).rgb.astype(float) - images[1]
        return np.corrcoef(change.ravel(), expected.ravel())[0, 1]

    assert correlate_with_expected(following) > 0.4 > correlate_with_expected(None)


def test_a_frame_nearer_to_a_keyframe_with_nobody_is_unchanged(keyframes, demo_frames):
    rgb = demo_frames[20].rgb
    empty = Keyframe(None, None, AttackStats(), keyframes[0].time_s + 1)
    assert render_frame(rgb, keyframes[0].time_s + 0.9, keyframes[0], empty, 47.15).rgb is rgb
    assert render_frame(rgb, keyframes[0].time_s + 0.1, keyframes[0], empty, 47.15).box == keyframes[0].box


@given(st.floats(-math.pi, math.pi), st.floats(-3, 3), st.floats(0, 1))
def test_a_crop_turns_the_shorter_way(angle, turn, fraction):
    end = Crop(10, 0, 6, 6, math.remainder(angle + turn, math.tau))
    crop = interpolate_crop(Crop(0, 0, 2, 2, angle), end, fraction)
    assert crop == pytest.approx((10 * fraction, 0, 2 + 4 * fraction, 2 + 4 * fraction, angle + fraction * turn))


def test_a_face_that_returns_starts_from_the_universal_perturbation(mediapipe, demo_frames):
    rgb = demo_frames[20].rgb
    attacker = Attacker(AttackSettings(start="noise", goal="open-mouth", queries=1), mediapipe, live=True)
    keyframes = [attacker.compute_keyframe(rgb, index / 5) for index in range(10)]
    assert attacker.compute_keyframe(np.zeros_like(rgb), 2).box is None
    returned = attacker.compute_keyframe(rgb, 2.2)
    clean = mediapipe.predict_crops(mediapipe.tracker()(rgb, 0))

    def measure_lip_gap(keyframe):
        return compute_lip_gap(mediapipe.estimate_like(render_frame(rgb, 0, keyframe, None, 47.15).rgb, clean).face)

    assert returned.is_restart
    assert measure_lip_gap(returned) > 1.3 * measure_lip_gap(keyframes[0])


def test_a_repeated_perturbation_keeps_to_the_budget(keyframes, demo_frames):
    previous, frame = demo_frames[34:36]
    rendered = render_frame(previous.rgb, previous.time_s, keyframes[3], keyframes[4], 47.15)
    repeated = repeat_perturbation(frame.rgb, previous.rgb, rendered)
    box_psnr_db, window_psnr_db, _ = measure_change(frame.rgb, repeated.rgb, repeated.box)
    assert 47.15 <= box_psnr_db < 47.5 and window_psnr_db >= 37
