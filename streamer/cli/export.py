"""`posedrift export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.options import OverwriteOption
from streamer.errors import UserError


class StreamName(StrEnum):
    control = "control"
    perturbed = "perturbed"


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    bvh: Annotated[Path | None, typer.Option(metavar="FILE.bvh", help="One stream's motion, for Blender.")] = None,
    stream: Annotated[
        StreamName, typer.Option(case_sensitive=False, help="Whose motion --bvh holds.")
    ] = StreamName.perturbed,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.mp4", help="Both streams with skeletons and drift. Needs --record.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's motion as BVH, or a video of both received streams."""
    from streamer.reporting.export.motion import export_bvh
    from streamer.reporting.export.video import export_video
    from streamer.runtime.files import check_output_path
    from streamer.storage.run_reader import StoredRun

    if not (bvh or video):
        raise UserError("No output was given. Give --bvh FILE.bvh, --video FILE.mp4 or both.")
    output_paths = [path.expanduser() for path in (bvh, video) if path]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise UserError("--bvh and --video name the same file. Give each its own.")
    for path in output_paths:
        check_output_path(path, overwrite=overwrite)
    stored_run = StoredRun(run)
    if bvh:
        typer.echo(f"{typer.format_filename(bvh)}: {export_bvh(stored_run, stream, bvh.expanduser())}")
    if video:
        typer.echo(f"{typer.format_filename(video)}: {export_video(stored_run, video.expanduser())}")
