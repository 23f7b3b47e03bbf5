import logging
import sys

import pytest
import typer

from streamer.cli.failures import run_command
from streamer.cli.main import main

URL = "rtsp://admin:SECRET@127.0.0.1:8554/SECRET"


@pytest.fixture
def run_main(monkeypatch, capsys, tmp_path):
    """Return a function that runs the command in this process, and returns its exit status and all its output."""
    monkeypatch.chdir(tmp_path)

    def run_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["posedrift", *arguments])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, "".join(capsys.readouterr())

    return run_arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "demo", URL],
        ["run", "demo", "admin:SECRET@127.0.0.1"],
        ["run", "--config", URL],
        ["run", "--psnr", f"rtsp://admin:{20 * 'SECRET'}@127.0.0.1"],
        ["run", f"--source={URL}"],
        [URL],
        ["harden", URL, "--part", "face", "--out", "out"],
        ["harden", "a.mp4", "--part", "face", "--out", "out", "--frames", URL],
        ["audit", URL, "--estimator", URL, "--preset", URL],
        ["report", URL],
        ["export", URL, "--bvh", "motion.bvh"],
        ["eval", "--open", URL],
    ],
)
def test_a_misplaced_camera_url_gives_status_2_without_its_secrets(run_main, arguments):
    status, output = run_main(*arguments)
    assert status == 2
    assert output.strip()
    assert "secret" not in output.lower()


@pytest.mark.parametrize("arguments", [["report", "a\x1b[2Jb"], ["run", "demo", "a\x1b[2Jb"]])
def test_control_characters_in_an_error_are_escaped(run_main, arguments):
    output = run_main(*arguments)[1]
    assert r"a\x1b[2Jb" in output
    assert "a\x1b" not in output


@pytest.mark.parametrize("option", ["--frames", "--seconds", "--seed", "--eta", "--step", "--max-drift"])
def test_a_value_of_23_digits_gives_status_2(run_main, option):
    status, output = run_main("run", option, 23 * "9")
    assert status == 2
    assert f"for {option}." in output


def test_help_gives_status_0(run_main):
    status, output = run_main("run", "--help")
    assert status == 0
    assert "--trust-config" in output


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        (typer.Exit(1), 1),
        (typer.Exit(0), 0),
        (PermissionError(13, "Permission denied", "clip.mp4"), 2),
        (RuntimeError(f"cannot open {URL.removesuffix('SECRET')}"), 2),
        (MemoryError(), 2),
        (EOFError(), 2),
        (SystemExit(1), 2),
        (SystemExit("a library gave up"), 2),
        (KeyboardInterrupt(), 130),
    ],
)
def test_only_a_failed_verdict_gives_status_1(error, expected_status, capsys):
    app = typer.Typer(pretty_exceptions_enable=False)

    @app.command()
    def raise_error():
        raise error

    assert run_command(lambda: app([], standalone_mode=False)) == expected_status
    output = capsys.readouterr().err
    assert ("Traceback" in output) == (expected_status == 2 and not isinstance(error, OSError))
    assert "SECRET" not in output


def test_a_closed_pipe_gives_the_status_of_sigpipe():
    def exit_as_typer_does():
        try:
            raise BrokenPipeError
        except BrokenPipeError:
            sys.exit(1)

    assert run_command(exit_as_typer_does) == 141


def test_log_lines_are_redacted_and_escaped(capsys, monkeypatch):
    logger = logging.getLogger("streamer.test_failures")
    monkeypatch.setattr(logger, "propagate", False)
    run_command(lambda: logger.warning("\x1b rtsp://admin:SECRET@127.0.0.1"))
    assert capsys.readouterr().err == "\\x1b rtsp://***@127.0.0.1\n"
