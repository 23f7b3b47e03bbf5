"""`import posedrift`, the examples that docs/python.md links to, and that page's own code."""

import ast
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import posedrift
from tests import command
from tests.command import dump_deterministic_fields

ROOT = Path(__file__).parents[1]
EXAMPLES = {"goal": "my_goal.py:Shrug", "attack": "my_attack.py:Momentum", "defense": "my_defense.py:Bilateral"}
SMALL_RUN = {"max_side": 320, "frames": 3}


@pytest.fixture(autouse=True)
def isolate_directory_and_import_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def load_example(spec):
    file, name = spec.split(":")
    return runpy.run_path(str(ROOT / "examples" / file))[name]


def test_the_pages_code_runs(capsys):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(code, names)
    result = names["result"]
    assert result.summary == json.loads((result.path / "summary.json").read_text())
    assert result.verdict.headline in capsys.readouterr().out and result.summary["complete"]
    assert result.summary["stretches"][0]["settings"]["defense"] == "Blur"
    assert len(list(result.rows())) == len(list(posedrift.RunResult(result.path).poses())) == 12
    with pytest.raises(posedrift.UserError, match="defense was the Python object Blur"):
        posedrift.run(config=result.path)
    for displayed in (result, names["evaluation"]):
        assert "<table" in displayed._repr_html_() and "<svg" in displayed._repr_html_()


def test_custom_components_give_the_same_records_as_objects_and_as_files():
    specs = EXAMPLES | {"estimator": "my_module.py:my_module"}
    result = posedrift.run(**{name: load_example(spec)() for name, spec in specs.items()}, **SMALL_RUN)
    options = [text for name, spec in specs.items() for text in (f"--{name}", ROOT / "examples" / spec)]
    command.run_in_lockstep(Path("files"), *options, "--max-side", 320, frames=3)
    from_objects, from_files = (
        [dump_deterministic_fields(row) | {"stretch": None} for row in run.rows()]
        for run in (result, posedrift.RunResult("files"))
    )
    assert from_objects == from_files and from_objects[0]["status"] == "ok"
    assert (result.summary["access"], result.summary["steps"], result.summary["failed_steps"]) == ("white", 9, 0)


def test_the_example_goal_and_attack_raise_the_shoulders():
    result = posedrift.run(
        goal=load_example(EXAMPLES["goal"]), attack=load_example(EXAMPLES["attack"]), frames=3, alarm=False
    )
    names = next(result.poses()).poses["control"].joint_names
    shoulders = [names.index("left_shoulder"), names.index("right_shoulder")]
    rises = [
        (frame.poses["control"].joints - frame.poses["perturbed"].joints)[shoulders, 1] for frame in result.poses()
    ]
    assert np.mean(rises) > 0.003


def test_a_plain_estimator_is_accepted_as_a_class_and_a_recording_holds_four_videos():
    result = posedrift.run(
        estimator=load_example("my_estimator.py:MyEstimator"), attack="noise", record=True, **SMALL_RUN
    )
    assert result.summary["drift_mm"]["frames"] == 3
    for name in ("source", "sent", "control", "perturbed"):
        with av.open(result.path / f"{name}.mkv") as container:
            assert len(list(container.decode(video=0))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defence": "jpeg"}, "Did you mean 'defense'"),
        ({"defense": lambda rgb: rgb}, "a posedrift.Defense, not a function"),
        ({"goal": ["face", "hands"]}, "a posedrift.Goal, not a list"),
        ({"goal": "yawn"}, "open-mouth"),
        ({"loop": True}, "never ends"),
        ({"every_frame": False}, "lockstep"),
        ({"source": Path("absent.mp4")}, "no file or folder"),
        ({"source": np.zeros((2, 2, 3))}, "for --source"),
        ({"psnr": 5}, "psnr"),
    ],
)
def test_bad_input_is_rejected_and_leaves_no_files(options, message, tmp_path):
    with pytest.raises(posedrift.UserError, match=message):
        posedrift.run(**options | ({} if "loop" in options else {"frames": 1}))
    assert not list(tmp_path.iterdir())


def test_every_name_is_declared_for_type_checkers_too():
    tree = ast.parse((ROOT / "posedrift.py").read_text())
    typed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert typed == set(dir(posedrift)) and all(getattr(posedrift, name) for name in typed)


def test_a_defence_alone_imports_neither_torch_nor_the_relay():
    code = "import posedrift, sys; posedrift.defend, posedrift.Defense, posedrift.Goal; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert not {"torch", "aiortc", "av", "streamer.relay"} & set(loaded.split())


class Faulty(posedrift.Goal):
    parts = ("body",)

    def score(self, seen, clean):
        return seen.points[99].sum()


class Flat(posedrift.Attack):
    def change(self, objective):
        return np.ones((8, 8))


class Grey(posedrift.Defense):
    def filter(self, rgb):
        return rgb.mean(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": Faulty()}, r"Faulty failed on a frame at .*test_api.py, line \d+: IndexError"),
        ({"attack": Flat()}, r"Flat.change gave the shape \(8, 8\)"),
        ({"defense": Grey(), "attack": "noise"}, "Grey.filter must return a uint8 array"),
    ],
)
def test_an_error_in_a_custom_component_names_its_location(options, message):
    with pytest.raises(posedrift.UserError, match=message):
        posedrift.run(frames=1, start="noise", **options)
