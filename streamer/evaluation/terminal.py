"""The terminal output of an evaluation: a progress bar, and the main tables."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table as RichTable
from rich.text import Text

from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.output_directory import MARKDOWN_FILE, PAGE_FILE
from streamer.evaluation.report.paper_tables import ERROR_HEADERS
from streamer.evaluation.report.table import Table
from streamer.evaluation.text import sanitize_text

FILE_ONLY_HEADERS = set(ERROR_HEADERS.values()) - {"MPVPE all", "MPJPE body", "MPJPE limbs"}
PIPE_WIDTH = 240  # in columns, when standard output is not a terminal

type ProgressCallback = Callable[[int, int], None]  # takes the numbers of completed and of all jobs


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar. Without a terminal, it prints one line per decile."""
    console = Console(stderr=True, highlight=False)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Loading", total=None)
        last_decile = -1

        def report_progress(completed: int, total: int) -> None:
            nonlocal last_decile
            decile = 10 * completed // total
            if last_decile < 0 and completed:
                console.print(f"Resuming: {completed} of {total} jobs are done already (--fresh does them again).")
            elif not (console.is_terminal or console.is_jupyter) and decile > last_decile:
                console.print(f"{completed} of {total} jobs")
            if last_decile < 0:
                bar.reset(task, description="Jobs", total=total, completed=completed)
            bar.update(task, completed=completed)
            last_decile = decile

        yield report_progress


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the main tables and the footnotes to standard output."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    clips = {sanitize_text(clip) for result in evaluation.results for clip in result.clip_means}
    for section in evaluation.build_sections():
        console.print(Text(section.title, "bold underline"))
        for table in section.main_tables:
            _print_table(console, table, FILE_ONLY_HEADERS | clips)
    lines = evaluation.list_footnotes()
    if directory := evaluation.folder:
        lines.append(f"Every table: {directory / MARKDOWN_FILE}, with CSV and JSON beside it.")
        if (directory / PAGE_FILE).is_file():
            lines.append(f"Report: {directory / PAGE_FILE}")
    for line in lines:
        console.print(Text(sanitize_text(line)), soft_wrap=True)


def _print_table(console: Console, table: Table, hidden_headers: Collection[str]) -> None:
    """Print one table per estimator, which saves a column."""
    cells = table.cells.loc[:, ~table.cells.columns.isin(hidden_headers)]
    for estimator, rows in cells.iloc[:, 1:].groupby(table.cells.iloc[:, 0], sort=False):
        rich_table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for header in rows.columns:
            rich_table.add_column(Text(header), overflow="fold")
        for row in rows.itertuples(index=False, name=None):
            rich_table.add_row(*(Text(cell.replace(" ± ", "±")) for cell in row))
        console.print(Text(f"{table.title}: {estimator}", "bold"), rich_table, sep="\n")
