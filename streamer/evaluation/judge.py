"""Runs the judge: an external program that scores a recorded run."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from streamer.errors import UserError
from streamer.evaluation.text import redact_secrets

INTERFACE_HINT = "It gets a recorded run directory as its last argument, and must print one JSON object."


def parse_judge_command(text: str) -> list[str]:
    """Return the absolute path of the program in `--judge`, followed by its arguments. No shell interprets them."""
    try:
        arguments = [text] if os.path.isfile(text) else shlex.split(text, posix=os.name == "posix")  # noqa: PTH113
    except ValueError as error:
        raise UserError(f"Cannot parse --judge {redact_secrets(text)!r:.80}: {error}.") from None
    name = os.path.expanduser(arguments[0]) if arguments else ""  # noqa: PTH111
    if not (program := shutil.which(name) or shutil.which(f"./{name}")):
        raise UserError(f"The judge {redact_secrets(name)!r:.80} is not a program that can be run. {INTERFACE_HINT}")
    return [str(Path(program).absolute()), *arguments[1:]]


def run_judge(command: list[str], run_directory: Path) -> dict[str, float]:
    """Run `command` on a recorded run, and return the numeric members of the JSON object that ends its output."""
    try:
        process = subprocess.run([*command, run_directory], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise UserError(f"Cannot start the judge {command[0]}: {error.strerror}.") from None
    if process.returncode:
        error_lines = process.stderr.decode(errors="replace").strip().splitlines() or [f"status {process.returncode}"]
        raise UserError(f"The judge failed on {run_directory.name}: {redact_secrets(error_lines[-1]):.300}")
    output = "\n" + process.stdout.decode(errors="replace")
    try:
        members = dict(json.loads(output[output.rindex("\n{") :]))
    except ValueError:
        raise UserError(f"The judge printed no JSON object for {run_directory.name}. {INTERFACE_HINT}") from None
    return {name: float(value) for name, value in members.items() if isinstance(value, int | float)}
