from itertools import product
from pathlib import Path

import pytest

import posedrift
from streamer.config.loading import load_settings
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.evaluation.grid import list_conditions, list_varied_settings
from streamer.evaluation.options import GRID_SETTINGS, EvaluationOptions, parse_evaluation_options

STUDIES = sorted((Path(__file__).parents[2] / "configs/studies").glob("*.yaml"))


def list_attack_settings(options, *names):
    rows = (settings for _, settings in list_conditions(options) if settings.attack not in ("none", "noise"))
    return [tuple(getattr(settings, name) for name in names) for settings in rows]


def test_option_spellings_are_normalized():
    overrides = {"attack": ["UBA, pgd,", "uba"], "bitrate": ["800k", "2.5M"], "vae_size": "64 X 48", "seed": range(2)}
    overrides |= {"person": ["left,right", "0.3,0.5"], "surrogates": "a.onnx,b.onnx", "fps": [None, 15], "way": "both"}
    assert parse_evaluation_options(overrides).grid == {
        "attack": ["uba", "pgd"],
        "bitrate": [800_000, 2_500_000],
        "vae_size": ["64x48"],
        "seed": [0, 1],
        "person": ["left", "right", "0.3,0.5"],
        "surrogates": ["a.onnx,b.onnx"],
        "fps": [None, 15],
    }


def test_every_setting_of_an_attack_takes_a_list():
    assert set(AttackSettings.model_fields) - set(GRID_SETTINGS) == {"vae_cache"}


def test_the_papers_attacks_are_the_default_until_a_goal_or_defence_is_named():
    assert len(list_attack_settings(parse_evaluation_options({}), "attack")) == 8
    assert {way for way, _ in list_conditions(parse_evaluation_options({"goal": "fist"}))} == {"received"}
    assert list_attack_settings(parse_evaluation_options({"defense": "none,blur"}), "attack", "defense") == [
        ("stream", "none"),
        ("stream", "blur"),
    ]


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_signed_gradient_attacks_sweep_vae_size_but_not_eta(attack):
    options = parse_evaluation_options({"attack": attack, "way": "paper", "vae_size": "64x48,128x96", "eta": "0.1,0.2"})
    assert list_attack_settings(options, "vae_size", "eta") == [("64x48", 0.05), ("128x96", 0.05)]


def test_rows_vary_the_goal_slowest_then_queries_then_psnr():
    options = parse_evaluation_options({"psnr": "44,50", "queries": "1,2", "goal": "body,face"})
    assert list_attack_settings(options, "goal", "queries", "psnr") == list(product(["body", "face"], [1, 2], [44, 50]))


def test_each_distinct_object_gets_one_unique_label():
    first = posedrift.Defense()
    second = posedrift.Defense()
    options = parse_evaluation_options({"defense": ["none", first, second, first]})
    assert options.grid["defense"] == ["none", "Defense()", "Defense() 2"]
    assert options.objects["Defense() 2"] is second


def test_config_rows_are_concatenated_and_overrides_take_precedence(tmp_path):
    (config := tmp_path / "study.yaml").write_text(
        "first: 50\nseed: [0, 1]\nrows:\n- {goal: body, access: [white, query]}\n- {goal: fist, seed: 7}\n"
    )
    rows = [("body", access, seed) for access in ("white", "query") for seed in (0, 1)]
    assert list_attack_settings(parse_evaluation_options({}, config), "goal", "access", "seed") == [
        *rows,
        ("fist", "white", 7),
    ]
    options = parse_evaluation_options({"seed": "3", "access": "white", "frames": "9"}, config)
    assert list_attack_settings(options, "goal", "seed") == [("body", 3), ("fist", 3)]
    assert (options.first, options.frames, list_varied_settings(options)) == (None, 9, ["goal"])
    assert parse_evaluation_options(options.to_config()) == options
    assert EvaluationOptions.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.name)
def test_each_study_has_attacks_and_their_floors_as_received(study):
    rows = list_conditions(parse_evaluation_options({}, study))
    assert {way for way, _ in rows} == {"received"}
    assert {"none", "noise", "stream"} <= {settings.attack for _, settings in rows}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"table": ["9"]}, "'9' for --table"),
        ({"eta": ["0.1,much"]}, "'much' for --eta"),
        ({"frames": 0}, "--frames"),
        ({"frames": ["8", "9"]}, "--frames takes one value"),
        ({"frames": 8, "first": 9}, "Give one of them"),
        ({"way": ["mine"]}, "--way.*'paper' or 'received'"),
        ({"way": "paper", "defense": "blur"}, "no receiver"),
        ({"attack": ["tba"]}, "no attack 'tba'"),
        ({"defence": "blur"}, "Did you mean 'defense'"),
        ({"seed": ","}, "--seed is empty"),
        ({"rows": [{"frames": 3}]}, "no option 'frames' for a row"),
        ({"rows": ["body"]}, "must hold settings"),
        ({"queries": [",".join(map(str, range(50)))]}, "limit of 32"),
        (dict.fromkeys(("queries", "seed", "eta"), range(30)), "10,000 combinations"),
    ],
)
def test_error_names_the_invalid_option(overrides, cause):
    with pytest.raises(UserError, match=cause):
        list_conditions(parse_evaluation_options(overrides))


def test_run_and_eval_parse_a_setting_identically():
    overrides = {"Max-Side": " 640", "bitrate": "0.8 Mb/s", "goal": "Open-Mouth", "alarm": "No", "device": "CPU"}
    settings = load_settings(None, overrides)
    options = parse_evaluation_options(overrides)
    assert options.grid == {name: [getattr(settings, name)] for name in ("goal", "alarm", "bitrate", "max_side")}
    assert options.device == settings.device == "cpu"


@pytest.mark.parametrize(
    ("line", "message"),
    [("frames: many", r"'many' for frames in .*study\.yaml"), ("source=rtsp://me:hunter2@camera/a: b", "no option")],
)
def test_config_error_names_the_file_and_no_password(tmp_path, line, message):
    (config := tmp_path / "study.yaml").write_text(line)
    with pytest.raises(UserError, match=message) as error_info:
        parse_evaluation_options({}, config)
    assert "hunter2" not in str(error_info.value)
