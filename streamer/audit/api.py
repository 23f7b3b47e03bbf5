"""Runs an audit, from its options to its output directory."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streamer.audit.conclusion import conclude_audit
from streamer.audit.executor import Executor, WorkerPool, create_ray_executor, run_jobs_in_process
from streamer.audit.journal import JOURNAL_FILE, JOURNAL_SIGNATURE, Journal
from streamer.audit.options import AuditOptions
from streamer.audit.page import PAGE_SIGNATURE, render_page
from streamer.audit.result import JSON_FILE, PAGE_FILE, AuditResult
from streamer.audit.runner import AuditRunner
from streamer.audit.system import System, load_cached_estimator
from streamer.audit.terminal import show_progress
from streamer.config.parsing import normalize_option_names, parse_options
from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.evaluation.cluster import connect_to_ray
from streamer.pipeline.components import get_component_name, is_object
from streamer.pipeline.provenance import get_software_provenance
from streamer.pipeline.threads import preserve_torch_threads
from streamer.runtime.devices import count_cores, count_network_threads, resolve_device
from streamer.runtime.files import check_output_path, write_text_atomically
from streamer.sources.registry import is_demo

DEFAULT_PARENT_DIRECTORY = Path("audits")
OBJECT_OPTIONS = ("estimator", "defense", "reference")
MAX_GPU_WORKER_COUNT = 4  # that share one GPU
OUTPUT_SIGNATURES = {
    JSON_FILE: rb'\A\{\s*"audit_protocol"',
    PAGE_FILE: PAGE_SIGNATURE,
    JOURNAL_FILE: JOURNAL_SIGNATURE,
}

type AnyPath = str | os.PathLike[str]


def audit(clips: AnyPath | Iterable[AnyPath], *, overwrite: bool = False, **options: Any) -> AuditResult:
    """Find each metric's worst case over all attacks, as `posedrift audit` does, and write audit.json and audit.html.

    Args:
        clips: One or more videos, directories of images or demos.
        overwrite: Replace files in the output directory that no audit wrote.
        **options: The options of `posedrift audit`, with underscores. `estimator`, `defense` and `reference` may be
            objects; the audit then runs in this process, unless `ray` is given. A limit for one part, as in
            `max_drift={"face": 4}`, audits only that part.

    Returns:
        The result, whose fields are the keys of audit.json.

    Raises:
        UserError: For bad input, which includes a clip with nobody in it.
    """
    values = normalize_option_names(options, AuditOptions.model_fields, command="audit")
    objects = {name: values[name] for name in OBJECT_OPTIONS if is_object(values.get(name))}
    parsed = _parse_audit_options(values, objects)
    clip_names = _list_clip_names(clips)
    directory = parsed.out or _name_default_directory(clip_names, parsed)
    _check_output_directory(directory, overwrite=overwrite)
    with preserve_torch_threads(), ExitStack() as stack:
        stack.callback(load_cached_estimator.cache_clear)  # a later audit may name a file that has changed
        executor, device = _create_executor(parsed, stack, has_objects=bool(objects))
        system = System(parsed.model_copy(update={"device": device}), objects, str(Path.cwd()), count_network_threads())
        for clip in clip_names:
            with system.open_clip(clip):  # fails at once if it cannot be read
                pass
        journal = Journal(directory)
        if journal:
            logging.getLogger(__name__).warning("Resuming: %d trials are stored in %s.", len(journal), directory)
        software = get_software_provenance()
        runner = AuditRunner(system, executor, journal, software, stack.enter_context(show_progress()))
        evidence = runner.collect_evidence(clip_names)
    result = conclude_audit(system, evidence, software, directory)
    finalists = [search.finalist for search in evidence.searches if search.finalist]
    write_text_atomically(directory / PAGE_FILE, render_page(result, finalists))
    write_text_atomically(directory / JSON_FILE, result.model_dump_json(indent=2) + "\n")
    journal.delete()
    return result


def _parse_audit_options(values: Mapping[str, object], objects: Mapping[str, object]) -> AuditOptions:
    given = {name: value for name, value in values.items() if value is not None and name not in objects}
    options = parse_options(AuditOptions, given)
    person = parse_options(Settings, {"person": options.person}).person  # validates and normalizes it
    names = {name: get_component_name(component) for name, component in objects.items()}
    return options.model_copy(update=names | {"person": person})


def _list_clip_names(clips: AnyPath | Iterable[AnyPath]) -> list[str]:
    paths = [clips] if isinstance(clips, str | os.PathLike) else clips
    names = list(dict.fromkeys(os.path.expanduser(path) for path in paths))  # noqa: PTH111 (pathlib can raise)
    if not names:
        raise UserError("There is no clip to audit. Give one or more videos.")
    for name in names:
        is_stored = os.path.isfile(name) or os.path.isdir(name)  # noqa: PTH112, PTH113 (pathlib can raise)
        if not (is_stored or is_demo(name) or name.startswith("3dpw:")):
            raise UserError(f"{name} is not a file or a directory. An audit replays its clips, so it takes no camera.")
    return names


def _name_default_directory(clips: Sequence[str], options: AuditOptions) -> Path:
    """The same command gives the same directory, and so resumes."""
    key = repr((clips, options.model_dump(exclude={"ray", "workers"})))
    stem = "".join(character if character.isalnum() else "_" for character in Path(clips[0]).stem[:40])
    return DEFAULT_PARENT_DIRECTORY / f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _check_output_directory(directory: Path, *, overwrite: bool) -> None:
    """Does not create `directory`, so that a later input error leaves nothing behind."""
    ancestor = next(filter(os.path.exists, [directory, *directory.absolute().parents]))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise UserError(f"Cannot write {directory}: {ancestor} is not a writable directory. Choose another --out.")
    for name, signature in OUTPUT_SIGNATURES.items():
        check_output_path(directory / name, overwrite=overwrite, signature=signature)


def _create_executor(options: AuditOptions, stack: ExitStack, *, has_objects: bool) -> tuple[Executor, str]:
    """Return the executor, and the device on which its jobs run."""
    thread_count = count_network_threads()
    if options.ray:
        cluster = stack.enter_context(connect_to_ray(options.ray, options.workers))
        use_gpu = options.device != "cpu" and cluster.has_gpus()
        device = "cuda" if use_gpu else resolve_device("cpu" if options.device == "auto" else options.device)
        return create_ray_executor(cluster, thread_count, use_gpu=use_gpu), device
    device = resolve_device(options.device)
    default_count = count_cores() // thread_count
    worker_count = options.workers or (min(default_count, MAX_GPU_WORKER_COUNT) if device == "cuda" else default_count)
    return run_jobs_in_process if has_objects or worker_count == 1 else WorkerPool(worker_count, stack), device
