import pytest
import torch

from streamer.attacks.apgd import list_checkpoints, maximize_score
from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings
from streamer.metrics.limbs import compute_limb_distance_mm


def project_to_unit_ball(point):
    return point / point.norm().clamp(min=1)


def test_the_checkpoints_are_autoattacks():
    assert list_checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]
    assert list_checkpoints(2) == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_the_step_size_shrinks_until_an_interior_maximum_is_reached(seed):
    start, optimum = 0.1 * torch.randn(2, 20, generator=torch.Generator().manual_seed(seed))
    points = []

    def evaluate(point):
        points.append(point)
        return -float((point - optimum).norm()), optimum - point

    best = maximize_score(evaluate, project_to_unit_ball, start, 1, 101)
    assert len(points) == 101
    assert points[1].norm() == pytest.approx(1)  # the first step is twice the radius
    assert max(point.norm() for point in points) <= 1 + 1e-6
    assert (best - optimum).norm() == min((point - optimum).norm() for point in points) < 0.01


def test_apgd_uses_every_query_and_beats_noise(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    clean = mediapipe.tracker(body_only=True)(rgb, 0)

    def measure_attack(attack):
        perturbed = Attacker(AttackSettings(attack=attack, goal="body", queries=6), mediapipe).perturb(rgb)
        poses = (mediapipe.estimate(image, clean.crop) for image in (rgb, perturbed.rgb))
        return compute_limb_distance_mm(*poses), perturbed.stats

    drift_mm, stats = measure_attack("apgd")
    assert (stats.queries, stats.steps, stats.failed_steps) == (6, 6, 0)
    assert drift_mm > 3 * measure_attack("noise")[0]
