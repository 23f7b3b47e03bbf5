"""Chooses the interpolation between the original and the trained weights that is tested and shipped."""

from functools import cache
from pathlib import Path

from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator
from streamer.hardening.checks import measure_fidelity
from streamer.hardening.dataset import DatasetSplit
from streamer.hardening.drop_in import DropInFile
from streamer.hardening.result import BlendSelection
from streamer.hardening.training import Trainer

BLEND_FRACTIONS = tuple(tenths / 10 for tenths in range(10, 0, -1))
MAX_VALIDATION_FRAME_COUNT = 300  # per clip


def select_blend(
    trainer: Trainer, original: Estimator, spec: str, split: DatasetSplit, directory: Path
) -> BlendSelection:
    """Return the blend with the lowest robustness loss that is faithful on `split.validation`, or else the smallest.

    Args:
        trainer: Holds the trained weights, which are unchanged afterwards.
        original: The estimator before hardening.
        spec: The estimator spec of `original`.
        split: Only its validation clips are read.
        directory: A temporary directory for the candidates' files.
    """
    student = trainer.student
    candidate = DropInFile(spec, student.file.path, directory)

    @cache
    def measure_robustness_loss(fraction: float) -> float:
        with trainer.blend_weights(fraction):
            return trainer.measure_robustness_loss(split.validation)

    def is_faithful(fraction: float) -> bool:
        with trainer.blend_weights(fraction):
            candidate.write(student.file.serialize(), overwrite=True)
            slopes = trainer.measure_synthetic_slopes(split.validation)
        blended = load_estimator(candidate.spec, original.device)
        fidelity = measure_fidelity(
            original, blended, student.part, split.validation, slopes, MAX_VALIDATION_FRAME_COUNT
        )
        return not fidelity.list_faults(student.part, original.unit)

    faithful_fraction = next(filter(is_faithful, sorted(BLEND_FRACTIONS, key=measure_robustness_loss)), None)
    fraction = faithful_fraction or min(BLEND_FRACTIONS)
    original_loss = measure_robustness_loss(0)
    return BlendSelection(
        fraction=fraction,
        faithful=faithful_fraction is not None,
        robustness_loss_ratio=measure_robustness_loss(fraction) / original_loss if original_loss else 1,
        chosen_on=[clip.path.resolve().name for clip in split.validation],
        chosen_on_training_clips=split.validates_on_training_clips,
    )
