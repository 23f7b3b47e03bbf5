"""posedrift's public names. Each is imported when it is first used, so a defence alone needs no torch or WebRTC."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamer.api import RunResult as RunResult
    from streamer.api import run as run
    from streamer.attacks.base import Attack as Attack
    from streamer.attacks.objective import Objective as Objective
    from streamer.audit.api import audit as audit
    from streamer.audit.result import AuditResult as AuditResult
    from streamer.body.avatar import load_avatar as load_avatar
    from streamer.defenses.base import Defense as Defense
    from streamer.defenses.wrapping import Watch as Watch
    from streamer.defenses.wrapping import defend as defend
    from streamer.errors import UserError as UserError
    from streamer.estimators.base import Estimator as Estimator
    from streamer.estimators.base import Outputs as Outputs
    from streamer.estimators.custom.module import ModuleEstimator as ModuleEstimator
    from streamer.estimators.registry import load_estimator as load_estimator
    from streamer.evaluation.api import evaluate as evaluate
    from streamer.evaluation.evaluation import Evaluation as Evaluation
    from streamer.geometry import Box as Box
    from streamer.geometry import Crop as Crop
    from streamer.goals.base import Goal as Goal
    from streamer.goals.base import Keypoints as Keypoints
    from streamer.hardening.job import harden as harden
    from streamer.pose import LIMBS as LIMBS
    from streamer.pose import Pose as Pose
    from streamer.relay.receiver import Receiver as Receiver
    from streamer.relay.sender import Sender as Sender
    from streamer.relay.whip import WhipSession as WhipSession
    from streamer.sources.registry import open_source as open_source

_MODULES = {
    "run": "api",
    "RunResult": "api",
    "audit": "audit.api",
    "AuditResult": "audit.result",
    "evaluate": "evaluation.api",
    "Evaluation": "evaluation.evaluation",
    "UserError": "errors",
    "Goal": "goals.base",
    "Keypoints": "goals.base",
    "Attack": "attacks.base",
    "Objective": "attacks.objective",
    "Defense": "defenses.base",
    "defend": "defenses.wrapping",
    "harden": "hardening.job",
    "Watch": "defenses.wrapping",
    "Estimator": "estimators.base",
    "Outputs": "estimators.base",
    "ModuleEstimator": "estimators.custom.module",
    "load_estimator": "estimators.registry",
    "Pose": "pose",
    "LIMBS": "pose",
    "Box": "geometry",
    "Crop": "geometry",
    "open_source": "sources.registry",
    "load_avatar": "body.avatar",
    "Sender": "relay.sender",
    "Receiver": "relay.receiver",
    "WhipSession": "relay.whip",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'posedrift' has no attribute {name!r}")
    return resolve_name(f"streamer.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
