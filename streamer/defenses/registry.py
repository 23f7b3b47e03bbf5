"""The registry of built-in defenses."""

from streamer.config.plugins import load_plugin
from streamer.defenses.alarm import AlarmFilter
from streamer.defenses.base import Defense
from streamer.defenses.filters import BitDepth, Blur, Coring, Jpeg, Median
from streamer.defenses.multi_crop import Best, Jitter
from streamer.defenses.temporal import Guard, Temporal
from streamer.errors import UserError

DEFENSES: dict[str, type[Defense]] = {
    "none": Defense,
    "guard": Guard,
    "best": Best,
    "jpeg": Jpeg,
    "median": Median,
    "blur": Blur,
    "bit-depth": BitDepth,
    "jitter": Jitter,
    "temporal": Temporal,
    "coring": Coring,
}


def load_defense(spec: str | Defense, seed: int | None = None) -> Defense:
    """Create a defense.

    Args:
        spec: A key of `DEFENSES`, FILE.py:Name, module:Name, or an instance, which is copied.
        seed: Fixes the defense's random draws. None keeps them secret.
    """
    if isinstance(spec, Defense):
        return spec.with_seed(seed)
    if not isinstance(spec, str):
        raise UserError(f"A defence is a name or an instance of a subclass of posedrift.Defense, not {spec!r}.")
    if spec in DEFENSES:
        return DEFENSES[spec]().with_seed(seed)
    if ":" in spec:
        return load_plugin(spec, Defense).with_seed(seed)
    raise UserError(f"There is no defence {spec!r}. Choose from {', '.join(DEFENSES)}, or give FILE.py:Name.")


def select_known_defense(defense: Defense, *, alarm: bool) -> Defense:
    """Return the defense that an adaptive attack targets: `defense`, or the alarm's filter if there is only `alarm`."""
    return AlarmFilter() if alarm and type(defense) is Defense else defense
