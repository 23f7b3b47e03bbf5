import subprocess
import sys

import pytest

from streamer.attacks.attacker import Attacker
from streamer.attacks.base import Attack
from streamer.attacks.paper_attack import PaperAttack
from streamer.attacks.registry import ATTACKS, get_attack_options
from streamer.config.settings import AttackSettings
from streamer.metrics.limbs import compute_limb_distance_mm


def test_listing_the_options_imports_no_large_library():
    code = "import sys, streamer.config.settings; print({'torch', 'numpy', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_settings_hold_exactly_the_options_that_some_attack_reads():
    assert set().union(*map(get_attack_options, ATTACKS)) == set(AttackSettings.model_fields)
    assert get_attack_options("mine.py:Attack") == set(AttackSettings.model_fields)
    assert "vae_size" in get_attack_options("pgd") - get_attack_options("noise")


def test_a_users_attack_gets_the_goals_score_and_only_the_papers_attacks_its_loss(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    clean = mediapipe.tracker()(rgb, 0)

    def measure_objective(base):
        class Recording(base):
            def change(self, objective):
                change = 8 * objective.noise()
                self.value = float(objective(change))
                return change

            def is_bounded(self, config):
                return False

        attack = Recording()
        perturbed = Attacker(AttackSettings(goal="body"), mediapipe, attack=attack).perturb(rgb, crop=clean.crop)
        return attack.value, compute_limb_distance_mm(clean, mediapipe.estimate(perturbed.rgb, clean.crop)) / 1000

    value, mean_distance_m = measure_objective(Attack)
    assert value == pytest.approx(mean_distance_m, rel=0.2)
    value, mean_distance_m = measure_objective(PaperAttack)
    assert 0.6 < value / (12 * mean_distance_m**2) < 3
