"""The files of an evaluation's output directory, and the checks that protect what it already holds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamer.config.parsing import format_flag
from streamer.errors import UserError
from streamer.evaluation.options import DEFAULT_SETTINGS, RESULTS_JSON, SettingValue, Way
from streamer.evaluation.outcome_store import DATABASE_FILE
from streamer.evaluation.report.drawing import FIGURE_CREATOR
from streamer.evaluation.results_file import FORMAT_1_DIRECTORY, FORMAT_1_FILES, read_results_file
from streamer.runtime.files import check_output_path, write_atomically
from streamer.storage.files import FRAMES_FILE, wrap_write_errors

MARKDOWN_FILE = "tables.md"
PAGE_FILE = "report.html"
SAMPLES_FILE = "samples.jsonl"
FIGURES_DIRECTORY = "figures"
RUNS_DIRECTORY = "runs"  # for --record
# How each file starts if any release of `eval` wrote it.
RESULT_SIGNATURES = {
    RESULTS_JSON: rb'\A\{\s*"format": \d+,\s*"dataset": ',
    MARKDOWN_FILE: rb"\A# posedrift eval: ",
    "tables.tex": rb"\A% Needs \\usepackage\{booktabs\} and \\usepackage\{graphicx\}\.",
    "results.csv": rb"\Adataset,way,estimator,attack,",
    "clips.csv": rb"\Away,estimator,attack,access,|\A\Z",
    "costs.csv": rb"\Away,estimator,attack,access,",
    PAGE_FILE: rb'<meta name="generator" content="posedrift eval">',
}
SAMPLE_SIGNATURES = {SAMPLES_FILE: rb'\A\{"settings": \{"way": |\A\Z', DATABASE_FILE: rb"\ASQLite format 3|\A\Z"}
SAMPLING_OPTIONS = ("frames", "first", "stride", "lead_in")  # with another value, a row is another measurement
EXTRA_METRIC_OPTIONS = ("judge", "perceptual")


class Coverage(NamedTuple):
    """What an evaluation measures: its options as results.json stores them, and the way and settings of each row."""

    options: Mapping[str, object]
    rows: Sequence[tuple[Way, Mapping[str, SettingValue]]]


def check_output_files(directory: Path, signatures: Mapping[str, bytes], *, overwrite: bool) -> None:
    """Refuse a directory that cannot be written, or in which a file named in `signatures` is somebody else's.

    Does not create `directory`, so that a later input error leaves nothing behind.
    """
    if os.path.exists(directory / FRAMES_FILE):  # noqa: PTH110
        raise UserError(f"{directory} holds a run. Give --out another directory.")
    ancestor = next(filter(os.path.exists, [directory, *directory.absolute().parents]))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise UserError(f"Cannot write {directory}: {ancestor} is not a writable directory. Choose another --out.")
    for name, signature in signatures.items():
        check_output_path(directory / name, overwrite=overwrite, signature=signature)
    for name in (FIGURES_DIRECTORY, RUNS_DIRECTORY, FORMAT_1_DIRECTORY):
        if os.path.islink(directory / name) and not overwrite:  # noqa: PTH114
            raise UserError(
                f"{directory / name} is a symbolic link. Remove it, or give --overwrite to write through it."
            )


def check_earlier_results(directory: Path, coverage: Coverage) -> None:
    """Refuse to replace the results in `directory` by those of `coverage`, unless they include all the earlier ones."""
    if not os.path.lexists(directory / RESULTS_JSON):
        return
    remedy = "Choose another --out, or give --overwrite to replace them."
    try:
        stored = read_results_file(directory)
        rows = [(result.way, result.settings) for result in stored.build_results() if result.settings]
    except UserError:
        raise UserError(f"{directory} holds results that this version cannot read. {remedy}") from None
    if stored.format == 1:  # they are kept in a subdirectory
        for name in FORMAT_1_FILES:
            check_output_path(directory / FORMAT_1_DIRECTORY / name, overwrite=False, signature=RESULT_SIGNATURES[name])
    elif loss := _describe_loss(Coverage(stored.options, rows), coverage):
        raise UserError(f"{directory} holds the results of another evaluation: {loss}. {remedy}")


def remove_foreign_database(directory: Path) -> None:
    """For --overwrite: remove a link or another file that has the database's name, since SQLite writes in place."""
    path = directory / DATABASE_FILE
    if not _is_replaceable(path, SAMPLE_SIGNATURES[DATABASE_FILE]):
        with wrap_write_errors(directory):
            path.unlink()


def check_figure_files(directory: Path, names: Iterable[str], *, overwrite: bool) -> None:
    """Refuse to replace a file of `names`, which are in `FIGURES_DIRECTORY`, unless `write_figure_files` wrote it."""
    for name in names:
        path = directory / FIGURES_DIRECTORY / name
        check_output_path(path, overwrite=overwrite, signature=_get_figure_signature(path))


def write_figure_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, by file name, to `FIGURES_DIRECTORY`, and remove the figures of earlier results."""
    figures_directory = directory / FIGURES_DIRECTORY
    with wrap_write_errors(directory):
        for path in sorted(figures_directory.glob("*.[ps][dv][fg]")):  # a PDF sorts before the SVG that identifies it
            is_generated = path.name.startswith(("paper-", "received-"))
            if is_generated and path.name not in contents and _is_replaceable(path, _get_figure_signature(path)):
                path.unlink()
    for name in sorted(contents, reverse=True):
        with write_atomically(figures_directory / name) as temporary_path:
            temporary_path.write_bytes(contents[name])


def _get_figure_signature(path: Path) -> bytes | None:
    """A PDF names its creator only at its end, so it is identified by matplotlib's header and by the SVG beside it."""
    svg_signature = f"<dc:title>{FIGURE_CREATOR}</dc:title>".encode()
    if path.suffix == ".svg":
        return svg_signature
    svg_path = path.with_suffix(".svg")
    return rb"\A%PDF-1\.4\n%\xac\xdc " if svg_path.is_file() and _is_replaceable(svg_path, svg_signature) else None


def _is_replaceable(path: Path, signature: bytes | None) -> bool:
    try:
        check_output_path(path, overwrite=False, signature=signature)
    except UserError:
        return False
    return True


def _describe_loss(earlier: Coverage, later: Coverage) -> str | None:
    """Return what `earlier` has and `later` lacks, or None if `later` includes it."""
    if _resolve_datasets(earlier) - _resolve_datasets(later):
        return "it scored other footage"
    for name in (*SAMPLING_OPTIONS, *filter(earlier.options.get, EXTRA_METRIC_OPTIONS)):
        if (value := earlier.options.get(name)) != later.options.get(name):
            return f"it had {'no' if value is None else 'another'} {format_flag(name)}"
    earlier_keys = {_get_row_key(*row) for row in earlier.rows}
    if dropped_keys := earlier_keys - {_get_row_key(*row) for row in later.rows}:
        return f"{len(dropped_keys)} of its {len(earlier_keys)} rows would be dropped, unless you list them too"
    return None


def _resolve_datasets(coverage: Coverage) -> set[str]:
    specs = coverage.options.get("dataset")
    resolved = set()
    for spec in map(str, specs if isinstance(specs, list) else []):
        scheme, _, location = spec.partition(":")
        path = location if scheme.strip().lower() in ("3dpw", "ubody") else spec
        resolved.add(os.path.realpath(os.path.expanduser(path.replace("\0", ""))))  # noqa: PTH111
    return resolved


def _get_row_key(way: Way, settings: Mapping[str, SettingValue]) -> tuple[SettingValue, ...]:
    """The clean row takes the first seed and PSNR of the grid, and its results depend on neither."""
    ignored = ("seed", "psnr") if settings.get("attack") == "none" else ()
    return way, *(settings.get(name, default) for name, default in DEFAULT_SETTINGS.items() if name not in ignored)
