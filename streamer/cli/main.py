"""The entry point. Commands import what they need when they run, which keeps `--help` fast."""

import sys
from functools import partial
from importlib.metadata import version
from typing import Annotated

import typer

from streamer.cli.audit import audit
from streamer.cli.bench import bench
from streamer.cli.doctor import doctor
from streamer.cli.evaluate import EvalCommand, evaluate
from streamer.cli.export import export
from streamer.cli.failures import run_command
from streamer.cli.harden import harden
from streamer.cli.models import models_app
from streamer.cli.report import report
from streamer.cli.run import receive, run, send

app = typer.Typer(
    help="Measure how far a faint change to live video moves a pose-driven avatar.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, including passwords
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(version("posedrift"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for command in (run, send, receive, audit):
    app.command()(command)
app.command("eval", cls=EvalCommand)(evaluate)
app.command()(harden)
app.command()(report)
app.command()(export)
app.command()(bench)
app.add_typer(models_app, name="models")
app.command()(doctor)


def main() -> None:
    """Run the command line, and exit with the status that `run_command` assigns to its outcome."""
    sys.exit(run_command(partial(app, prog_name="posedrift", standalone_mode=False)))
