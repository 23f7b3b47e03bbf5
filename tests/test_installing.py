"""What pip would give our users. The tests that ask the package index skip where there is none to ask."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from itertools import islice
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from streamer.sources.registry import open_source
from tests.command import run_command, run_in_lockstep
from tests.sources.clips import write_clip

ROOT = Path(__file__).parents[1]
PYTHON = (ROOT / ".python-version").read_text().strip()
SMALL_PACKAGES = ("aiortc", "av", "pillow", "pillow-heif", "pydantic", "typer")  # and all that they need
OFFLINE = re.compile("Failed to establish a new connection|Failed to fetch|error sending request")


def query_index(*command, **environment):
    completed = subprocess.run(
        [sys.executable, "-m", *map(str, command)], capture_output=True, text=True, env=os.environ | environment
    )
    if completed.returncode and OFFLINE.search(completed.stderr):
        pytest.skip("needs the package index")
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def test_a_recorded_run_and_its_report_work_with_the_newest_allowed_versions(tmp_path):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = [requirement for requirement in allowed if re.match(r"[\w-]+", requirement)[0] in SMALL_PACKAGES]
    (no_torch := tmp_path / "no-torch.txt").write_text("torch<0")  # its newest build takes gigabytes
    newest = tmp_path / "newest"
    out = tmp_path / "run"
    query_index(
        "pip", "install", "--only-binary=:all:", "--no-compile", "-c", no_torch, "--target", newest, *requirements
    )
    assert len(requirements) == len(SMALL_PACKAGES) and (newest / "av").is_dir()
    person = [frame.rgb for frame in islice(open_source("demo", max_side=320).frames(), 4)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(newest), str(ROOT)])}
    clip = write_clip(tmp_path / "clip.mp4", person)
    assert run_in_lockstep(out, clip, "--attack", "noise", "--record", frames=4, env=env)["drift_mm"]["frames"] == 4
    run_command("report", out, env=env)
    assert "data:image/jpeg" in (out / "report.html").read_text(encoding="utf-8")
    shutil.rmtree(newest)


@pytest.mark.parametrize(
    ("platform", "extra"),
    [
        ("aarch64-apple-darwin", "cpu"),
        ("x86_64-pc-windows-msvc", "cpu"),
        ("x86_64-pc-windows-msvc", "gpu"),
        ("x86_64-manylinux_2_28", "gpu"),
    ],
)
def test_our_pins_have_wheels_on_each_platform(platform, extra):
    """uv reads only their metadata, and unlike `pip download --platform` it takes the markers as the platform's."""
    pytest.importorskip("uv")
    project = [ROOT / "pyproject.toml", "--extra", extra, "--constraint", ROOT / "constraints.txt"]
    target = ["--python-platform", platform, "--python-version", PYTHON, "--only-binary", ":all:"]
    resolved = query_index(
        "uv", "pip", "compile", *project, *target, UV_SYSTEM_CERTS="1", MACOSX_DEPLOYMENT_TARGET="14.0"
    )
    assert "torch==" in resolved
    assert ("nvidia-cudnn" in resolved) == (extra == "gpu")


def test_constraints_pin_every_package_that_posedrift_installs():
    lines = [line.partition("#")[0].strip() for line in (ROOT / "constraints.txt").read_text().splitlines()]
    pins = [Requirement(line) for line in lines if line]
    pinned = {canonicalize_name(pin.name) for pin in pins if not pin.marker or pin.marker.evaluate()}
    assert all([specifier.operator for specifier in pin.specifier] == ["=="] for pin in pins)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pending = [Requirement(line) for line in project["dependencies"] + project["optional-dependencies"]["dev"]]
    required = set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name not in required and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            required.add(name)
            pending += map(Requirement, metadata.requires(name) or [])
    assert {"httpx2", "httpcore2"} <= required <= pinned


def run_make(*variables):
    program = shutil.which("make") or pytest.skip("needs make")
    command = [program, "--dry-run", "--always-make", "--directory", ROOT, "run", *variables]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})


def test_make_uses_each_systems_venv_and_names_a_mac_that_is_too_old():
    windows = run_make("OS=Windows_NT").stdout
    assert '".venv/Scripts/posedrift" run' in windows and ".venv/bin" not in windows
    mac = run_make("MAC=arm64-14.7").stdout
    assert '".venv/bin/posedrift" run' in mac
    assert f"py -{PYTHON} -m venv" in windows and f"python{PYTHON} -m venv" in mac
    for old in ("arm64-13.6", "x86_64-15.1"):
        assert "macOS 14 or later" in run_make(f"MAC={old}").stderr
