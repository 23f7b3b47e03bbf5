import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamer.attacks import image_ops
from streamer.attacks.budget import Budget
from streamer.attacks.grid_perturbation import attenuate_to_budget
from streamer.attacks.noise import add_noise
from streamer.attacks.projection import project_to_budget
from streamer.geometry import Box
from streamer.metrics.visibility import compute_window_psnr_db
from streamer.runtime.tensors import move_to_device
from tests.attacks.measurement import measure_change

CHANGE_PATTERNS = {
    "noise": lambda random, shape: random.normal(size=shape),
    "signs": lambda random, shape: random.choice([-1, 1], shape),
    "flat": lambda random, shape: np.ones(shape),
    "heavy tails": lambda random, shape: random.normal(size=shape) * random.lognormal(0, 2, shape[1])[:, None],
    "patch": lambda random, shape: random.choice([-1, 1], shape) * (np.arange(shape[1]) < 9)[:, None],
    "spike": lambda random, shape: 1e6 * (np.arange(np.prod(shape)) == 0).reshape(shape),
    "zero": lambda random, shape: np.zeros(shape),
    "nan": lambda random, shape: np.where(random.random(shape) < 0.01, np.nan, 1),
    "infinite": lambda random, shape: np.where(random.random(shape) < 0.01, np.inf, 1),
}


def project_change(rgb, change, box, psnr_db, **options):
    return project_to_budget(*move_to_device((rgb, change, Budget.from_psnr(psnr_db, box, **options)), "cpu")).numpy()


def create_frame(level, random):
    return random.integers(0, 256, (64, 64, 3), np.uint8) if level is None else np.full((64, 64, 3), level, np.uint8)


@pytest.mark.parametrize("pattern", CHANGE_PATTERNS)
@given(st.sampled_from([0, 255, None]), st.integers(1, 64), st.integers(1, 64), st.floats(20, 70), st.integers(0, 99))
def test_both_limits_hold_on_any_frame(pattern, level, width, height, psnr_db, seed):
    random = np.random.default_rng(seed)
    box = Box(0, 0, width, height)
    rgb = create_frame(level, random)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_ops, "USE_OPENCV", bool(seed % 2))
        perturbed = project_change(rgb, CHANGE_PATTERNS[pattern](random, (3, 64, 64)), box, psnr_db)
    box_psnr_db, min_window_psnr_db, max_change = measure_change(rgb, perturbed, box)
    assert box_psnr_db >= psnr_db - 1e-6 and min_window_psnr_db >= psnr_db - 10.15 - 1e-6 and max_change <= 16
    assert psnr_db - 10.15 - 1e-6 <= compute_window_psnr_db(rgb, perturbed) <= min_window_psnr_db + 1e-4


@pytest.mark.parametrize("pattern", CHANGE_PATTERNS)
@given(st.sampled_from([0, 255, None]), st.integers(17, 64), st.integers(17, 64), st.floats(20, 70), st.integers(0, 99))
def test_both_limits_hold_after_a_moved_perturbation_is_attenuated(pattern, level, width, height, psnr_db, seed):
    random = np.random.default_rng(seed)
    box = Box(0, 0, width, height)
    rgb = create_frame(level, random)
    levels = np.nan_to_num(3 * CHANGE_PATTERNS[pattern](random, (64, 64, 3))).clip(-16, 16).astype(np.int8)
    attenuate_to_budget(levels, Budget.from_psnr(psnr_db, box))
    perturbed = (rgb + levels.astype(int)).clip(0, 255).astype(np.uint8)
    assert measure_change(rgb, perturbed, box)[0] >= psnr_db - 1e-6
    assert compute_window_psnr_db(rgb, perturbed) >= psnr_db - 10.15 - 1e-6


@given(st.sampled_from([0, 255, None]), st.integers(1, 64), st.integers(1, 64), st.integers(0, 99))
def test_the_floor_keeps_to_the_same_limits(level, width, height, seed):
    random = np.random.default_rng(seed)
    box = Box(0, 0, width, height)
    psnr_db = (30, 47.15)[seed % 2]
    rgb = create_frame(level, random)
    box_psnr_db, min_window_psnr_db, max_change = measure_change(rgb, add_noise(rgb, box, psnr_db, random), box)
    assert box_psnr_db >= psnr_db - 1e-6 and min_window_psnr_db >= psnr_db - 10.15 and max_change <= 16


@pytest.mark.parametrize("level", [128, 255])
@pytest.mark.parametrize("pattern", ["noise", "signs", "heavy tails", "floor"])
@pytest.mark.parametrize("psnr_db", [40, 47.15, 55])
def test_the_budget_is_used_despite_rounding_clipping_and_windows(pattern, psnr_db, level):
    rgb = np.full((200, 200, 3), level, np.uint8)
    box = Box(20, 20, 180, 180)
    random = np.random.default_rng(0)
    if pattern == "floor":
        perturbed = add_noise(rgb, box, psnr_db, random)
    else:
        perturbed = project_change(rgb, CHANGE_PATTERNS[pattern](random, (3, 200, 200)), box, psnr_db)
    assert psnr_db <= measure_change(rgb, perturbed, box)[0] < psnr_db + 0.2


def test_a_change_in_one_small_region_is_attenuated_unless_windows_have_no_limit():
    rgb = np.full((100, 100, 3), 128, np.uint8)
    box = Box(0, 0, 100, 100)
    change = torch.zeros(3, 100, 100)
    change[:, 40:60, 40:60] = torch.randn(3, 20, 20, generator=torch.manual_seed(0))
    assert 37 <= measure_change(rgb, project_change(rgb, change, box, 47.15), box)[1] < 37.6
    box_psnr_db, min_window_psnr_db, _ = measure_change(
        rgb, project_change(rgb, change, box, 47.15, limit_windows=False), box
    )
    assert 47.15 <= box_psnr_db < 47.35 and min_window_psnr_db < 34
