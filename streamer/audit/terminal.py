"""The terminal output of an audit: its progress, and its summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from streamer.audit.result import PAGE_FILE, AuditResult
from streamer.runtime.files import escape_control_characters

type ProgressCallback = Callable[[str, int, int], None]  # takes a batch's label, its completed jobs and all its jobs


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on standard error. Without a terminal it prints a line a batch."""
    console = Console(stderr=True, highlight=False)
    is_interactive = console.is_terminal or console.is_jupyter
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not is_interactive) as bar:
        task = bar.add_task("Loading", total=None)

        def report_progress(label: str, completed_count: int, job_count: int) -> None:
            if not completed_count:
                bar.reset(task, description=label, total=job_count)
            if not (completed_count or is_interactive):
                console.print(f"{label}: {job_count} {'job' if job_count == 1 else 'jobs'}")
            bar.update(task, completed=completed_count)

        yield report_progress


def format_metric(value: float | None, name: str, unit: str) -> str:
    """Return a value of the metric `name` with its unit, such as "4.1 mm", "0.31" or "12%"."""
    if value is None:
        return "-"
    if name == "lost" or unit == "size":
        return f"{value:.0%}" if name == "lost" else f"{value:.1%} of the size"
    return f"{value:.1f} {unit}" if unit else f"{value:.2f}"


def describe_fidelity(result: AuditResult) -> str:
    """Return one sentence on the outcome of the fidelity checks."""
    checks = result.fidelity_checks
    if not checks:
        return "Not tested."
    if all(check.original == "itself" for check in checks):
        return "Passed: MediaPipe without a defense is its own original."
    slopes = ", ".join(
        f"{name} {check.motion_slope:z.0%}{' (synthetic)' * (check.motion == 'synthetic')}"
        for name, check in (result.clean_fidelity.model_extra or {}).items()
        if check.motion_slope is not None
    )
    return f"{'Passed' if result.clean_fidelity.passed else 'Failed'}. Motion followed: {slopes or 'not measured'}."


def describe_breaking_point(result: AuditResult) -> str:
    """Return one sentence on the faintest perturbation that exceeded a limit."""
    if result.breaking_psnr_db is not None:
        is_faintest = all(point.psnr_db <= result.breaking_psnr_db for point in result.curve)
        remark = ", the faintest that was tried" if is_faintest else ""
        return f"A limit was exceeded at up to {result.breaking_psnr_db:g} dB{remark}."
    if not result.curve:
        return "No security curve was measured."
    return f"No limit was exceeded, down to {min(point.psnr_db for point in result.curve):g} dB."


def format_summary(result: AuditResult) -> str:
    """Return the result in at most 15 lines."""
    lines = [f"{'Passed' if result.passed else 'Failed'}. {result.reason}", result.basis]
    for name, case in result.worst_case.items():
        value, floor, limit = (format_metric(each, name, case.unit) for each in (case.value, case.floor, case.limit))
        status = "ok" if not case.exceeded else "ABOVE" if case.value > case.limit else "PEAK"
        access = "" if case.access == "white" else f" ({case.access})"
        origin = f"{case.goal}{access} on {PurePath(case.clip).name}"
        lines.append(f"  {name:<10} {value:>9} {status:<5} limit {limit:>8}  floor {floor:>7}  {origin}")
    lines.append(f"Clean fidelity: {describe_fidelity(result)} {describe_breaking_point(result)}")
    cases = [case for name, case in result.worst_case.items() if case.command and case.limit and name != "lost"]
    if cases:
        lines.append(f"Replay: {max(cases, key=lambda case: case.value / case.limit).command}")
    remainder = f" The page lists {len(result.not_tested) - 1} more." if len(result.not_tested) > 1 else ""
    lines.append(f"Not tested: {result.not_tested[0]}{remainder}")
    lines.append(f"Next: {result.next_steps[0]}")
    lines.append(f"Page: {result.path / PAGE_FILE}")
    return "\n".join(map(escape_control_characters, lines))
