"""Hardens one part end to end: dataset, training, output file, checks and report."""

import os
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import Progress

from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator
from streamer.evaluation.private_directory import create_private_directory
from streamer.hardening import checks
from streamer.hardening.blending import select_blend
from streamer.hardening.dataset import DatasetSplit, load_dataset
from streamer.hardening.drop_in import DropInFile
from streamer.hardening.report import check_report_paths, read_results, write_report
from streamer.hardening.result import HardeningResult
from streamer.hardening.settings import HardeningSettings
from streamer.hardening.student import Student
from streamer.hardening.training import Trainer
from streamer.runtime.devices import resolve_device
from streamer.runtime.files import check_output_path, escape_control_characters, write_atomically
from streamer.runtime.weights import compute_sha256
from streamer.storage.files import wrap_write_errors

CHECKPOINT_INTERVAL_S = 20
LOCK_FILENAME = ".harden.lock"
StrPath = str | os.PathLike[str]


def harden(clips: StrPath | Sequence[StrPath], *, part: str, out: StrPath, **options: Any) -> HardeningResult:
    """Fine-tune one part's network adversarially, test it, and write it with its report.

    Repeating an interrupted or failed call resumes it. Only a result that passes gets the original's file name.

    Args:
        clips: Videos and directories of photos, without labels.
        part: `face`, `hands` or `body`.
        out: The output directory. A file in it that `harden` did not write, or a finished model, needs `overwrite`.
        **options: The other options of `posedrift harden`.

    Returns:
        The report's figures. `passed` is False if the network is unfaithful, or removes too little forced movement.
    """
    settings = HardeningSettings.parse_options(clips=clips, part=part, out=out, **options)
    check_report_paths(settings.out, overwrite=settings.overwrite)
    device = resolve_device(settings.device)
    original = load_estimator(settings.estimator, device)
    with lock_output_directory(settings.out):
        return _run_job(settings, original, device)


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Create `output_directory` and lock it, or raise `UserError` if another command holds the lock."""
    with ExitStack() as stack:
        with wrap_write_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(output_directory / LOCK_FILENAME, timeout=0))
            except Timeout:
                raise UserError(
                    f"Another harden command is writing to {output_directory}. Wait for it, or choose another --out."
                ) from None
        yield


def _run_job(settings: HardeningSettings, original: Estimator, device: str) -> HardeningResult:
    console = Console(stderr=True, markup=False, highlight=False)
    student, teacher = (Student(original, settings.part) for _ in range(2))
    drop_in = DropInFile(settings.estimator, student.file.path, settings.out)
    checkpoint = Checkpoint(settings, student)
    if drop_in.original_path.resolve() == drop_in.path.parent.resolve() / drop_in.path.name:
        raise UserError(f"{drop_in.path} is the original model, which harden never replaces. Choose another --out.")
    if checkpoint.state is None:
        check_output_path(drop_in.path, overwrite=settings.overwrite)
        if drop_in.rejected_path.name not in read_results(settings.out):
            check_output_path(drop_in.rejected_path, overwrite=settings.overwrite)
    with console.status("Reading the footage"):
        split = load_dataset(settings.clips, settings.hold_out, original, settings.part).reserve_validation_clips()
    console.print(escape_control_characters(f"Held out: {', '.join(clip.path.name for clip in split.held_out)}"))
    trainer = Trainer(student, teacher, split.training, seed=settings.seed, device=device)
    if checkpoint.state:
        trainer.load_state(checkpoint.state)
        if drop_in.has_content(student.file.serialize()):  # earlier versions wrote it before they tested it
            drop_in.path.replace(drop_in.rejected_path)
        check_output_path(drop_in.path, overwrite=settings.overwrite)
    with Progress(console=console, disable=not console.is_terminal) as progress:
        _train(trainer, settings, checkpoint, progress)
    result, content = _test_best_blend(settings, trainer, original, split, checkpoint, console)
    check_report_paths(settings.out, overwrite=settings.overwrite)  # again, since training takes minutes
    if result.passed:
        drop_in.write(content, overwrite=settings.overwrite)
        drop_in.rejected_path.unlink(missing_ok=True)
    else:
        drop_in.write_rejected(content)
        result.file = drop_in.rejected_path.name
    write_report(settings.out, result)
    if result.passed:
        checkpoint.path.unlink()
    return result


def _test_best_blend(
    settings: HardeningSettings,
    trainer: Trainer,
    original: Estimator,
    split: DatasetSplit,
    checkpoint: Checkpoint,
    console: Console,
) -> tuple[HardeningResult, bytes]:
    """Choose a blend and test it on the held-out clips, outside `settings.out`. Return its result and its network."""
    device = resolve_device(settings.device)
    with create_private_directory() as directory:
        console.print("Choosing the blend")
        blend = select_blend(trainer, original, settings.estimator, split, directory / "blends")
        with trainer.blend_weights(blend.fraction):
            content = trainer.student.file.serialize()
            synthetic_slopes = trainer.measure_synthetic_slopes(split.held_out)
        candidate = DropInFile(settings.estimator, trainer.student.file.path, directory / "candidate")
        candidate.write(content)
        hardened = load_estimator(candidate.spec, device)
        fidelity = checks.measure_fidelity(original, hardened, settings.part, split.held_out, synthetic_slopes)
        console.print(f"Auditing the original, and the blend of {blend.fraction:g}")
        audit, trials = checks.run_audits(settings, candidate.spec, split.held_out, original.unit, directory / "audit")
    result = HardeningResult(
        part=settings.part,
        file=candidate.path.name,
        original=original.name,
        unit=original.unit,
        strength=settings.training_strength,
        samples=trainer.sample_count,
        minutes=checkpoint.wall_s / 60,
        processor_minutes=checkpoint.cpu_s / 60,
        device=device,
        fidelity=fidelity,
        trials=trials,
        audit=audit,
        blend=blend,
        coverage_gaps=split.list_coverage_gaps(settings.part, original.unit),
        trained_on=[(clip.path.resolve().name, len(clip.samples)) for clip in split.training],
        held_out=[clip.path.name for clip in split.held_out],
    )
    return result, content


class Checkpoint:
    """The training state and elapsed time, saved in the output directory. It contains no image of the clips."""

    def __init__(self, settings: HardeningSettings, student: Student) -> None:
        self.path = settings.out / f"unfinished-{settings.part}.pt"
        self.wall_s = self.cpu_s = 0.0
        clips = [[str(clip.resolve()) for clip in paths] for paths in (settings.clips, settings.hold_out)]
        self._job_key = [*clips, compute_sha256(student.file.path), settings.training_strength, settings.seed]
        self.state: dict[str, Any] | None = None
        if self.path.is_symlink():
            check_output_path(self.path, overwrite=settings.overwrite)
        if self.path.exists():
            try:
                job_key, wall_s, cpu_s, state = torch.load(self.path, "cpu", weights_only=True)
            except OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError:
                raise UserError(f"{self.path} is damaged. Delete it to start again.") from None
            if job_key == self._job_key:
                self.wall_s = wall_s
                self.cpu_s = cpu_s
                self.state = state
            elif not settings.overwrite:
                raise UserError(
                    f"{self.path} is from a training with other clips or settings. Repeat that command to resume it, "
                    "or give --overwrite to start again."
                )

    def save(self, trainer: Trainer) -> None:
        with write_atomically(self.path) as temporary_path:
            torch.save((self._job_key, self.wall_s, self.cpu_s, trainer.get_state()), temporary_path)


def _train(trainer: Trainer, settings: HardeningSettings, checkpoint: Checkpoint, progress: Progress) -> None:
    def get_progress() -> float:
        return (
            trainer.sample_count / settings.samples if settings.samples else checkpoint.wall_s / 60 / settings.minutes
        )

    if checkpoint.state:
        progress.console.print(f"Resuming at {min(get_progress(), 1):.0%}")
    checkpoint.save(trainer)
    task = progress.add_task("Training", total=1)
    saved_s = checkpoint.wall_s
    while get_progress() < 1:
        wall_start_s = time.perf_counter()
        cpu_start_s = time.process_time()
        decile = int(10 * get_progress())
        trainer.step(get_progress(), settings.training_strength)
        checkpoint.wall_s += time.perf_counter() - wall_start_s
        checkpoint.cpu_s += time.process_time() - cpu_start_s
        progress.update(task, completed=get_progress())
        if not progress.console.is_terminal and int(10 * get_progress()) > decile:
            progress.console.print(f"Training: {min(get_progress(), 1):.0%}, {trainer.sample_count} samples")
        if checkpoint.wall_s - saved_s > CHECKPOINT_INTERVAL_S or get_progress() >= 1:
            checkpoint.save(trainer)
            saved_s = checkpoint.wall_s
