"""The manual's links, command lines and field lists match the repository, and its full estimator works."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import posedrift
from streamer.cli.main import app
from streamer.estimators.custom.description import Description
from streamer.metrics.frame_record import FrameRecord, PartScore

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_commands(page):
    """Return the arguments of each `posedrift` command in the shell blocks of `page`."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    commands = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    return [command[1:] for command in commands if command[:1] == ["posedrift"]]


def list_anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_pages_named_in_code_and_configs_exist():
    paths = [
        path for pattern in ("streamer/**/*.py", "scripts/**/*.py", "configs/**/*.yaml") for path in ROOT.glob(pattern)
    ]
    names = {name for path in paths for name in re.findall(r"\bdocs/[\w-]+\.md", path.read_text())}
    assert names
    assert [name for name in names if not (ROOT / name).is_file()] == []


def test_commands_use_existing_options_and_contain_no_secret():
    subcommands = typer.main.get_command(app).commands
    commands = [command for page in PAGES for command in list_commands(page)]
    assert commands
    for name, *arguments in commands:
        expected_flags = {flag for parameter in subcommands[name].params for flag in parameter.opts}
        flags = {argument.replace("--no-", "--") for argument in arguments if argument.startswith("--")}
        assert flags <= expected_flags, (name, arguments)
        assert not re.search(r"--token|://[^/ ]*@|rtmp://", " ".join(arguments))


@pytest.mark.parametrize(
    ("model", "page"), [(FrameRecord, "results.md"), (PartScore, "results.md"), (Description, "own-estimator.md")]
)
def test_every_field_is_documented(model, page):
    documented_names = set(re.findall(r"`(\w+)", (ROOT / "docs" / page).read_text()))
    assert {*model.model_fields, *model.model_computed_fields} <= documented_names


def test_full_estimator_example_tracks_the_demo_and_gives_white_access(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    estimator = f"{ROOT / 'examples/my_pipeline.py'}:MyPipeline"
    options = {"start": "noise", "alarm": False, "max_side": 320, "frames": 2}
    summary = posedrift.run("demo", estimator=estimator, out=tmp_path, **options).summary
    assert (summary["access"], summary["status"]["ok"], summary["failed_steps"]) == ("white", 2, 0)
    assert summary["error_mm"]["control"] < 150
    assert summary["drift_mm"]["mean"] > 2 * summary["floor_mm"]
