"""The unit of work: one clip under conditions that share computation. It may run on another machine."""

import shutil
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from streamer.attacks.attacker import Attacker
from streamer.config.parsing import COMPONENT_OPTIONS
from streamer.config.settings import Settings
from streamer.datasets.dataset import Recording
from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator
from streamer.evaluation.dataset_loading import iterate_clip_frames
from streamer.evaluation.judge import run_judge
from streamer.evaluation.memory import track_peak_memory
from streamer.evaluation.options import EvaluationOptions, Way
from streamer.evaluation.outcome import ClipOutcome
from streamer.evaluation.private_directory import create_private_directory
from streamer.evaluation.samples import add_sample, match_annotation, process_single_images
from streamer.pipeline.components import Components
from streamer.pipeline.frames import ProcessedFrame
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pipeline.provenance import dump_redacted_settings, get_software_provenance
from streamer.pipeline.single_image import SingleImagePipeline
from streamer.pipeline.stage_cache import StageCache
from streamer.pipeline.threads import set_torch_threads
from streamer.sources.base import Frame
from streamer.storage.files import wrap_write_errors
from streamer.storage.run_writer import RunWriter


class Task(NamedTuple):
    """One condition on a job's clip."""

    key: str  # in the `OutcomeStore`
    settings: Settings
    is_judged: bool
    run_name: str  # of its recorded run's directory
    runs_directory: Path | None  # where that directory is kept; None discards it

    def is_recording_missing(self) -> bool:
        """Return whether the run is to be kept, but its directory does not exist."""
        return self.runs_directory is not None and not (self.runs_directory / self.run_name).exists()


class Job(NamedTuple):
    way: Way
    clip: Recording
    tasks: Sequence[Task]  # all have the same estimator and frame size; `--way paper` has one
    lead_in: int
    crop_scale: float  # of the estimator's crop, for `--way paper`
    judge_command: list[str]
    options: EvaluationOptions


class _RunRecording:
    """Writes the scored frames of `clip` to `directory`, as `run --every-frame --record` would."""

    def __init__(self, directory: Path, scheduler: LockstepScheduler, clip: Recording) -> None:
        update = {"record": True, "every_frame": True, "frames": len(clip.scored_indices), "vae_cache": None}
        config = dump_redacted_settings(scheduler.settings.model_copy(update=update))
        provenance = scheduler.get_provenance() | get_software_provenance()
        self.writer = RunWriter(directory, config | {"provenance": provenance})
        self._recorder = self.writer.create_recorder()
        self._fps = clip.frame_reader.fps

    def add_frame(self, processed: ProcessedFrame) -> None:
        self.writer.add(processed.record, processed.poses)
        received = processed.received
        images = processed.frame.rgb, processed.sent.rgb, received["control"], received["perturbed"]
        self._recorder.add(images, self._fps)


class _TaskState(NamedTuple):
    task: Task
    scheduler: LockstepScheduler
    recording: _RunRecording | None
    outcome: ClipOutcome


@lru_cache(maxsize=2)
def load_cached_estimator(spec: str, device: str, instance_index: int = 0) -> Estimator:
    """Return the estimator `spec`, reused across jobs. Each `instance_index` gives a separate instance."""
    return load_estimator(spec, device)


def load_components(settings: Settings, objects: Mapping[str, object]) -> Components:
    """Return the estimator, and those of the user's `objects` whose labels occur in `settings`."""
    selected = {name: objects[label] for name in COMPONENT_OPTIONS if (label := getattr(settings, name)) in objects}
    components = Components.from_objects(selected, settings.device)
    estimator = components.estimator or load_cached_estimator(settings.estimator, settings.device)
    return replace(components, estimator=estimator)


def run_job(job: Job) -> Iterator[tuple[str, ClipOutcome]]:
    """Yield the cache key and the outcome of each of the job's tasks."""
    set_torch_threads(threads=job.options.threads)
    with ExitStack() as stack:
        get_peak_memory_gb = stack.enter_context(track_peak_memory(job.options.device))
        outcomes = [_score_single_images(job, stack)] if job.way == "paper" else _score_received_streams(job, stack)
        for task, outcome in zip(job.tasks, outcomes, strict=True):
            outcome.memory_gb = get_peak_memory_gb()
            yield task.key, outcome


def _score_single_images(job: Job, stack: ExitStack) -> ClipOutcome:
    settings = job.tasks[0].settings
    components = load_components(settings, job.options.objects)
    estimator = components.estimator
    assert estimator
    attacker = Attacker(settings, estimator, device=settings.device, goal=components.goal, attack=components.attack)
    pipeline = SingleImagePipeline(settings, estimator, stack.enter_context(closing(attacker)))
    outcome = ClipOutcome(stretch=pipeline.stretch)
    start_time = time.perf_counter()
    for annotated in process_single_images(pipeline, estimator, job.clip, job.crop_scale):
        add_sample(outcome, annotated, job.options)
    outcome.seconds = time.perf_counter() - start_time
    return outcome


def _score_received_streams(job: Job, stack: ExitStack) -> Iterator[ClipOutcome]:
    """Run the tasks' pipelines together, so that a stage with the same inputs is computed once."""
    settings = job.tasks[0].settings
    states = list(_start_tasks(job, stack))
    scored_indices = set(job.clip.scored_indices)
    pending_indices: deque[int] = deque()

    def read_frames() -> Iterator[Frame]:
        for index, frame in iterate_clip_frames(job.clip, job.lead_in, settings.max_side):
            pending_indices.append(index)
            yield frame

    schedulers = [state.scheduler for state in states]
    for processed_frames in stack.enter_context(closing(LockstepScheduler.run_together(schedulers, read_frames()))):
        index = pending_indices.popleft()
        for processed, state in zip(processed_frames, states, strict=True):
            record = processed.record.model_copy(update={"frame": index})
            processed = processed._replace(record=record)
            busy_ms = record.latency_ms["perturb"] + record.latency_ms["total"] - record.started_ms["relay"]
            state.outcome.seconds += busy_ms / 1000
            if index in scored_indices:
                annotated = match_annotation(processed, job.clip.annotations[index], settings.person)
                add_sample(state.outcome, annotated, job.options)
                if state.recording:
                    state.recording.add_frame(processed)
    return (_finish_task(state, job.judge_command) for state in states)


def _start_tasks(job: Job, stack: ExitStack) -> Iterator[_TaskState]:
    settings = job.tasks[0].settings
    options = job.options
    fps = job.clip.frame_reader.fps
    stage_cache = StageCache()
    objects = options.objects | {settings.estimator: load_components(settings, options.objects).estimator}
    attack_estimator = None  # a second instance lets the attack run on its own thread
    if settings.device == "cpu" and settings.estimator not in options.objects:
        attack_estimator = load_cached_estimator(settings.estimator, settings.device, instance_index=1)
    temporary_directory = stack.enter_context(create_private_directory())
    for task in job.tasks:
        components = replace(load_components(task.settings, objects), attacked=attack_estimator)
        scheduler = LockstepScheduler(task.settings, fps, components, shared=stage_cache, threads=options.threads)
        stack.enter_context(closing(scheduler))
        recording = None
        if task.is_judged or task.runs_directory:
            recording = _RunRecording(temporary_directory / task.run_name, scheduler, job.clip)
            stack.callback(recording.writer.close)
        yield _TaskState(task, scheduler, recording, ClipOutcome(stretch=scheduler.stretch))


def _finish_task(state: _TaskState, judge_command: list[str]) -> ClipOutcome:
    task, _, recording, outcome = state
    if recording:
        recording.writer.finish(complete=True)
        if task.is_judged:
            outcome.judge_metrics = run_judge(judge_command, recording.writer.path)
        if task.runs_directory:
            with wrap_write_errors(task.runs_directory):
                shutil.copytree(recording.writer.path, task.runs_directory / task.run_name, dirs_exist_ok=True)
    return outcome
