"""`posedrift report` on the output directory of an evaluation."""

import os
from collections.abc import Sequence
from pathlib import Path

from streamer.errors import UserError
from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.options import RESULTS_JSON
from streamer.evaluation.outcome_store import DATABASE_FILE
from streamer.evaluation.output_directory import PAGE_FILE, RESULT_SIGNATURES
from streamer.runtime.files import check_output_path, write_text_atomically
from streamer.storage.files import FRAMES_FILE


def is_evaluation_directory(path: Path) -> bool:
    """Return whether `path` holds the files of an evaluation, finished or not, and no run."""
    names = (RESULTS_JSON, DATABASE_FILE, FRAMES_FILE)
    found = [name for name in names if os.path.exists(os.path.expanduser(path / name))]  # noqa: PTH110, PTH111
    return bool(found) and FRAMES_FILE not in found


def write_evaluation_report(
    directories: Sequence[Path], output_path: Path | None = None, *, overwrite: bool = False
) -> tuple[Path, list[str]]:
    """Write the page of a stored evaluation.

    Args:
        directories: The command's arguments. Only one is valid.
        output_path: An .html file. Default: report.html in the evaluation's directory.
        overwrite: Replace a file that is not such a page.

    Returns:
        The page's path, and the evaluation's findings as lines of text.
    """
    if len(directories) > 1:
        raise UserError("An evaluation cannot be compared with other directories. Give its directory alone.")
    if output_path and output_path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is an HTML page, but --out is {output_path}. Give a name that ends in .html.")
    evaluation = Evaluation.open(directories[0])
    output_path = (output_path or directories[0] / PAGE_FILE).expanduser()
    check_output_path(output_path, overwrite=overwrite, signature=RESULT_SIGNATURES[PAGE_FILE])
    write_text_atomically(output_path, evaluation.html())
    return output_path, [str(finding) for section in evaluation.build_sections() for finding in section.findings]
