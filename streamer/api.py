"""`posedrift.run`: the pipeline in the caller's own process."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from streamer.config.loading import load_settings, read_stored_provenance
from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.metrics.frame_record import FrameRecord
from streamer.metrics.summary import SummaryJson
from streamer.metrics.verdict import Verdict
from streamer.pipeline.components import COMPONENTS, Components, get_component_name, is_object
from streamer.pipeline.limits import limit_frames
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pipeline.provenance import (
    compute_input_checksums,
    describe_replay_differences,
    dump_redacted_settings,
    get_software_provenance,
)
from streamer.pipeline.sinks import open_sinks
from streamer.pipeline.threads import preserve_torch_threads
from streamer.relay.codec import X264
from streamer.runtime.devices import resolve_device
from streamer.sources.registry import open_source
from streamer.storage.poses import StoredFrame
from streamer.storage.run_reader import StoredRun

LOCKSTEP_OPTIONS = {"every_frame": True, "headless": True}
AnyPath = str | os.PathLike[str]


class RunResult:
    """A finished run. A notebook shows it as a table and a chart."""

    def __init__(self, path: AnyPath) -> None:
        self._stored = StoredRun(Path(path))
        self.path = self._stored.path.absolute()
        if self._stored.stored_summary is None:
            raise UserError(
                f"{path} has no summary.json: the run was killed or is still going. Use `posedrift report`."
            )
        self.summary: SummaryJson = self._stored.stored_summary

    @property
    def verdict(self) -> Verdict:
        return Verdict.model_validate(self.summary["verdict"])

    def rows(self) -> Iterator[FrameRecord]:
        """Return each frame's record."""
        return StoredRun(self.path).read_records()

    def poses(self) -> Iterator[StoredFrame]:
        """Return the control and the perturbed stream's pose in each frame."""
        return StoredRun(self.path).read_poses()

    def __repr__(self) -> str:
        return f"{self.verdict}\nRun folder: {self.path}"

    def _repr_html_(self) -> str:
        from streamer.reporting.report.page import render_notebook_html

        return render_notebook_html(self.path)


def run(
    source: AnyPath | None = None, *, config: AnyPath | None = None, trust_config: bool = False, **options: Any
) -> RunResult:
    """Run the pipeline in lockstep, and write its run directory.

    Args:
        source: A source as `posedrift run` takes it. Default: the config's, or the demo.
        config: A YAML file of settings, or the directory of a run to replay.
        trust_config: Let a stored result in `config` run code, use the network or a camera, and record.
        **options: The options of `posedrift run`, with underscores. `goal`, `attack`, `defense` and `estimator` may
            also be objects.

    Returns:
        The finished run.

    Raises:
        UserError: On bad input.
    """
    objects = {name: options[name] for name in COMPONENTS if is_object(options.get(name))}
    if rejected := [name for name, value in LOCKSTEP_OPTIONS.items() if options.get(name, value) != value]:
        raise UserError(f"posedrift.run works in lockstep with no monitor. For {rejected[0]}=False, use the command.")
    overrides = {name: _convert_path_to_str(value) for name, value in (options | {"source": source}).items()}
    config = None if config is None else Path(config)
    names = {name: get_component_name(component) for name, component in objects.items()}
    settings = load_settings(config, overrides | names | LOCKSTEP_OPTIONS, trust_config=trust_config).model_copy(
        update=names
    )
    with preserve_torch_threads():
        return RunResult(_write_run(settings, objects, read_stored_provenance(config)))


def _convert_path_to_str(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _write_run(settings: Settings, objects: dict[str, Any], replayed: dict[str, Any]) -> Path:
    with ExitStack() as stack:
        source = open_source(
            settings.source, max_side=settings.max_side, fps=settings.fps, loop=settings.loop, tls_ca=settings.tls_ca
        )
        stack.callback(source.close)
        if source.offer_handlers:
            raise UserError(f"The {settings.source} source comes through the monitor's port. Use the command for it.")
        if (source.live or settings.loop) and not (settings.frames or settings.seconds):
            raise UserError("This source never ends. Give frames= or seconds=.")
        components = Components.from_objects(objects, resolve_device(settings.device))
        scheduler = stack.enter_context(closing(LockstepScheduler(settings, source.fps, components)))
        inputs = {"input_checksums": compute_input_checksums(settings), "objects": list(objects)}
        provenance = scheduler.get_provenance() | get_software_provenance() | inputs
        for difference in describe_replay_differences(replayed, provenance):
            logging.getLogger(__name__).warning(difference)
        writer, sinks = open_sinks(stack, settings, dump_redacted_settings(settings) | {"provenance": provenance})
        recorder = writer.create_recorder()
        results = stack.enter_context(closing(scheduler.run(limit_frames(source.frames(), settings))))
        stack.callback(source.close)  # first, since the results may be waiting for a camera
        for processed in results:
            for sink in sinks:
                sink.add(processed.record, processed.poses)
            received = processed.received
            recorder.add(
                (processed.frame.rgb, processed.sent.rgb, received["control"], received["perturbed"]), source.fps
            )
        if source.notice:
            logging.getLogger(__name__).warning(source.notice)
        writer.add_provenance(scheduler.get_provenance() | {"encoder": X264})
        writer.finish(complete=True)
    return writer.path
