"""Maps each way in which a command can end to its exit status, and prints failures without secrets."""

import logging
import sys
import traceback
from collections.abc import Callable

import typer
from typer.exceptions import TyperException

from streamer.errors import UserError
from streamer.relay.urls import redact_arguments
from streamer.runtime.files import escape_control_characters

# Status 1 is reserved for a failed verdict, which a command reports with `typer.Exit(1)`.
ERROR_STATUS = 2  # invalid input, or an internal error
BROKEN_PIPE_STATUS = 141  # as a shell reports SIGPIPE


def run_command(invoke: Callable[[], int | None]) -> int:
    """Call `invoke`, print any failure to standard error, and return the exit status."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_SanitizingFormatter())
    try:
        return invoke() or 0
    except TyperException as error:
        from typer.rich_utils import rich_format_error

        error.message = sanitize_message(error.message)
        rich_format_error(error)  # type: ignore[arg-type]
        return ERROR_STATUS
    except UserError as error:
        _print_failure(str(error))
        return ERROR_STATUS
    except (Exception, SystemExit) as error:
        return _handle_unexpected_error(error)


def sanitize_message(text: str) -> str:
    """Return `text` without the secrets of URLs, and with its control characters escaped."""
    return escape_control_characters(redact_arguments(text, sys.argv[1:]), keep_newlines=True)


def _handle_unexpected_error(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        if isinstance(error.__context__, BrokenPipeError):  # typer and rich exit with 1 if the reader has gone
            return BROKEN_PIPE_STATUS
        if error.code is None or (isinstance(error.code, int) and error.code != 1):
            return error.code or 0
    if isinstance(error, OSError) and error.filename and error.strerror:
        _print_failure(f"Cannot use {error.filename}: {error.strerror}.")
        return ERROR_STATUS
    typer.echo(sanitize_message("".join(traceback.format_exception(error))), err=True, nl=False)
    _print_failure("Internal error. No verdict was reached. Please report it with the traceback above.")
    return ERROR_STATUS


def _print_failure(message: str) -> None:
    print(f"posedrift: {sanitize_message(message)}", file=sys.stderr)


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return sanitize_message(super().format(record))
