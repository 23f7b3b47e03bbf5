"""Runs an evaluation, from its options to its output directory."""

import hashlib
import json
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from streamer.evaluation.aggregation import aggregate_results
from streamer.evaluation.cluster import LOCAL_ADDRESS, RayCluster, connect_to_ray
from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.grid import Condition
from streamer.evaluation.jobs import Job, run_job
from streamer.evaluation.options import EvaluationOptions, parse_evaluation_options
from streamer.evaluation.outcome import TIMING_FIELDS, ClipOutcome
from streamer.evaluation.outcome_store import OutcomeStore, open_outcome_store
from streamer.evaluation.output_directory import (
    RESULT_SIGNATURES,
    RUNS_DIRECTORY,
    SAMPLE_SIGNATURES,
    SAMPLES_FILE,
    Coverage,
    check_earlier_results,
    check_output_files,
    remove_foreign_database,
)
from streamer.evaluation.plan import Plan
from streamer.evaluation.private_directory import create_private_directory, remove_stale_directories
from streamer.evaluation.terminal import ProgressCallback, show_progress
from streamer.pipeline.threads import preserve_torch_threads, set_torch_threads
from streamer.runtime.devices import resolve_device
from streamer.runtime.files import write_atomically
from streamer.sources.registry import is_demo
from streamer.storage.files import wrap_write_errors

DEFAULT_PARENT_DIRECTORY = Path("evals")
# These do not affect the name of the default output directory.
UNHASHED_OPTIONS = ("out", "fresh", "ray", "workers", "threads", "vae_cache", "record", "drift_limit", "baseline")

type AnyPath = str | os.PathLike[str]


def evaluate(
    dataset: AnyPath | Sequence[AnyPath] | None = None,
    *,
    config: AnyPath | None = None,
    trust_config: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Evaluation:
    """Score every combination of the options on videos or a data set, as `posedrift eval` does.

    Unless `table` or `config` is given, the attack defaults to `stream`, scored as received.

    Args:
        dataset: demo (the default), demo:webcam, 3dpw:ROOT, ubody:ROOT, or one or more videos.
        config: A YAML file of options, or the output directory of an earlier evaluation.
        trust_config: Let an earlier evaluation's options run code, use the network or record.
        overwrite: Replace files in `out` that `eval` did not write, and results that this call does not include.
        **options: The options of `posedrift eval`, with underscores. Each setting takes a value or a list. A goal,
            attack, defense or estimator may be an object.

    Returns:
        The results, which have also been written to the output directory.

    Raises:
        UserError: For bad input.
    """
    defaults = {} if config or options.get("table") else {"attack": "stream", "way": "received"}
    overrides = defaults | {name: value for name, value in options.items() if value is not None} | {"dataset": dataset}
    parsed = parse_evaluation_options(overrides, Path(config) if config else None, trust_config=trust_config)
    with show_progress() as report_progress:
        return run_evaluation(parsed, report_progress, overwrite=overwrite)


def run_evaluation(
    options: EvaluationOptions, report_progress: ProgressCallback = lambda *_: None, *, overwrite: bool = False
) -> Evaluation:
    """Run the jobs whose outcomes the output directory does not hold yet, then write the results there."""
    remove_stale_directories()
    signatures = RESULT_SIGNATURES | SAMPLE_SIGNATURES
    check_output_files(options.out or DEFAULT_PARENT_DIRECTORY, signatures if options.out else {}, overwrite=overwrite)
    with preserve_torch_threads(), ExitStack() as stack:
        stack.callback(remove_stale_directories)  # those of Ray workers that were killed
        cluster = stack.enter_context(connect_to_ray(options.ray, options.workers)) if options.ray else None
        plan = Plan(_resolve_device_and_threads(options, cluster), _open_vae_cache(options, stack))
        directory = options.out or DEFAULT_PARENT_DIRECTORY / f"{plan.dataset.name}-{_hash_options(options)}"
        check_output_files(directory, signatures, overwrite=overwrite)
        if overwrite:
            remove_foreign_database(directory)
        else:
            rows = [(way, dict(settings)) for way, settings in plan.conditions]
            check_earlier_results(directory, Coverage(options.to_stored_config(), rows))
        with wrap_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        store = stack.enter_context(open_outcome_store(directory))
        if options.fresh:
            store.delete_outcomes(_iterate_cache_keys(plan, plan.conditions))
        _run_pending_jobs(plan, store, directory, cluster, report_progress)
        results = aggregate_results(plan, store)
        evaluation = Evaluation(plan.dataset.name, plan.list_notes(), results, plan.varied, plan.get_provenance())
        evaluation.baseline = options.baseline
        evaluation.save(directory, overwrite=overwrite)
        _write_samples(plan, store, directory / SAMPLES_FILE)
        unverifiable = (
            condition for condition in plan.conditions if not plan.cache_keys.is_key_complete(condition.settings)
        )
        store.delete_outcomes(_iterate_cache_keys(plan, unverifiable))
    return evaluation


def _hash_options(options: EvaluationOptions) -> str:
    return hashlib.sha256(json.dumps(options.to_config(UNHASHED_OPTIONS), sort_keys=True).encode()).hexdigest()[:8]


def _resolve_device_and_threads(options: EvaluationOptions, cluster: RayCluster | None) -> EvaluationOptions:
    """Return `options` with the device and the thread count that every job will use."""
    if cluster and options.device != "cpu" and cluster.has_gpus():
        device = "cuda"
    else:
        device = resolve_device("cpu" if cluster and options.device == "auto" else options.device)
    set_torch_threads(threads=options.threads)
    return options.model_copy(update={"device": device, "threads": torch.get_num_threads()})


def _open_vae_cache(options: EvaluationOptions, stack: ExitStack) -> Path | None:
    """The cache holds images of the person, so a user's videos are cached only on request."""
    if not options.vae_cache and all(map(is_demo, options.dataset)) and options.ray in (None, LOCAL_ADDRESS):
        return stack.enter_context(create_private_directory())
    return options.vae_cache


def _iterate_cache_keys(plan: Plan, conditions: Iterable[Condition]) -> Iterator[str]:
    return (plan.compute_cache_key(condition, clip) for condition in conditions for clip in plan.list_clips(condition))


def _run_pending_jobs(
    plan: Plan, store: OutcomeStore, directory: Path, cluster: RayCluster | None, report_progress: ProgressCallback
) -> None:
    options = plan.options
    jobs = list(plan.create_jobs(store, directory))
    total_count = sum(len(plan.list_clips(condition)) for condition in plan.conditions)
    reused_count = total_count - sum(len(job.tasks) for job in jobs)
    report_progress(reused_count, total_count)
    if cluster:
        outcomes = cluster.run_jobs(run_job, jobs, thread_count=options.threads or 1, use_gpu=options.device == "cuda")
    else:
        outcomes = _run_jobs_in_process(jobs)
    with closing(outcomes):  # after an exception, this removes the running job's videos at once
        for completed_count, (key, outcome) in enumerate(outcomes, reused_count + 1):
            store[key] = outcome
            report_progress(completed_count, total_count)


def _run_jobs_in_process(jobs: Iterable[Job]) -> Generator[tuple[str, ClipOutcome]]:
    for job in jobs:
        yield from run_job(job)


def _write_samples(plan: Plan, store: OutcomeStore, path: Path) -> None:
    """Write one line per sample: its line of frames.jsonl, with its clip, its errors and the varied settings."""
    names = ("estimator", "attack", *plan.varied, "psnr", "queries", "eta")
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="ascii") as file:
        for condition in plan.conditions:
            settings = {"way": condition.way} | {name: getattr(condition.settings, name) for name in names}
            for clip in plan.list_clips(condition):
                origin = {"settings": settings, "clip": clip.name}
                if plan.is_recorded(condition):
                    origin["run"] = f"{RUNS_DIRECTORY}/{plan.get_run_name(condition, clip)}"
                for sample in store[plan.compute_cache_key(condition, clip)].iterate_samples():
                    fields = sample.record.model_dump(mode="json", exclude={"stretch", *TIMING_FIELDS})
                    file.write(json.dumps(origin | fields | {"figures": sample.metrics}) + "\n")
