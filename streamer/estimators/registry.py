"""Loads an estimator from the value of `--estimator`."""

import difflib
from pathlib import Path

from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.custom import factory
from streamer.estimators.mediapipe import loading as mediapipe
from streamer.estimators.mediapipe.estimator import VARIANTS
from streamer.estimators.wholebody import variants as wholebody

BUILTIN_NAMES = [*VARIANTS, *wholebody.VARIANTS]
SPEC_FORMS = "NAME:CHECKPOINT, FILE.onnx, FILE.tflite, FILE.task, FOLDER or module:factory"


def load_estimator(spec: str, device: str) -> Estimator:
    """Load an estimator, downloading its weights if necessary.

    Args:
        spec: One of `BUILTIN_NAMES`, or a string in one of the `SPEC_FORMS`.
        device: `cpu` or `cuda`.

    Raises:
        UserError: `spec` names no estimator, or its files are invalid.
    """
    if mediapipe.is_mediapipe_spec(spec):
        return mediapipe.load_mediapipe(spec, device)
    if spec.partition(":")[0].lower() in wholebody.VARIANTS:
        from streamer.estimators.wholebody.estimator import load_wholebody_estimator

        return load_wholebody_estimator(spec, device)
    if spec.lower().endswith((".onnx", ".tflite")):
        from streamer.estimators.custom.model_file import FileEstimator

        return FileEstimator(Path(spec).expanduser(), device)
    if ":" in spec:
        return factory.load_factory_estimator(spec, device)
    if spec.lower().endswith(".py"):
        raise UserError(f"Name the class or function in that file too, as in {spec}:MyEstimator.")
    suggestion = "".join(
        f" Did you mean {name}?" for name in difflib.get_close_matches(spec.lower(), BUILTIN_NAMES, n=1)
    )
    raise UserError(
        f"There is no estimator {spec!r}.{suggestion} Give one of {', '.join(BUILTIN_NAMES)}, {SPEC_FORMS}."
    )


def resolve_estimator(source: object, device: str) -> Estimator:
    """Return the estimator for `source`: a spec, a path, an `Estimator`, a factory, or a factory's model."""
    if isinstance(source, str | Path):
        return load_estimator(str(source), device)
    return source if isinstance(source, Estimator) else factory.create_from_object(source, device)
