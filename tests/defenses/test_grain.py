import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import posedrift
from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings
from streamer.defenses.temporal import Guard

GREY = np.full((480, 640, 3), 128, np.uint8)


def create_face(side):
    return np.array([(320.0, 240.0)]) + side / 2 * np.array([(-1, -1), (1, 1)])


def compute_neighbor_correlation(rgb):
    patch = rgb[220:260, 300:340, 0].astype(float)
    return np.corrcoef(patch[:, 1:].ravel(), patch[:, :-1].ravel())[0, 1]


@pytest.mark.parametrize(("face_side", "cell_size"), [(60, 1), (130, 2), (260, 4)])
def test_grain_cell_scales_with_the_previous_face(face_side, cell_size):
    frames = []

    def estimate(rgb):
        frames.append(rgb)
        return {"face_px": create_face(face_side)}

    guarded = posedrift.defend(estimate, "guard")
    guarded(GREY)
    guarded(GREY)
    correlations = [compute_neighbor_correlation(rgb) for rgb in frames]
    assert correlations == pytest.approx([0, 1 - 1 / cell_size], abs=0.2)


def test_linearization_matches_the_filter_inside_and_outside_a_region():
    guard = Guard().with_landmarks({"face_px": create_face(60)})
    perturbed = GREY.copy()
    perturbed[::10, ::10] += 3
    before, after = (guard.preprocess_frame(rgb, np.random.default_rng(0)).astype(int) for rgb in (GREY, perturbed))
    mask = guard.approximate_backward(perturbed).passthrough_mask
    assert (mask[240, 320] == 1).all() and (mask[40, 40] == 0).all()
    np.testing.assert_array_equal((after - before)[::10, ::10], 3 * mask[::10, ::10])


@given(arrays(float, st.sampled_from([(0, 2), (3, 1), (3, 2), (2, 3, 3)]), elements=st.floats(width=32)))
def test_any_landmarks_give_a_valid_frame(points):
    guard = Guard().with_landmarks({"face_px": points, "hands_px": points})
    filtered = guard.preprocess_frame(GREY[:30, :40], np.random.default_rng(0))
    assert filtered.shape == (30, 40, 3) and abs(filtered.mean() - 128) < 40


def test_adaptive_attack_differentiates_the_filter_of_the_face_region(mediapipe, demo_frames):
    masks = []

    class RecordingGuard(Guard):
        def approximate_backward(self, rgb):
            backward = super().approximate_backward(rgb)
            masks.append(backward.passthrough_mask)
            return backward

    rgb = demo_frames[0].rgb
    settings = AttackSettings(goal="face", start="noise", queries=1)
    Attacker(settings, mediapipe, defense=RecordingGuard()).perturb(rgb, 0)
    columns, rows = mediapipe.tracker()(rgb, 0).face_px.astype(int).T
    assert masks[0][rows, columns].all() and not masks[0].all()
