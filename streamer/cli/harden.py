"""`posedrift harden`."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.options import OverwriteOption
from streamer.runtime.files import escape_control_characters


def harden(
    clips: Annotated[
        list[Path], typer.Argument(metavar="CLIP...", help="Videos, and directories of photos. No labels.")
    ],
    part: Annotated[str, typer.Option(metavar="NAME", help="face, hands or body.")],
    out: Annotated[Path, typer.Option(metavar="DIRECTORY", help="Gets the file and its report. Parts may share one.")],
    minutes: Annotated[float, typer.Option(metavar="N", help="Of training.")] = 20,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Train on this many, however long it takes.")] = None,
    estimator: Annotated[
        str, typer.Option(metavar="NAME", help="mediapipe, DIRECTORY, FILE.task, FILE.onnx or FILE.tflite.")
    ] = "mediapipe",
    strength: Annotated[
        float | None, typer.Option(metavar="N", help="More resists better and strays further. Default: by part.")
    ] = None,
    hold_out: Annotated[
        list[Path] | None, typer.Option(metavar="VIDEO", help="Only to test on. Default: the last fifth of the videos.")
    ] = None,
    frames: Annotated[int, typer.Option(metavar="N", help="Below 50, the audit uses its quick preset.")] = 50,
    seed: Annotated[int, typer.Option(metavar="N", help="Seed of every random choice.")] = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu or cuda.")] = "auto",
    overwrite: OverwriteOption = False,
) -> None:
    """Fine-tune a network against faint changes, audit it, and write a drop-in file. Status 1 if it fails."""
    options = dict(locals())
    from streamer.hardening import job, report

    result = job.harden(**options)
    decision = f"{result.format_decision()}. {result.format_headline()}"
    coverage_gaps = [f"The footage lacked {'; '.join(result.coverage_gaps)}."] if result.coverage_gaps else []
    report_line = f"Report: {out / report.HTML_FILENAME}"
    lines = [decision, result.format_limit_status(), result.format_removed_fractions(), *coverage_gaps]
    lines += [*result.list_next_steps(), report_line]
    typer.echo(escape_control_characters("\n".join(lines), keep_newlines=True))
    raise typer.Exit(0 if result.passed else 1)
