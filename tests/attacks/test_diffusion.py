"""On a tiny random pipeline, which shows the mechanics and nothing of the attacks' real strength."""

import numpy as np
import pytest
import torch

from streamer.attacks.attacker import Attacker
from streamer.attacks.diffusion import model as diffusion
from streamer.attacks.diffusion.aca import MAX_LATENT_CHANGE, Aca
from streamer.attacks.diffusion.attention import record_attention
from streamer.attacks.diffusion.diffattack import DiffAttack
from streamer.attacks.objective import Objective
from streamer.attacks.registry import check_attack_name
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.registry import load_estimator
from streamer.evaluation.api import evaluate
from streamer.metrics.limbs import compute_limb_distance_mm
from streamer.metrics.visibility import compute_psnr_db, compute_squared_error
from streamer.sources.registry import open_source
from tests.attacks.tiny_diffusion import write_pipeline
from tests.datasets.trees import write_demo

pytest.importorskip("transformers", reason="needs the diffusion extra")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    return str(write_pipeline(tmp_path_factory.mktemp("pipeline")))


@pytest.fixture(scope="module")
def scene():
    estimator = load_estimator("mediapipe", "cpu")
    rgb = next(open_source("demo").frames()).rgb
    return estimator, rgb, estimator.tracker(body_only=True)(rgb, 0.0)


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    return [f"3dpw:{write_demo(tmp_path_factory.mktemp('still'), 1)}"]


@pytest.fixture
def short_schedule(monkeypatch):
    """ACA's 50 steps run in the inversion test; five keep the others quick."""
    monkeypatch.setattr(Aca, "schedule_length", 5)
    monkeypatch.setattr(Aca, "inversion_depth", 5)


def measure_round_trip(model, attack):
    """How far inversion moves the latent and how far from it denoising ends, as fractions of its norm."""
    image = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    inversion = diffusion.invert_image(
        model, image, attack.schedule_length, attack.inversion_depth, attack.guidance_scale, attack.learning_rate
    )
    latent = model.encode(image)
    return [
        float((end - latent).norm() / latent.norm()) for end in (inversion.start, inversion.denoise(inversion.start))
    ]


@pytest.mark.parametrize(("attack", "tolerance"), [(Aca, 0.03), (DiffAttack, 0.003)])
def test_inversion_and_denoising_return_to_the_starting_latent(pipeline, attack, tolerance):
    inversion_distance, reconstruction_error = measure_round_trip(diffusion.load_diffusion(pipeline, "cpu"), attack)
    assert reconstruction_error < tolerance < inversion_distance / 20


def test_fitting_the_empty_prompt_closes_the_gap_that_guidance_opens(pipeline, short_schedule, monkeypatch):
    model = diffusion.load_diffusion(pipeline, "cpu")
    fitted = measure_round_trip(model, Aca)[1]
    monkeypatch.setattr(diffusion, "MAX_FIT_STEP_COUNT", 0)
    assert fitted < 0.9 * measure_round_trip(model, Aca)[1]


def test_attention_maps_come_from_the_prompted_pass_alone_and_carry_gradients(pipeline):
    model = diffusion.load_diffusion(pipeline, "cpu")
    latent = torch.randn(1, 4, 4, 4, requires_grad=True)
    with record_attention(model) as maps:
        for embedding in (model.empty, model.prompt):
            model.predict_noise(latent, torch.tensor(1), embedding)
    model.predict_noise(latent, torch.tensor(1), model.prompt)
    assert [tuple(layer.shape) for layer in maps.structure + maps.word] == [(1, 16, 16), (16,)]
    assert torch.autograd.grad(maps.average_word_maps().var(), latent)[0].any()


@pytest.mark.parametrize("unbounded", [True, False])
@pytest.mark.parametrize("attack", ["aca", "diffattack"])
def test_each_attack_raises_the_pose_distance_over_its_steps(
    pipeline, scene, short_schedule, attack, unbounded, monkeypatch
):
    estimator, rgb, clean = scene
    scores = []
    score = Objective.__call__
    monkeypatch.setattr(Objective, "__call__", lambda *arguments: scores.append(score(*arguments)) or scores[-1])

    def run_attack(queries):
        settings = AttackSettings(attack=attack, queries=queries, diffusion_model=pipeline, unbounded=unbounded)
        scores.clear()
        perturbed = Attacker(settings, estimator).perturb(rgb, crop=clean.crop)
        return [score.sqrt().item() for score in scores], perturbed

    distances, perturbed = run_attack(4)
    assert (perturbed.stats.queries, perturbed.stats.failed_steps) == (4, 0)
    assert max(distances) > 1.1 * distances[0]
    assert (compute_psnr_db(compute_squared_error(rgb, perturbed.rgb), perturbed.box.area) < 47.15) == unbounded
    before, after = (
        compute_limb_distance_mm(clean, estimator.estimate(frame, clean.crop))
        for frame in (run_attack(0)[1].rgb, perturbed.rgb)
    )
    assert after > before


def test_aca_keeps_the_latent_within_its_bound(pipeline, scene, short_schedule):
    image = torch.rand(1, 3, 16, 16)
    inversion = diffusion.invert_image(
        diffusion.load_diffusion(pipeline, "cpu"), image, schedule_length=5, depth=5, guidance=1, learning_rate=0.01
    )
    latent = Aca().optimize_latent(inversion, inversion.start, image, lambda decoded: 100 * decoded.sum(), 5)
    assert np.isclose((latent - inversion.start).abs().max(), MAX_LATENT_CHANGE)


def test_eval_has_both_rows_of_each_with_psnr_and_ssim(pipeline, still, short_schedule, tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.evaluation.report.section.build_charts", lambda *_: [])  # for speed
    attacks = {"attack": ["aca", "diffattack"], "queries": [1], "diffusion_model": pipeline}
    rows = evaluate(still, way="paper", out=tmp_path, **attacks).results[2:]
    assert [(row.attack, row.settings["unbounded"]) for row in rows] == [
        (attack, unbounded) for attack in attacks["attack"] for unbounded in (True, False)
    ]
    for row in rows:
        assert (row.metrics["psnr_db"].value >= 47.15) != row.settings["unbounded"]
        assert 0 < row.metrics["ssim"].value < 1
    assert "| diffattack, t=1, unbounded | white |" in (tmp_path / "tables.md").read_text()


@pytest.mark.parametrize("attack", ["aca", "diffattack"])
def test_a_live_run_refuses_them_with_the_reason(attack):
    with pytest.raises(UserError, match="too slow for a stream"):
        check_attack_name(attack, live=True)


def test_a_missing_or_wrong_model_is_refused_before_any_work(still, tmp_path):
    for name, cause in ((None, "--diffusion-model"), (str(tmp_path), "Cannot load the diffusion model")):
        with pytest.raises(UserError, match=cause):
            evaluate(still, attack="aca", diffusion_model=name, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
