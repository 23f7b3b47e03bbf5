"""What holds for every attack, on real networks and the real VAE."""

import numpy as np
import pytest

from streamer.attacks.attacker import Attacker
from streamer.attacks.base import Attack
from streamer.attacks.frames import Observation
from streamer.attacks.registry import LIVE_ATTACKS
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Outputs
from streamer.estimators.registry import load_estimator
from streamer.geometry import Box
from streamer.metrics.limbs import compute_limb_distance_mm
from tests.attacks.measurement import measure_change

pytestmark = pytest.mark.usefixtures("use_resident_vae")
GUIDED_ATTACKS = [name for name in LIVE_ATTACKS if name not in ("uba-b", "noise", "none")]


class CountingEstimator(Estimator):
    """Counts its input images. `gradient_gain` scales its gradients, and None forbids them."""

    def __init__(self, inner, gradient_gain=1.0):
        vars(self).update({name: getattr(inner, name) for name in ("name", "family", "joint_names", "device")})
        self.checksums = {}
        self.inner = inner
        self.gain = gradient_gain
        self.image_count = 0
        self.size = (256, 256)
        self.repeat_edge = True

    def tracker(self, *, body_only=False):
        return self.inner.tracker(body_only=body_only)

    def locate(self, rgb, box):
        return self.inner.locate(rgb, box)

    def estimate(self, rgb, crop):
        self.image_count += 1
        return self.inner.estimate(rgb, crop)

    def network(self):
        assert self.gain is not None, "asked for the estimator's gradients"
        return self

    def __call__(self, crops):
        self.image_count += len(crops)
        crops.register_hook(lambda gradient: self.gain * gradient)
        return Outputs(self.inner.network()(crops).joints)


@pytest.fixture(scope="module")
def lite():
    return load_estimator("mediapipe-lite", "cpu")


@pytest.fixture(scope="module")
def create_attacker(lite):
    """Builds attackers with a small VAE, and without the slowest surrogate."""

    def create_attacker(attack, estimator=lite, **settings):
        options = {"goal": "body", "vae_size": "32x24", "surrogates": "mediapipe"}
        return Attacker(AttackSettings(attack=attack, **options, **settings), estimator)

    return create_attacker


@pytest.mark.parametrize("attack", LIVE_ATTACKS)
def test_the_budget_holds_on_black_white_tiny_and_empty_frames(attack, create_attacker, lite, demo_frames):
    rgb = demo_frames[0].rgb
    pose = lite.tracker()(rgb, 0)
    built_attacker = create_attacker(attack, queries=1)
    black = np.zeros_like(rgb)
    white = np.full_like(rgb, 255)
    for image, box in ((black, pose.box), (white, pose.box), (rgb, Box(320, 200, 322, 201))):
        box_psnr_db, window_psnr_db, max_change = measure_change(
            image, built_attacker.perturb_observation(Observation(image, 0, box, pose)).rgb, box
        )
        assert box_psnr_db >= 47.15 and window_psnr_db >= 37 and max_change <= 16
    assert built_attacker.perturb(black).rgb is black


@pytest.mark.parametrize(("access", "queries"), [("white", 2), ("query", 2), ("transfer", 1), ("white", 0)])
@pytest.mark.parametrize("attack", GUIDED_ATTACKS)
def test_every_query_is_counted_and_only_white_gets_gradients(
    attack, access, queries, create_attacker, lite, demo_frames
):
    counting = CountingEstimator(lite, 1.0 if access == "white" else None)
    rgb = demo_frames[0].rgb
    perturbed = create_attacker(attack, counting, access=access, queries=queries).perturb(rgb)
    expected = 0 if access == "transfer" else min(queries, 1) if attack == "fgsm" else queries
    assert counting.image_count == perturbed.stats.queries == expected
    assert perturbed.stats.failed_steps == 0
    assert 47.15 <= measure_change(rgb, perturbed.rgb, perturbed.box)[0] < 48


def test_a_query_beyond_the_limit_never_reaches_the_estimator(lite, demo_frames):
    class OverLimit(Attack):
        def change(self, objective):
            for _ in range(4):
                objective.gradient(objective.noise())

    for access in ("white", "query"):
        counting = CountingEstimator(lite)
        settings = AttackSettings(access=access, surrogates="mediapipe")
        with pytest.raises(UserError, match=r"OverLimit failed .* the cap is 3"):
            Attacker(settings, counting, attack=OverLimit()).perturb(demo_frames[0].rgb)
        assert counting.image_count == 3


@pytest.mark.parametrize("gain", [0.0, float("nan")])
@pytest.mark.parametrize("attack", GUIDED_ATTACKS)
def test_a_zero_or_nan_gradient_is_a_failed_step(attack, gain, create_attacker, lite, demo_frames):
    rgb = demo_frames[0].rgb
    perturbed = create_attacker(attack, CountingEstimator(lite, gain), queries=1).perturb(rgb)
    assert (perturbed.stats.steps, perturbed.stats.failed_steps) == (1, 1)
    assert 47.15 <= measure_change(rgb, perturbed.rgb, perturbed.box)[0] < 48


@pytest.mark.parametrize("name", ["mediapipe", "mediapipe-lite", "mediapipe-heavy"])
def test_the_surrogates_leave_out_the_estimator_and_its_family_is_named(name, lite):
    estimator = CountingEstimator(lite)
    estimator.name = name
    provenance = Attacker(AttackSettings(goal="body", access="query", start="noise"), estimator).get_provenance()
    assert len(provenance["surrogates"]) == 2 and name not in provenance["surrogates"]
    assert provenance["surrogates_share_family"]


@pytest.mark.parametrize("attack", ["stream", "uba", "pgd", "fgsm"])
def test_a_guided_attack_moves_its_own_crop_further_than_noise(attack, create_attacker, lite, demo_frames):
    rgb = demo_frames[0].rgb
    clean = lite.tracker()(rgb, 0)
    drifts = [
        compute_limb_distance_mm(
            clean, lite.estimate(create_attacker(name).perturb(rgb, crop=clean.crop).rgb, clean.crop)
        )
        for name in (attack, "noise")
    ]
    assert drifts[0] > 2 * drifts[1]
