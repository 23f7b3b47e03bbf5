"""`posedrift bench`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from streamer.errors import UserError


def bench(
    source: Annotated[str, typer.Argument(help="A video with a person in its first frame.")] = "demo",
    size: Annotated[list[str] | None, typer.Option(help="480p, 720p or 1080p. Default: all three.")] = None,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="The duration of each live run.")] = 15,
    only: Annotated[
        list[str] | None, typer.Option(help="verdict, sweep, networks, relay, live or gpu. Default: all rows.")
    ] = None,
    stock_python: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A Python that has mediapipe 0.10.21.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure speed beside the baselines."""
    from streamer.bench.measurement import FRAME_SIZES, ROW_GROUPS, TABLE_HEADER, describe_hardware

    for kind, values, choices in (("size", size, FRAME_SIZES), ("group of rows", only, ROW_GROUPS)):
        if unknown := set(values or ()) - set(choices):
            raise UserError(f"There is no {kind} {unknown.pop()!r}. Choose from {', '.join(choices)}.")
    from streamer.bench.suite import run_benchmarks

    rows = run_benchmarks(source, size or list(FRAME_SIZES), seconds, only or ROW_GROUPS, stock_python)
    if as_json:
        typer.echo(json.dumps({"hardware": describe_hardware(), "rows": [row.to_dict() for row in rows]}, indent=2))
        return
    typer.echo(f"{describe_hardware()}\n\n{TABLE_HEADER}")
    for row in rows:
        typer.echo(str(row))
