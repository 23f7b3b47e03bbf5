import pytest

from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings


@pytest.fixture(scope="session")
def videos(mediapipe, demo_frames):
    """The demo's first 16 frames as sent, by attack name."""

    def perturb_frames(attack):
        attacker = Attacker(AttackSettings(attack=attack, start="noise"), mediapipe)
        return [attacker.perturb(frame.rgb, frame.time_s).rgb for frame in demo_frames[:16]]

    return {attack: perturb_frames(attack) for attack in ("none", "noise", "stream")}
