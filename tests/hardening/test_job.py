import io
import json
import zipfile
from unittest.mock import Mock

import onnx
import pytest
from typer.testing import CliRunner

import posedrift
from streamer.audit.protocol import PRESETS
from streamer.cli.main import app
from streamer.errors import UserError
from streamer.estimators.custom.described import DescribedEstimator
from streamer.hardening import job
from streamer.hardening.drop_in import DropInFile, replace_zip_member
from streamer.hardening.report import check_report_paths
from streamer.hardening.result import AuditSummary
from streamer.hardening.training import LEARNING_RATES, Trainer
from tests.hardening.tiny_model import create_full_frame_tracker, write_blob_video, write_model

pytestmark = pytest.mark.usefixtures("small_dataset_limits")


@pytest.fixture
def options(tmp_path, monkeypatch):
    """The arguments of `harden` for the tiny model."""
    monkeypatch.setattr(DescribedEstimator, "tracker", create_full_frame_tracker)
    monkeypatch.setitem(LEARNING_RATES, "body", 0.04)
    monkeypatch.setattr("streamer.hardening.blending.BLEND_FRACTIONS", (0.1, 1.0, 0.5))
    monkeypatch.setattr("streamer.attacks.threat_model.DEFAULT_SURROGATES", ())  # MediaPipe finds nobody in the videos
    monkeypatch.setattr("streamer.audit.trial.SURROGATES", ())
    clips = [write_blob_video(tmp_path / name, phase) for phase, name in enumerate(["first.mp4", "<second>.mp4"])]
    model = write_model(tmp_path / "model.onnx")
    return {
        "clips": clips,
        "part": "body",
        "out": tmp_path / "out",
        "estimator": str(model),
        "strength": 1,
        "frames": 2,
    }


@pytest.fixture
def audits(monkeypatch):
    """The audits that `harden` ran, by estimator spec. Each runs once, in this process, with no curve or page."""
    monkeypatch.setitem(PRESETS, "quick", PRESETS["quick"]._replace(curve_step_count=0))
    monkeypatch.setattr("streamer.audit.api.render_page", Mock(return_value=""))
    results = {}

    def run_cached_audit(clips, *, estimator, **audit_options):
        if estimator not in results:
            results[estimator] = posedrift.audit(clips, estimator=estimator, workers=1, **audit_options)
        return results[estimator]

    monkeypatch.setattr("streamer.hardening.checks.audit", run_cached_audit)
    return results


def list_output_files(options):
    return sorted(path.name for path in options["out"].iterdir() if path.name != job.LOCK_FILENAME)


def test_untrained_model_fails_and_longer_training_continues_until_it_passes_the_audit(options, audits, capsys):
    flags = [f"--{name}={value}" for name, value in options.items() if name != "clips"]
    command = ["harden", *map(str, options["clips"]), *flags, "--samples=1"]
    invocation = CliRunner().invoke(app, command, catch_exceptions=False)
    assert invocation.exit_code == 1 and "Do not ship. No blend" in invocation.stdout
    assert list_output_files(options) == ["hardening.json", "model.onnx.rejected", "report.html", "unfinished-body.pt"]
    stored = json.loads((options["out"] / "hardening.json").read_text())["model.onnx.rejected"]
    assert not stored["passed"] and len(stored["faults"]) == 1 and abs(stored["trials"][0]["removed"]) < 0.1
    assert stored["blend"]["robustness_loss_ratio"] == pytest.approx(1, abs=0.02)

    result = posedrift.harden(**options, samples=240)
    before, _, after = audits.values()
    assert "Resuming at 2%" in capsys.readouterr().err
    assert result.passed and result.audit.within_limits and result.deciding_trial.removed > 0.5
    assert not before.passed and after.passed and after.options["reference"] == options["estimator"]
    assert before.worst_case["body"].limit == after.worst_case["body"].limit == 40
    assert (result.blend.fraction, result.blend.chosen_on, result.held_out) == (1, ["first.mp4"], ["<second>.mp4"])
    assert list_output_files(options) == ["hardening.json", "model.onnx", "model.yaml", "report.html"]
    page = (options["out"] / "report.html").read_text()
    assert ">Ship<" in page and "Do not ship" not in page and "&lt;second&gt;.mp4" in page
    check_report_paths(options["out"], overwrite=False)  # another part may be hardened into the same directory
    with pytest.raises(UserError, match=r"model\.onnx already exists.*--overwrite"):
        posedrift.harden(**options)


def test_interrupted_job_resumes_and_writes_no_model(options, monkeypatch):
    steps = []
    original_step = Trainer.step

    def interrupt_second_step(trainer, progress, strength):
        steps.append(trainer.sample_count)
        if steps == [0, 4]:
            raise KeyboardInterrupt
        return original_step(trainer, progress, strength)

    monkeypatch.setattr(Trainer, "step", interrupt_second_step)
    monkeypatch.setattr(job, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(job.checks, "audit", Mock(side_effect=KeyboardInterrupt))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            posedrift.harden(**options, samples=8)
        assert list_output_files(options) == ["unfinished-body.pt"]
    assert steps == [0, 4, 4]
    with pytest.raises(UserError, match="other clips or settings"):
        posedrift.harden(**options, seed=1)
    with pytest.raises(KeyboardInterrupt):
        posedrift.harden(**options, seed=1, samples=1, overwrite=True)
    assert steps == [0, 4, 4, 0]


@pytest.mark.parametrize(("tracking_weight", "expected_fraction", "is_faithful"), [(0.3, 0.5, True), (40, 0.1, False)])
def test_most_robust_faithful_blend_is_tested_and_failure_keeps_earlier_model(
    tracking_weight, expected_fraction, is_faithful, options, monkeypatch
):
    def set_weights(trainer, *_):
        (weight,) = trainer.student.parameters()
        weight.data.copy_(weight.new_tensor([tracking_weight, 0]).view_as(weight))

    monkeypatch.setattr(job, "_train", set_weights)
    summary = AuditSummary(protocol=1, preset="quick", deciding_metric=None, within_limits=False, problems=[])
    monkeypatch.setattr(job.checks, "run_audits", Mock(return_value=(summary, [])))
    options["out"].mkdir()
    for name in ("model.onnx", "report.html", "hardening.json"):
        (options["out"] / name).write_text("an earlier file")
    result = posedrift.harden(**options, overwrite=True)

    assert (result.blend.fraction, result.blend.faithful, result.passed) == (expected_fraction, is_faithful, False)
    assert ("no blend is faithful on first.mp4" in result.format_headline()) != is_faithful
    assert (options["out"] / "model.onnx").read_text() == "an earlier file"
    initializers = onnx.load(options["out"] / result.file, "protobuf").graph.initializer
    (weights,) = (array.ravel() for array in map(onnx.numpy_helper.to_array, initializers) if array.size == 2)
    assert weights == pytest.approx([1 + expected_fraction * (tracking_weight - 1), 1 - expected_fraction], rel=1e-4)


def test_untested_model_of_an_interrupted_earlier_version_loses_its_name(options, monkeypatch):
    def write_model_and_interrupt(settings, trainer, *_):
        (settings.out / "model.onnx").write_bytes(trainer.student.file.serialize())
        raise KeyboardInterrupt

    for replacement in (write_model_and_interrupt, Mock(side_effect=KeyboardInterrupt)):
        monkeypatch.setattr(job, "_test_best_blend", replacement)
        with pytest.raises(KeyboardInterrupt):
            posedrift.harden(**options, samples=1)
    assert list_output_files(options) == ["model.onnx.rejected", "unfinished-body.pt"]


def test_original_model_and_locked_output_directory_are_refused(options, tmp_path):
    with pytest.raises(UserError, match="is the original model"):
        posedrift.harden(**options | {"out": tmp_path}, overwrite=True)
    with job.lock_output_directory(options["out"]), pytest.raises(UserError, match="Another harden command"):
        posedrift.harden(**options)


@pytest.mark.parametrize("name", ["report.html", "hardening.json"])
def test_a_foreign_report_file_is_refused_before_training(name, tmp_path):
    (tmp_path / name).write_text("<title>posedrift: a run</title>")
    with pytest.raises(UserError, match=f"{name} exists, and this command did not write it"):
        posedrift.harden("a.mp4", part="face", out=tmp_path)


def test_a_resumed_job_replaces_only_the_model_that_it_wrote(tmp_path):
    (model := tmp_path / "model.onnx").write_text("original")
    drop_in = DropInFile(str(model), model, tmp_path / "out")
    drop_in.write(b"trained")
    drop_in.write(b"trained")
    drop_in.path.write_text("the user's")
    with pytest.raises(UserError, match="--overwrite"):
        drop_in.write(b"trained")
    assert drop_in.path.read_text() == "the user's"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"part": "feet"}, "--part"),
        ({"estimator": object()}, "--estimator"),
        ({"seed": 10**22}, "--seed"),
        ({"hold_out": "rtsp://admin:SECRET@127.0.0.1/SECRET"}, r"and rtsp://127\.0\.0\.1 is a URL"),
        ({"minutes": 0}, "--minutes"),
        ({"strength": float("nan")}, "--strength"),
    ],
)
def test_invalid_option_is_reported(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        posedrift.harden("a.mp4", **{"part": "face", "out": tmp_path} | options)


def test_bundle_keeps_layout_and_compressed_bundle_is_rejected(tmp_path):
    for name, method in (("plain.task", zipfile.ZIP_STORED), ("small.task", zipfile.ZIP_DEFLATED)):
        with (tmp_path / name).open("wb") as file:
            file.write(b"\0\0")  # as Google's bundles begin, to align their members
            with zipfile.ZipFile(file, "w", method) as archive:
                archive.writestr("detector", b"same weights")
                archive.writestr("landmarks", b"same weights")
    packed = replace_zip_member(tmp_path / "plain.task", "landmarks", b"hard weights")
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"same weights", b"hard weights"]
    assert packed.index(b"hard weights") == (tmp_path / "plain.task").read_bytes().rindex(b"same weights")
    with pytest.raises(UserError, match="compressed"):
        replace_zip_member(tmp_path / "small.task", "landmarks", b"hard weights")


def test_companion_networks_are_copied_to_output_directory(tmp_path):
    (input_directory := tmp_path / "earlier").mkdir()
    for name in ("face_landmark.tflite", "hand_landmark_full.tflite", "report.html"):
        (input_directory / name).write_text("old")
    drop_in = DropInFile(f"{input_directory}:raw", input_directory / "face_landmark.tflite", out := tmp_path / "out")
    drop_in.write(b"new")
    assert drop_in.spec == f"{out}:raw" and (input_directory / "face_landmark.tflite").read_text() == "old"
    written = {path.name: path.read_text() for path in out.iterdir()}
    assert written == {"face_landmark.tflite": "new", "hand_landmark_full.tflite": "old"}
