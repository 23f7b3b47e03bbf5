import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamer.attacks.attacker import Attacker
from streamer.attacks.grid import Grid, LumaPyramid, create_crop_over_box
from streamer.attacks.stream.loop import warp_and_initialize
from streamer.attacks.stream.plan import PartLimits, PartPlan, PerturbationState
from streamer.attacks.stream.subgoal_selector import RETRY_QUERY_COUNT, SubgoalSelector
from streamer.attacks.vae import Vae
from streamer.config.settings import AttackSettings
from streamer.defenses.base import Defense
from streamer.geometry import Box
from streamer.goals.base import Subgoal

pytestmark = pytest.mark.usefixtures("use_resident_vae")
SMALL_VAE = {"vae_size": "32x24", "queries": 1}


def run_selector(selector, scores, query_count):
    """Return the subgoal of each query, where `scores` gives what each subgoal achieves."""
    goals = []
    for _ in range(query_count):
        goals.append(selector.goal)
        selector.observe_score(scores[selector.goal])
    return "".join(goals)


def create_selector(names, min_score):
    return SubgoalSelector([Subgoal(name, min_score, 10) for name in names])


def create_grid(rgb, box, size):
    return Grid.from_crops([create_crop_over_box(box, size)], size, LumaPyramid(rgb))


def test_a_subgoal_that_works_is_kept_without_trials():
    assert set(run_selector(create_selector("abc", 1), {"a": 3, "b": 9, "c": 9}, 1000)) == {"a"}


def test_if_no_subgoal_reaches_its_minimum_the_best_is_kept_and_the_others_are_retried():
    goals = run_selector(create_selector("abc", 5), {"a": 1, "b": 3, "c": 2}, RETRY_QUERY_COUNT + 40)
    assert goals[:RETRY_QUERY_COUNT] == "a" * 10 + "b" * 10 + "c" * 10 + "b" * (RETRY_QUERY_COUNT - 30)
    assert "a" in goals[RETRY_QUERY_COUNT:]


@pytest.mark.parametrize("later_score", [2, float("nan")])
def test_a_subgoal_that_has_stopped_working_is_abandoned(later_score):
    selector = create_selector("ab", 1)
    assert set(run_selector(selector, {"a": 20}, 50)) == {"a"}
    assert run_selector(selector, {"a": later_score, "b": 6}, 50).endswith("b" * 30)


def test_cells_follow_the_image(demo_frames):
    rgb = demo_frames[0].rgb
    previous, current = (create_grid(image, Box(240, 100, 400, 300), (100, 80)) for image in (rgb, np.roll(rgb, 6, 1)))
    assert np.median(np.arange(80) - current.compute_source_positions(previous)[0, :, :, 0]) == pytest.approx(
        3, abs=0.3
    )


def test_cells_stay_on_their_surface_when_the_crop_moves_and_the_grid_is_resized(demo_frames):
    previous = create_grid(demo_frames[0].rgb, Box(240, 100, 400, 300), (100, 80))
    current = create_grid(demo_frames[0].rgb, Box(246, 100, 406, 300), (50, 40))
    offsets = current.compute_source_positions(previous)[0, :, :, 0] - 2 * np.arange(40)
    assert np.median(offsets) == pytest.approx(3, abs=0.6)


def test_it_restarts_at_a_scene_cut_but_not_at_a_small_jump(mediapipe, demo_frames):
    attacker = Attacker(AttackSettings(goal="body", **SMALL_VAE), mediapipe)
    rgb = demo_frames[0].rgb
    images = [demo_frames[2].rgb, rgb, rgb // 2, rgb // 2]
    assert [attacker.perturb(image, index / 30).stats.vae_seeds for index, image in enumerate(images)] == [1, 0, 1, 0]


@pytest.mark.parametrize(("reseed_every", "expected"), [(0, 1), (1, 4), (2, 2)])
def test_the_vae_runs_as_often_as_requested(reseed_every, expected, mediapipe, demo_frames):
    attacker = Attacker(AttackSettings(goal="body", reseed_every=reseed_every, **SMALL_VAE), mediapipe)
    assert sum(attacker.perturb(frame.rgb, frame.time_s).stats.vae_seeds for frame in demo_frames[:4]) == expected


@given(st.integers(0, 999), st.floats(-1, 1))
def test_a_later_initialization_does_not_weaken_the_perturbation(seed, cosine):
    """Strength is the component along the latest gradient. An orthogonal initialization must add nothing."""
    samples = torch.randn(3 * 8 * 8, 3, generator=torch.Generator().manual_seed(seed))
    gradient, orthogonal, other = torch.linalg.qr(samples).Q.T.reshape(3, 1, 3, 8, 8)
    state = PerturbationState(0.6 * gradient + 0.8 * orthogonal, gradient, {})
    positions = torch.stack(torch.meshgrid(torch.arange(8.0), torch.arange(8.0), indexing="xy"), -1)[None]
    limits = PartLimits(torch.ones(1, 1, 1, 1), torch.ones(1, 1, 8, 8), torch.full((1, 1, 1), 9.0), 2)

    def initialize_values(initialization):
        plan = PartPlan(state, positions, initialization, torch.zeros(1, 1, 1, 1), limits, {}, {}, 0, [])
        return warp_and_initialize(plan).values

    initialization = cosine * gradient + (1 - cosine**2) ** 0.5 * other
    assert (initialize_values(initialization) * gradient).sum() >= 0.6 + 0.1 * cosine**2 - 1e-4
    assert torch.allclose(initialize_values(other), state.values, atol=1e-4)


def create_live_attacker(estimator, on_residual):
    class ObservedVae(Vae):
        def compute_residual(self, crop):
            on_residual()
            return np.ones((3, *crop.shape[:2]), np.float32)

    settings = AttackSettings(goal="body", queries=1)
    return Attacker(settings, estimator, vae=ObservedVae(settings, "cpu", module="unused"), live=True)


def test_no_live_frame_waits_for_the_vae_and_its_residual_is_used_when_ready(mediapipe, demo_frames):
    released = threading.Event()
    rgb = demo_frames[0].rgb
    attacker = create_live_attacker(mediapipe, released.wait)
    early = [attacker.compute_keyframe(rgb, index / 30).stats for index in range(2)]
    released.set()
    assert [(stats.steps, stats.vae_seeds) for stats in early] == [(1, 0), (1, 0)]
    assert any(attacker.compute_keyframe(rgb, index / 30).stats.vae_seeds for index in range(2, 500))


def test_live_scene_cuts_seldom_request_another_residual(mediapipe, demo_frames):
    requests = threading.Semaphore(0)
    rgb = demo_frames[0].rgb
    attacker = create_live_attacker(mediapipe, requests.release)
    assert any(attacker.compute_keyframe(rgb, index / 100).stats.vae_seeds for index in range(500))
    assert requests.acquire(blocking=False)
    assert attacker.compute_keyframe(rgb // 2, 10).stats.steps == 1 and not requests.acquire(timeout=0.2)
    attacker.compute_keyframe(rgb, 31)
    assert requests.acquire(timeout=30)


def test_only_a_lockstep_run_on_the_vae_announces_a_wait(mediapipe):
    def get_notice(live, **options):
        return Attacker(AttackSettings(goal="body", **options), mediapipe, live=live).preparation_notice

    assert "VAE" in get_notice(False)
    assert get_notice(True) == get_notice(False, start="noise") == ""


@pytest.mark.parametrize(("queries", "expected"), [(5, (4, 2)), (1, (1, 1))])
def test_each_gradient_sample_is_a_query_with_its_own_draw_of_the_defense(queries, expected, mediapipe, demo_frames):
    draws = []

    class RecordingDefense(Defense):
        def filter(self, rgb):
            draws.append(rgb)
            return rgb

    settings = AttackSettings(goal="body", start="noise", queries=queries, gradient_samples=2)
    stats = Attacker(settings, mediapipe, defense=RecordingDefense()).perturb(demo_frames[0].rgb).stats
    assert (stats.queries, stats.steps) == expected
    assert len(draws) == stats.queries
