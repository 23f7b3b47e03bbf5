"""`posedrift audit`."""

import inspect
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from streamer.audit.options import PIPELINE_OPTIONS, AuditOptions
from streamer.cli.options import OverwriteOption, create_option, create_parameter, set_signature

CLIPS_HELP = "Videos or directories of images that show a person, or demo:webcam."
METAVARS = {"reference": "NAME", "max_drift": "LIMITS"}


def audit(
    clips: Annotated[list[str], typer.Argument(metavar="CLIP...", help=CLIPS_HELP, show_default=False)],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print audit.json, and nothing else on standard output.")
    ] = False,
    pictures: Annotated[
        bool, typer.Option("--pictures", help=AuditOptions.model_fields["pictures"].description)
    ] = False,
    overwrite: OverwriteOption = False,
    **options: Any,
) -> None:
    """Find the worst case over all attacks, and write one page. Status 1 if a limit or clean fidelity fails."""
    from streamer.audit import api

    with redirect_stdout(sys.stderr):  # what a user's model prints
        result = api.audit(clips, overwrite=overwrite, pictures=pictures, **options)
    typer.echo(str(result), err=as_json)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    raise typer.Exit(0 if result.passed else 1)


def _list_parameters() -> list[inspect.Parameter]:
    """Return the declared parameters of `audit`, and one for each other field of `AuditOptions`."""
    parameters = {name: each for name, each in inspect.signature(audit).parameters.items() if name != "options"}
    for name, field in AuditOptions.model_fields.items():
        panel = "System under test" if name in (*PIPELINE_OPTIONS, "reference") else "Audit"
        option = create_option(name, field, panel, **({"metavar": METAVARS[name]} if name in METAVARS else {}))
        parameters.setdefault(name, create_parameter(name, Annotated[str | None, option]))
    return list(parameters.values())


set_signature(audit, _list_parameters())
