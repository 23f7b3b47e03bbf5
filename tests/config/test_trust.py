import pytest
import yaml
from typer.testing import CliRunner

from streamer.cli.main import app
from streamer.config.loading import load_settings
from streamer.config.settings import RECEIVER_SETTINGS, Settings
from streamer.config.trust import check_config_trust
from streamer.errors import UserError
from streamer.pipeline.provenance import dump_redacted_settings

RESTRICTED_VALUES = [
    ("goal", "theirs/plugin.py:G"),
    ("attack", "theirs.plugin:A"),
    ("defense", "theirs/plugin.py:D"),
    ("estimator", "theirs/plugin.py:E"),
    ("estimator", "theirs:raw"),
    ("surrogates", "mediapipe-lite, theirs:E,model.onnx"),
    ("diffusion_model", "theirs/model"),
    ("vmc", ["127.0.0.1:8641"]),
    ("host", "0.0.0.0"),
    ("record", True),
    ("record", "YES"),
    ("vae_cache", "cache"),
    *(("source", source) for source in (" Webcam:1", "/dev/video0", "browser", "whip", "rtsp://127.0.0.1/cam")),
]


def write_run(directory, **values):
    directory.mkdir(exist_ok=True)
    (directory / "frames.jsonl").touch()
    (directory / "config.yaml").write_text(yaml.safe_dump({"goal": "all", "provenance": {}} | values))
    return directory


@pytest.mark.parametrize(("name", "value"), RESTRICTED_VALUES)
def test_a_restricted_value_needs_trust_or_to_be_given_again(name, value, tmp_path):
    run = write_run(tmp_path, **{name: value})
    with pytest.raises(UserError, match=rf"(?s)\n  {name}: .*--trust-config"):
        load_settings(run, {})
    expected = load_settings(None, {name: value})
    assert load_settings(run, {}, trust_config=True) == expected
    assert load_settings(run, {name: value}) == expected


@pytest.mark.parametrize("estimator", ["mediapipe-lite", "mediapipe:raw", "a/model.onnx", "face.task:smoothed", "."])
def test_names_and_weight_files_need_no_trust(estimator, tmp_path):
    defaults = dump_redacted_settings(Settings(source="clips/a.mp4", estimator=estimator, defense="guard"))
    assert load_settings(write_run(tmp_path, **defaults), {}).estimator == estimator


@pytest.mark.parametrize("command", [["run"], ["send", "--to", "http://127.0.0.1:9/whip"], ["receive"]])
def test_no_command_imports_the_plugin_of_a_stored_run(command, tmp_path):
    (tmp_path / "plugin.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    run = write_run(tmp_path / "run", estimator=f"{tmp_path}/plugin.py:E")
    assert "plugin.py:E (runs code)" in str(CliRunner().invoke(app, [*command, "--config", str(run)]).exception)
    assert not (tmp_path / "imported").exists()


def test_a_value_that_the_command_cannot_take_is_reset(tmp_path):
    run = write_run(tmp_path, source="webcam", attack="theirs:A", psnr=40)
    settings = load_settings(run, {}, unused_names=Settings.model_fields.keys() - RECEIVER_SETTINGS)
    assert (settings.source, settings.attack, settings.psnr) == ("demo", "stream", 40)


def test_a_run_without_provenance_is_still_a_stored_result(tmp_path):
    run = write_run(tmp_path / "run")
    (run / "config.yaml").write_text("Record: true\nout: elsewhere")
    (tmp_path / "link.yaml").symlink_to(run / "config.yaml")
    for config in (run, run / "config.yaml", tmp_path / "link.yaml"):
        with pytest.raises(UserError, match="record: true"):
            load_settings(config, {})
    assert load_settings(run, {"record": False}).out is None
    (run / "frames.jsonl").unlink()
    with pytest.raises(UserError, match="record: true"):
        load_settings(run, {})


def test_a_file_cannot_declare_itself_trusted(tmp_path):
    with pytest.raises(UserError, match="no setting 'trust_config'"):
        load_settings(write_run(tmp_path, trust_config=True, record=True), {})


def test_a_users_own_file_is_trusted_and_a_lone_config_yaml_is_announced(tmp_path, caplog):
    for name in ("camera.yaml", "config.yaml"):
        assert not caplog.text
        (tmp_path / name).write_text("source: rtsp://admin:SECRET@127.0.0.1/SECRET\nrecord: true")
        assert load_settings(tmp_path / name, {}).record
    assert "source: rtsp://127.0.0.1 (uses a network address)\n  record: true (stores video)" in caplog.text


def test_every_restricted_value_of_an_evaluation_is_named(tmp_path):
    values = {"judge": "sh x", "ray": "127.0.0.1:6379", "dataset": ["demo", "webcam"], "rows": [{"goal": ["a:B"]}]}
    with pytest.raises(UserError, match="Give --judge, --ray, the dataset, --goal yourself"):
        check_config_trust(tmp_path, values, trust_config=False)


def test_a_stored_camera_has_only_its_origin_and_must_be_given_again(tmp_path):
    stored = dump_redacted_settings(Settings(source="rtsp://admin:SECRET@127.0.0.1:8554/SECRET?a=SECRET"))
    assert stored["source"] == "rtsp://127.0.0.1:8554"
    with pytest.raises(UserError, match="Give the full URL again"):
        load_settings(write_run(tmp_path, **stored), {}, trust_config=True)
