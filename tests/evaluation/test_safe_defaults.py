"""Stored options, existing files, temporary videos, control characters and passwords."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

import posedrift
from streamer.errors import UserError
from streamer.evaluation.options import parse_evaluation_options
from streamer.evaluation.output_directory import RESULT_SIGNATURES, SAMPLE_SIGNATURES
from streamer.evaluation.private_directory import create_private_directory, remove_stale_directories
from tests.evaluation import fake_estimators
from tests.evaluation.test_results_file import FORMAT_2

OPTIONS = {"estimator": f"{fake_estimators.__name__}:OracleEstimator", "attack": "noise", "alarm": False, "first": 1}
SELF_SIGNALING_SCRIPT = """
import os, signal, sys
from streamer.evaluation.private_directory import create_private_directory
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN for both
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with create_private_directory() as outer, create_private_directory() as inner:
    for directory in (outer, inner):
        (directory / "sent.mkv").write_text("video")
    os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.fixture
def clip(threedpw):
    return threedpw / "imageFiles/outdoors_one_00"


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    (root := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


def write_stored_options(directory, **options):
    document = json.loads((FORMAT_2 / "results.json").read_text())
    document["options"] |= options
    (directory / "results.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("judge", "./theirs.sh"),
        ("defense", "theirs/plugin.py:D"),
        ("estimator", "theirs:Model"),
        ("dataset", "rtsp://127.0.0.1:1/stream"),
        ("dataset", "webcam"),
        ("record", True),
        ("rows", [{"goal": "theirs.py:Goal"}]),
    ],
)
def test_stored_restricted_option_is_refused_by_name_unless_retyped_or_trusted(tmp_path, name, value):
    write_stored_options(tmp_path, **{name: value})
    retyped = value[0] if name == "rows" else {name: value}
    (named,) = retyped
    for config in (tmp_path, tmp_path / "results.json"):
        with pytest.raises(UserError, match=rf"(?s)\n  {named}: .*--trust-config"):
            parse_evaluation_options({}, config)
    for options in (
        parse_evaluation_options(retyped, tmp_path),
        parse_evaluation_options({}, tmp_path, trust_config=True),
    ):
        assert str(retyped[named]) in str(options.to_config())


def test_stored_result_cannot_trust_itself_or_choose_the_output_directory(tmp_path):
    write_stored_options(tmp_path, Out="elsewhere", fresh=True, ray="127.0.0.1:1", vae_cache="cache")
    options = parse_evaluation_options({}, tmp_path)
    assert (options.out, options.fresh, options.ray, options.vae_cache) == (None, False, None, None)
    for name in ("trust_config", "overwrite"):
        write_stored_options(tmp_path, **{name: True})
        with pytest.raises(UserError, match=f"no option '{name}'"):
            parse_evaluation_options({}, tmp_path)


@pytest.mark.parametrize("name", [*RESULT_SIGNATURES, *SAMPLE_SIGNATURES])
def test_a_file_of_the_user_is_not_replaced(clip, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name}.*--overwrite"):
        posedrift.evaluate(clip, out=tmp_path, **OPTIONS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_overwrite_replaces_files_and_links_but_not_the_links_targets(clip, tmp_path):
    (target := tmp_path / "thesis.tex").write_text("mine")
    (out := tmp_path / "out").mkdir()
    for name in ("report.html", "progress.sqlite"):
        (out / name).symlink_to(target)
    with pytest.raises(UserError, match="symbolic link"):
        posedrift.evaluate(clip, out=out, **OPTIONS)
    (out / "tables.tex").write_text("mine")
    evaluation = posedrift.evaluate(clip, out=out, overwrite=True, **OPTIONS)
    assert (target.read_text(), (out / "tables.tex").read_text()) == ("mine", evaluation.latex())


def test_another_evaluation_drops_no_earlier_rows_without_overwrite(clip, tmp_path):
    options = OPTIONS | {"dataset": clip, "out": tmp_path, "psnr": 44}
    posedrift.evaluate(**options)
    stored_text = (tmp_path / "results.json").read_text()
    for change, cause in (
        ({"psnr": 50}, "1 of its 2 rows would be dropped"),
        ({"first": 2}, "another --first"),
        ({"dataset": next(path for path in clip.parent.iterdir() if path != clip)}, "other footage"),
    ):
        with pytest.raises(UserError, match=f"{cause}.*--overwrite"):
            posedrift.evaluate(**options | change)
    with pytest.raises(UserError, match="another evaluation"):
        posedrift.Evaluation.open(FORMAT_2).save(tmp_path)
    assert (tmp_path / "results.json").read_text() == stored_text
    assert len(posedrift.evaluate(**options | {"psnr": [50, 44]}).results) == 3
    assert len(posedrift.evaluate(**options, overwrite=True).results) == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGUSR1", "SIGKILL"])
def test_videos_are_removed_on_a_catchable_signal_and_otherwise_by_the_next_evaluation(clip, temporary_root, name):
    number = getattr(signal, name)
    assert (
        subprocess.run([sys.executable, "-c", SELF_SIGNALING_SCRIPT, str(int(number))], capture_output=True).returncode
        == -number
    )
    if name == "SIGKILL":
        assert len(list(temporary_root.rglob("*.mkv"))) == 2
        posedrift.evaluate(clip, out=temporary_root.with_name("out"), **OPTIONS)
    assert not list(temporary_root.glob("posedrift-*"))


def test_a_running_evaluation_keeps_its_videos_and_restores_the_signal_handlers(temporary_root):
    handler = signal.getsignal(signal.SIGTERM)
    with create_private_directory() as directory:
        remove_stale_directories()
        assert directory.is_dir()
    assert signal.getsignal(signal.SIGTERM) == handler


def test_the_judges_videos_are_private_and_its_password_is_in_no_output(run_cli, clip, temporary_root, tmp_path):
    code = "import sys, json; print(json.dumps({'private': int('posedrift-private-' in sys.argv[-1])}))"
    judge = shlex.join([sys.executable, "-c", code, "--password", "hunter2", "https://me:hunter2@127.0.0.1/"])
    status, *streams = run_cli("eval", clip, "--out=out", "--judge", judge, *(f"--{k}={v}" for k, v in OPTIONS.items()))
    assert status == 0
    assert posedrift.Evaluation.open("out").results[1].get_value("judge_private") == 1
    assert not list(temporary_root.glob("posedrift-*"))
    assert "hunter2" not in "".join(streams)
    assert not [path for path in (tmp_path / "out").iterdir() if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    "options", [{"dataset": "rtsp://me:hunter2{}@127.0.0.1/"}, {"judge": "x 'rtsp://me:hunter2{}@h"}]
)
def test_a_truncated_message_has_no_password(tmp_path, options):
    with pytest.raises(UserError) as error_info:
        posedrift.evaluate(out=tmp_path, **{name: text.format("x" * 300) for name, text in options.items()})
    assert "hunter2" not in str(error_info.value)


def test_control_characters_in_a_clip_name_are_escaped_in_every_output(run_cli, clip, tmp_path):
    named_clip = shutil.copytree(clip, tmp_path / "a\x1b[31m\x07\x9b\u202eb")
    status, *streams = run_cli("eval", clip, named_clip, "--out=out", *(f"--{k}={v}" for k, v in OPTIONS.items()))
    assert status == 0
    texts = {name: (tmp_path / "out" / name).read_text() for name in [*RESULT_SIGNATURES, "samples.jsonl"]}
    assert not re.search("[\x1b\x07\x9b\u202e]", os.linesep.join([*streams, *texts.values()]))
    assert all("x1b" in texts[name] for name in ("tables.md", "tables.tex", "clips.csv", "report.html"))
