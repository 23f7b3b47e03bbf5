import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.defenses.fusion import AlphaBetaFilter, LeftRightFlipFilter, TemporalFusion
from streamer.defenses.temporal import Guard, Temporal
from streamer.pose import LIMBS, compute_flip_indices
from tests.metrics.samples import make_whole_body_pose

POSE = make_whole_body_pose()
TIMES = np.arange(120) / 30


def filter_series(fuse, name, series):
    return np.array([fuse({name: points}, time_s)[name] for time_s, points in zip(TIMES, series, strict=False)])


def measure_delay_ms(defense, frequency_hz):
    """Return the defense's phase delay for a sinusoid of `frequency_hz`."""
    wave = np.exp(2j * np.pi * frequency_hz * TIMES)
    filtered = filter_series(defense.create_fuser(()), "joints", wave.real[:, None, None])[60:, 0, 0]
    return -1000 * np.angle(filtered @ wave[60:].conj()) / (2 * np.pi * frequency_hz)


def test_guard_has_under_half_the_delay_of_the_moving_average():
    assert 0 < measure_delay_ms(Guard(), 1) < 0.5 * measure_delay_ms(Temporal(), 1)


@pytest.mark.parametrize("unit", [1, 1000])
def test_alpha_beta_filter_smooths_jitter_and_passes_a_jump_in_any_unit(unit):
    series = np.random.default_rng(0).normal(size=(120, 20, 3))
    series[100:103] += 12
    result = (
        filter_series(TemporalFusion(lambda _name, points: AlphaBetaFilter(points, 0.05)), "joints", unit * series)
        / unit
    )
    assert result[20:100].std() < 0.7 and result[100].mean() > 11 and abs(result[103].mean()) < 1


def test_body_flip_is_reverted_until_the_timeout():
    flipped = POSE.joints[compute_flip_indices(LIMBS)] + (0, 0, 0.3)
    result = filter_series(LeftRightFlipFilter(LIMBS), "joints", [POSE.joints, *[flipped] * 70])
    assert (result[:59] == POSE.joints).all() and (result[-1] == flipped).all()


def test_gradual_body_rotation_is_not_reverted():
    angles = np.linspace(0, np.pi, 16)[:, None]
    x, y, _ = POSE.joints.T
    series = np.stack([x * np.cos(angles), y + 0 * angles, x * np.sin(angles)], -1)
    assert (filter_series(LeftRightFlipFilter(LIMBS), "joints", series) == series).all()


@pytest.mark.parametrize("name", ["hands", "hands_px"])
@pytest.mark.parametrize("right", [1, np.nan])
def test_swapped_hands_are_reverted(name, right):
    hands = getattr(POSE, name) * np.array([1, right])[:, None, None]
    np.testing.assert_array_equal(filter_series(LeftRightFlipFilter(()), name, [hands, hands[::-1]])[1], hands)


def test_hand_appearing_as_the_other_disappears_is_not_a_swap():
    series = POSE.hands_px * np.array([[1, np.nan], [np.nan, 1]])[..., None, None]
    np.testing.assert_array_equal(filter_series(LeftRightFlipFilter(()), "hands_px", series), series)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([-1, 0, 1e-4, 0.03, 0.2, 9])), max_size=12))
def test_static_pose_is_unchanged_for_any_timestamps_and_hand_losses(frames):
    fuse = Guard().create_fuser(LIMBS)
    time_s = 0
    for lost, elapsed_s in frames:
        time_s += elapsed_s
        landmarks = {"joints": POSE.joints, "hands": POSE.hands * np.array([1, np.nan if lost else 1])[:, None, None]}
        np.testing.assert_equal(fuse(landmarks, time_s), landmarks)


def test_guard_smooths_head_jitter_and_passes_local_motion_of_the_same_amplitude():
    rng = np.random.default_rng(0)
    translation, lid_offset = rng.normal(size=(2, 120))
    series = 50 * rng.normal(size=(468, 3)) + translation[:, None, None]
    series[:, 0, 1] += lid_offset
    result = filter_series(Guard().create_fuser(()), "face", series)
    assert result[:, 1:].mean((1, 2)).std() < 0.85 * translation.std()
    assert np.polyfit(lid_offset, result[:, 0, 1] - result[:, 1, 1], 1)[0] > 0.97


@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), max_size=6))
def test_static_face_is_unchanged_for_any_missing_points(missing_masks):
    series = np.where(np.reshape(missing_masks, (-1, 6, 1)), np.nan, POSE.face[:6])
    np.testing.assert_array_equal(filter_series(Guard().create_fuser(()), "face", series).ravel(), series.ravel())
