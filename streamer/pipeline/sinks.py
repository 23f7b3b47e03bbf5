"""The sinks that receive a run's records, under any scheduler."""

from contextlib import ExitStack, closing
from typing import Any

from streamer.config.settings import Settings
from streamer.metrics.frame_record import Sink
from streamer.storage.run_writer import RunWriter


def open_sinks(stack: ExitStack, settings: Settings, config: dict[str, Any]) -> tuple[RunWriter, list[Sink]]:
    """Create the run directory, and open every sink that `settings` requests.

    Args:
        stack: Closes the sinks.
        settings: This host's settings.
        config: The content of config.yaml.

    Returns:
        The run directory's writer, and all sinks including it.
    """
    sinks: list[Sink] = []
    if settings.vmc:  # first, so that an invalid address leaves no directory behind
        from streamer.reporting.vmc_sink import VmcSink

        sinks.append(stack.enter_context(closing(VmcSink(settings.vmc, settings.avatar))))
    writer = stack.enter_context(closing(RunWriter(settings.out, config)))
    return writer, [writer, *sinks]
