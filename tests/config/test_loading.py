from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.config.loading import load_settings
from streamer.config.settings import Settings
from streamer.config.yaml_files import MAX_BYTES
from streamer.errors import UserError
from streamer.storage.run_writer import RunWriter

CANONICAL_CONFIG = "source: demo\nattack: noise\naccess: query\nbitrate: 800000\nmax_side: 640\nloop: true\nseed: 10\n"
EXPECTED = Settings(attack="noise", access="query", bitrate=800_000, max_side=640, loop=True, seed=10)
ALIAS_BOMB = "a: &a [x, x]\n" + "".join(f"a{'a' * n}: &a{'a' * n} [*{'a' * n}, *{'a' * n}]\n" for n in range(1, 40))


def load_config_text(directory, content, **overrides):
    path = directory / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(path, overrides)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CONFIG,
        CANONICAL_CONFIG.encode("utf-8-sig"),
        CANONICAL_CONFIG.encode("utf-16"),
        CANONICAL_CONFIG.replace("\n", "\r\n"),
        CANONICAL_CONFIG.upper(),
        CANONICAL_CONFIG.replace(": ", ":\N{NO-BREAK SPACE}"),
        CANONICAL_CONFIG.replace("max_side", "max-side"),
        CANONICAL_CONFIG.replace("true", "Yes"),
        CANONICAL_CONFIG.replace(": 10", ": 010"),
        CANONICAL_CONFIG.replace("800000", "0.8M"),
        CANONICAL_CONFIG.replace("800000", "800 kb/s"),
        CANONICAL_CONFIG.replace("800000", "800_000"),
        CANONICAL_CONFIG + "fps: None\nframes:\npsnr: ~\ndefense: None\nvae_size: 256 X 192\n",
    ],
)
def test_alternative_spellings_equal_the_canonical_config(tmp_path, content):
    assert load_config_text(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("max_drift: 40 mm", 40),
        ("max_drift: Body=40, hands = 15mm,face=2,", {"body": 40, "hands": 15, "face": 2}),
        ("max_drift: {Face: 2}", {"face": 2}),
        ("vmc: localhost:39539", ("localhost:39539",)),
        ("vmc: [a:1, b:2]", ("a:1", "b:2")),
        ("vmc: []", ()),
        ("person: Center", "centre"),
        ("person: 0.25, 0.5", "0.25,0.5"),
        ("goal: Open-Mouth", "open-mouth"),
        ("source: Demo:Webcam", "demo:webcam"),
    ],
)
def test_limits_addresses_and_person_rules_are_parsed(tmp_path, line, value):
    assert getattr(load_config_text(tmp_path, line), line.partition(":")[0]) == value


def test_paths_and_modules_keep_their_case(tmp_path):
    settings = load_config_text(tmp_path, "source: Clips\nestimator: My.Models:Make\nout: ~/Runs\n")
    assert (settings.source, settings.estimator, settings.out) == ("Clips", "My.Models:Make", Path.home() / "Runs")


def test_overrides_take_precedence_unless_none(tmp_path):
    settings = load_config_text(tmp_path, CANONICAL_CONFIG, bitrate="2500k", attack="None", seed=None, loop=False)
    assert settings == EXPECTED.model_copy(update={"bitrate": 2_500_000, "attack": "none", "loop": False})


def test_replay_uses_a_new_output_directory(tmp_path):
    settings = load_config_text(tmp_path, CANONICAL_CONFIG, out=tmp_path / "run", eta=1e-7, attack="none")
    names = ["lite"]
    RunWriter(settings.out, settings.model_dump() | {"provenance": {"a": names, "b": names}}).close()
    assert load_settings(tmp_path / "run/config.yaml", {}) == settings.model_copy(update={"out": None})
    assert load_settings(tmp_path / "run", {}) == settings.model_copy(update={"out": None})


def test_empty_value_logs_a_warning_unless_overridden(tmp_path, caplog):
    assert load_config_text(tmp_path, "source:\nmax_drift:\nfps: null\n", max_drift="5") == Settings(max_drift=5)
    assert [message.split(" in ")[0] for message in caplog.messages] == ["source is empty"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("defence: jpeg", "Did you mean 'defense'"),
        ("resolution: 720p", "--help` lists them"),
        ("max_side: 640\nMax-Side: 320", "line 2: 'Max-Side' is set twice"),
        ("bitrate: 2,5M", "'2,5M' for bitrate in .* decimals with a point.* such as 2.5M"),
        ("bitrate: fast", "not a rate"),
        ("psnr: 47,15", "decimals with a point"),
        ("fps: 0.0001", "from 0.1 to 1000"),
        ("max_drift: arms=4", "'body', 'hands', 'face', 'lip_gap'"),
        ("max_drift: body=0", "greater than 0"),
        ("max_drift: body=4,body=40", "body=40,hands=15"),
        ("max_drift: {}", "body=40,hands=15"),
        ("vmc: a:1 b:2 c:3", "at most 2"),
        ("person: tallest", "largest, centre"),
        ("bitrate: 2500", "greater than or equal to 50000"),
        ("seconds: 1:30", "'1:30' for seconds"),
        ("psnr: nan", "finite"),
        ("access: black", "'white', 'transfer' or 'query'"),
        ("", "holds no settings"),
        ("attack:noise", "space after the colon"),
        ("source: rtsp://me:hunter2@camera/a: b", "line 1"),
        ("source: [rtsp://me:hunter2@camera/a]", "for source"),
        ("source=rtsp://me:hunter2@camera/a: b", "Did you mean 'source'"),
        (b"source: caf\xe9.mp4", "UTF-8"),
        pytest.param("#" * (MAX_BYTES + 1), "64 KB", id="large"),
        pytest.param(ALIAS_BOMB, "aliases", id="aliases"),
        pytest.param("a: " + "[" * 5000, "nesting", id="deep"),
    ],
)
def test_errors_name_the_cause_and_omit_passwords(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as error_info:
        load_config_text(tmp_path, content)
    assert "hunter2" not in str(error_info.value)


def test_missing_file_and_invalid_overrides_are_user_errors(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        load_settings(tmp_path / "absent.yaml", {})
    with pytest.raises(UserError, match="'3' for --max-side"):
        load_settings(None, {"max_side": "3"})
    with pytest.raises(UserError, match="max-drift is empty"):
        load_settings(None, {"max_drift": ""})
    with pytest.raises(UserError, match="--psnr needs a value, not 'null'"):
        load_settings(None, {"psnr": "null"})


@given(
    st.sampled_from(list(Settings.model_fields)), st.text(max_size=12) | st.text("0159.kM[]{}:,&*!~- \n", max_size=8)
)
def test_any_value_loads_or_raises_a_user_error(tmp_path_factory, key, value):
    try:
        assert isinstance(load_config_text(tmp_path_factory.getbasetemp(), f"{key}: {value}"), Settings)
    except UserError as error:
        assert "config.yaml" in str(error)


def test_a_format_1_run_replays_with_the_body_as_its_goal_and_a_notice(caplog):
    stored = Path(__file__).parents[1] / "storage" / "stored" / "format-1"
    assert load_settings(stored, {}) == Settings(
        goal="body", start="noise", every_frame=True, frames=10, headless=True, alarm=True
    )
    assert "budget is stricter" in caplog.text
    assert load_settings(stored, {"goal": "face"}).goal == "face"
