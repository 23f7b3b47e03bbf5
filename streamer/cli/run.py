"""`posedrift run`, `send` and `receive`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli.options import with_settings
from streamer.config.settings import RECEIVER_SETTINGS, Settings
from streamer.errors import UserError
from streamer.runtime.files import escape_control_characters

if TYPE_CHECKING:
    from streamer.pipeline.realtime.commands import FinishedRun

AsJson = Annotated[bool, typer.Option("--json", help="Print summary.json, and nothing else on standard output.")]


@with_settings()
def run(settings: Settings, config: Path | None, as_json: AsJson = False) -> None:
    """Perturb a source, send it over WebRTC to an estimator, and measure the drift."""
    from streamer.config.loading import read_stored_provenance
    from streamer.pipeline.realtime.commands import run_pipeline

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        finished = run_pipeline(settings, read_stored_provenance(config))
    _print_result(finished, as_json=as_json)


@with_settings(without={"out", "record", "trace", "max_drift", "headless", "vmc", "avatar"})
def send(
    settings: Settings,
    to: Annotated[str, typer.Option(metavar="URL", help="The WHIP address that `posedrift receive` prints.")],
    token: Annotated[str | None, typer.Option(envvar="POSEDRIFT_TOKEN", help="Its bearer token.")] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="URL is your own media server: send it the perturbed stream alone.")
    ] = False,
) -> None:
    """The sending half of a run, for a receiver on another host."""
    from streamer.pipeline.realtime.commands import run_sender

    run_sender(settings, to, token, publish=publish)


@with_settings(only=RECEIVER_SETTINGS)
def receive(settings: Settings, as_json: AsJson = False) -> None:
    """The receiving half of a run: estimator, monitor and run folder."""
    from streamer.pipeline.realtime.commands import run_receiver

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        finished = run_receiver(settings)
    _print_result(finished, as_json=as_json)


def _print_result(finished: FinishedRun, *, as_json: bool) -> None:
    """Print a live run's latency table and the verdict, and exit with status 1 if that is a failure."""
    from streamer.reporting.latency import format_latency_table
    from streamer.storage.files import SUMMARY_FILE

    path = finished.writer.path
    summary = finished.writer.compute_summary()
    if finished.live:
        typer.echo(f"{format_latency_table(summary)}\n", err=as_json)
    verdict = summary.verdict
    verdict_text = escape_control_characters(str(verdict), keep_newlines=True)
    text, _, failure = verdict_text.rpartition("\n") if verdict.passed is False else (verdict_text, "", "")
    typer.echo(f"{text}\nRun folder: {escape_control_characters(str(path))}", err=as_json)
    if as_json:
        typer.echo((path / SUMMARY_FILE).read_bytes(), nl=False)
    if finished.sender_vanished:
        raise UserError(
            "The sender vanished before the end of its stream. The run folder holds what arrived. "
            "Check the sender and the network, and start both ends again."
        )
    if failure:
        typer.echo(failure, err=True)
        raise typer.Exit(1)
