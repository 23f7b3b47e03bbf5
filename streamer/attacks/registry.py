"""Attacks by name."""

from pkgutil import resolve_name

from streamer.attacks.base import Attack
from streamer.attacks.config import AttackConfig
from streamer.errors import UserError

ATTACKS = {  # MODULE:CLASS under streamer.attacks
    "stream": "stream.attack:Stream",
    "uba": "uba:Uba",
    "uba-a": "uba:PixelNoiseUba",
    "uba-b": "uba:LatentNoiseOnly",
    "uba-c": "uba:LatentUba",
    "fgsm": "signed:Fgsm",
    "pgd": "signed:Pgd",
    "apgd": "apgd:Apgd",
    "noise": "unguided:Noise",
    "none": "unguided:NoAttack",
    "aca": "diffusion.aca:Aca",
    "diffattack": "diffusion.diffattack:DiffAttack",
}
OFFLINE_ATTACKS = ("aca", "diffattack")  # they take minutes per frame
LIVE_ATTACKS = [name for name in ATTACKS if name not in OFFLINE_ATTACKS]


def check_attack_name(spec: str, *, live: bool = False) -> None:
    """Raise UserError unless `spec` is a plugin or a built-in attack that is usable (in a stream, if `live`)."""
    if spec not in ATTACKS and ":" not in spec:
        names = ", ".join(LIVE_ATTACKS if live else ATTACKS)
        raise UserError(f"There is no attack {spec!r}. Choose from {names}, or give FILE.py:Name.")
    if live and spec in OFFLINE_ATTACKS:
        raise UserError(f"{spec} runs a diffusion model for minutes on each frame, too slow for a stream. Use `eval`.")


def load_attack(spec: str) -> Attack:
    """Return the attack for a built-in name, FILE.py:Name or module:Name."""
    check_attack_name(spec)
    if spec in ATTACKS:
        attack: Attack = resolve_name(f"streamer.attacks.{ATTACKS[spec]}")()
        return attack
    from streamer.config.plugins import load_plugin

    return load_plugin(spec, Attack)


def list_config_types() -> list[type[AttackConfig]]:
    """Return the built-in attacks' configs, without those that another one inherits."""
    config_types = dict.fromkeys(filter(None, (load_attack(name).config_type for name in ATTACKS)))
    return [each for each in config_types if sum(issubclass(other, each) for other in config_types) == 1]


def get_attack_options(spec: str) -> frozenset[str]:
    """Return the names of the options that an attack reads. A plugin may read those of any built-in attack."""
    config_type = load_attack(spec).config_type if spec in ATTACKS else None
    config_types = [config_type] if config_type else list_config_types()
    return frozenset(name for each in config_types for name in each.model_fields)
