"""`posedrift report`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.options import OverwriteOption
from streamer.runtime.files import escape_control_characters


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run directories, or one evaluation's. Several runs make a comparison."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The page. Default: RUN/report.html, or comparison.html for several runs.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write one self-contained HTML page on a run, or on a comparison."""
    from streamer.evaluation.report_command import is_evaluation_directory, write_evaluation_report
    from streamer.reporting.report.page import write_report

    write_page = write_evaluation_report if any(map(is_evaluation_directory, runs)) else write_report
    page_path, verdicts = write_page(runs, out, overwrite=overwrite)
    typer.echo(escape_control_characters("\n".join([*verdicts, f"Report: {page_path}"]), keep_newlines=True))
