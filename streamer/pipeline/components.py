"""The pipeline's components that a caller may pass as objects instead of naming them in the settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

from streamer.config.plugins import wrap_user_code_errors
from streamer.defenses.base import Defense
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.registry import resolve_estimator
from streamer.goals.base import Goal

if TYPE_CHECKING:
    from streamer.attacks.base import Attack

COMPONENTS = ("estimator", "goal", "attack", "defense")


@dataclass(frozen=True)
class Components:
    """A field that is None is loaded from its name in the settings."""

    estimator: Estimator | None = None
    goal: Goal | None = None
    attack: Attack | None = None
    defense: Defense | None = None
    attacked: Estimator | None = None  # a second instance of `estimator`, which lets the attack run on its own thread

    @classmethod
    def from_objects(cls, objects: Mapping[str, Any], device: str) -> Self:
        """Validate a user's objects.

        Args:
            objects: Instances or classes, by the names in `COMPONENTS`. The estimator may be any supported model.
            device: "cpu" or "cuda", for the estimator.
        """
        validated: dict[str, Any] = {
            name: resolve_estimator(value, device) if name == "estimator" else _instantiate_component(name, value)
            for name, value in objects.items()
        }
        return cls(**validated)


def is_object(value: object) -> bool:
    """Return False for None, a name or a path."""
    return not (value is None or isinstance(value, str | os.PathLike))


def get_component_name(component: object) -> str:
    """Return the name under which settings and results list an object."""
    return str(getattr(component, "__name__", type(component).__name__))


def _instantiate_component(name: str, value: Any) -> Any:
    base = resolve_name(f"streamer.{name}s.base:{name.capitalize()}")  # lazy, since `Attack` imports torch
    if isinstance(value, type) and issubclass(value, base):
        with wrap_user_code_errors(f"{value.__name__}() failed"):
            return value()
    if not isinstance(value, base):
        raise UserError(f"{name} takes a name or a posedrift.{base.__name__}, not a {type(value).__name__}.")
    return value
