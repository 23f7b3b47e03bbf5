import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import posedrift
from streamer.attacks import threat_model
from streamer.audit import runner, trial
from streamer.audit.options import AuditOptions
from streamer.audit.protocol import PRESETS, Preset, Round
from streamer.audit.survey import survey_clip
from streamer.audit.system import System
from streamer.cli.audit import audit as audit_command
from tests.audit.mock_system import SluggishEstimator, SquareEstimator, write_clip
from tests.browser import launch_chromium, open_page

SQUARE = "tests.audit.mock_system:SquareEstimator"
OPTIONS = {"estimator": SQUARE, "reference": SQUARE, "preset": "quick", "workers": 1, "device": "cpu"}
MARKUP_NAME = "a <b>clip's name"


def invoke_audit(*arguments, **options):
    app = typer.Typer()
    app.command()(audit_command)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (OPTIONS | options).items()]
    return CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False)


@pytest.fixture(scope="module", autouse=True)
def remove_default_surrogates():
    """MediaPipe takes seconds to load, and finds nobody in the mock clips."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threat_model, "DEFAULT_SURROGATES", ())
        patch.setattr(trial, "SURROGATES", ())
        yield


@pytest.fixture
def minimize_effort(monkeypatch):
    monkeypatch.setitem(PRESETS, "quick", Preset((Round(10, 1, None), Round(10, 1, 1)), 6, 0, 0))
    monkeypatch.setattr("streamer.audit.survey.POSE_GOALS", {})


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / MARKUP_NAME, empty_count=3)


@pytest.fixture(scope="module")
def failed_audit(clip, tmp_path_factory):
    return posedrift.audit(clip, max_drift=5, out=tmp_path_factory.mktemp("audit"), **OPTIONS)


def test_a_weak_estimator_fails_and_audit_json_has_the_fixed_keys(failed_audit, clip):
    stored = json.loads((failed_audit.path / "audit.json").read_text())
    assert stored == failed_audit.summary
    assert stored["passed"] is False
    assert re.fullmatch(r"Mean drift of the body was .* above the limit of 5 mm, under body-.*", stored["reason"])
    body = stored["worst_case"]["body"]
    assert (body["limit"], body["unit"], body["clip"]) == (5, "mm", clip)
    assert body["goal"] in ("body-toward", "body-away")
    assert body["value"] > 5 > 2 * body["floor"]
    assert body["value"] == max(each["metrics"]["body"] for each in stored["trials"])
    assert stored["clean_fidelity"]["passed"] is True
    assert stored["clean_fidelity"]["body"]["mean_error"] == 0
    assert stored["clean_fidelity"]["body"]["motion_slope"] == pytest.approx(1)
    curve = {point["psnr_db"]: point["value"] for point in stored["curve"] if point["metric"] == "body"}
    assert list(curve.values()) == sorted(curve.values(), reverse=True)
    assert stored["breaking_psnr_db"] == max(psnr_db for psnr_db, value in curve.items() if value > 5) < max(curve)
    assert {each["access"] for each in stored["trials"]} == {"white", "transfer", "query"}
    assert sorted(path.name for path in failed_audit.path.iterdir()) == ["audit.html", "audit.json"]
    assert len(str(failed_audit).splitlines()) <= 15


def test_the_replay_command_gives_the_worst_case_exactly(failed_audit, tmp_path):
    case = failed_audit.worst_case["body"]
    _, _, source, *flags = shlex.split(case.command)
    assert flags[:3] == ["--every-frame", "--headless", "--no-alarm"]
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(flags[3::2], flags[4::2], strict=True)}
    replay = posedrift.run(source, alarm=False, device="cpu", out=tmp_path / "run", **options)
    assert (replay.summary["drift_mm"]["mean"], replay.summary["floor_mm"]) == (case.value, case.floor)
    assert replay.verdict.passed is False


@pytest.mark.parametrize("defense", ["none", "temporal"])
def test_a_trial_estimates_only_the_perturbed_stream(clip, defense, monkeypatch):
    system = System(AuditOptions(**OPTIONS, defense=defense), {}, str(Path.cwd()), 1)
    survey = survey_clip(system, clip)
    calls = []
    estimate = SquareEstimator.estimate
    monkeypatch.setattr(SquareEstimator, "estimate", lambda *arguments: calls.append(1) or estimate(*arguments))
    trial.run_trial(system, survey, trial.Trial(clip, "body", "body-up", "white", 47.15, 5, 1))
    assert len(calls) == 5


@pytest.mark.usefixtures("minimize_effort")
def test_an_interrupted_audit_resumes_and_generous_limits_pass(clip, tmp_path, monkeypatch):
    started_trials = []

    def run_trial(system, survey, started):
        started_trials.append(started)
        if len(started_trials) == 3:
            raise KeyboardInterrupt
        return trial.run_trial(system, survey, started)

    monkeypatch.setattr(runner, "run_trial", run_trial)
    options = {"max_drift": "1000,lost=1", "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        posedrift.audit(clip, pictures=True, **OPTIONS, **options)
    with (tmp_path / "audit-progress.jsonl").open("a") as journal:
        journal.write('\n{"trial_key": "trunc')
    invocation = invoke_audit(clip, "--json", "--pictures", **options)
    result = json.loads(invocation.stdout)
    assert (invocation.exit_code, result["passed"], result["breaking_psnr_db"]) == (0, True, None)
    assert len(started_trials) == len(set(started_trials)) + 1
    assert "--max-drift 1000,lost=1 " in result["worst_case"]["body"]["command"]
    assert "data:image/jpeg" in (tmp_path / "audit.html").read_text()


@pytest.mark.usefixtures("minimize_effort")
def test_a_floor_problem_fails_generous_limits_although_no_trial_has_it(clip, tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.audit.survey.check_floor", lambda *_: "Noise alone lost the body.")
    result = posedrift.audit([clip], max_drift=1000, out=tmp_path, **OPTIONS)
    assert not result.passed and result.reason == f"No verdict on {clip}: Noise alone lost the body."
    assert result.not_tested[0].startswith("The last round and gradient masking of the body")


@pytest.mark.usefixtures("minimize_effort")
def test_an_estimator_that_lags_its_reference_fails_clean_fidelity_whatever_the_limits(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(SluggishEstimator, "notice", "A default skeleton stands in.")
    options = OPTIONS | {"estimator": SluggishEstimator, "reference": SquareEstimator()}
    result = posedrift.audit([Path(clip)], max_drift=1000, out=tmp_path, **options)
    assert not result.passed
    assert not result.clean_fidelity.passed
    assert result.reason.startswith("Clean fidelity")
    assert 0.4 < result.clean_fidelity.body.motion_slope < 0.85
    assert result.worst_case["body"].command is None
    assert result.gradient_masking[0].drift["transfer"] is None
    assert any(line.startswith("Gradient masking of the body: not run") for line in result.not_tested)
    assert "A default skeleton stands in." in result.not_tested


def test_an_estimator_that_misses_the_references_person_fails_and_is_not_bad_input(clip, tmp_path):
    class BlindEstimator(SquareEstimator):
        def estimate(self, rgb, crop):
            return None

    result = posedrift.audit(clip, out=tmp_path, **OPTIONS | {"estimator": BlindEstimator})
    assert not result.passed
    assert "loses the body in 100%" in result.reason
    assert result.failures[1].startswith("Nothing was tested")


@pytest.mark.usefixtures("minimize_effort")
def test_an_empty_clip_never_passes_even_if_the_estimator_reports_a_pose_in_it(tmp_path):
    class HallucinatingEstimator(SquareEstimator):
        def estimate(self, rgb, crop):
            return super().estimate(rgb // 2 + 100, crop)

    options = OPTIONS | {"estimator": HallucinatingEstimator, "max_drift": 1000}
    result = posedrift.audit(write_clip(tmp_path / "empty", 10, empty_count=10), out=tmp_path, **options)
    assert not result.passed
    assert any("the reference finds nobody in it" in failure for failure in result.failures)


def test_a_clip_with_nobody_is_named_and_nothing_is_written(clip, tmp_path):
    empty_clip = write_clip(tmp_path / "empty", 12, empty_count=12)
    with pytest.raises(posedrift.UserError, match=r"nobody is in view in \S+empty \(a person was found in 0 of its 12"):
        posedrift.audit([clip, empty_clip], out=tmp_path / "out", **OPTIONS)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("clips", "options", "message"),
    [
        ([], {}, "no clip"),
        (["missing.mp4"], {}, "missing.mp4 is not a file"),
        (["demo"], {"goal": "body"}, "no option 'goal'"),
        (["demo"], {"preset": "slow"}, "--preset"),
        (["demo"], {"person": "tallest"}, "--person"),
        (["demo"], {"max_drift": "legs=4"}, "--max-drift"),
        (["demo"], {"defense": "shield"}, "shield"),
    ],
)
def test_bad_input_is_rejected_and_leaves_no_files(clips, options, message, tmp_path):
    with pytest.raises(posedrift.UserError, match=message):
        posedrift.audit(clips, out=tmp_path / "out", **OPTIONS | options)
    assert not (tmp_path / "out").exists()


def test_only_an_audits_own_files_are_replaced(failed_audit, tmp_path):
    directory = shutil.copytree(failed_audit.path, tmp_path / "copy")
    short_clip = write_clip(tmp_path / "short", 2)
    with pytest.raises(posedrift.UserError, match="has only 2 frames"):  # so it passed the check of the outputs
        posedrift.audit(short_clip, out=directory, **OPTIONS)
    (directory / "audit.json").write_text('{"auditor": "somebody else"}')
    with pytest.raises(posedrift.UserError, match="--overwrite"):
        posedrift.audit(short_clip, out=directory, **OPTIONS)


def test_the_page_fits_a_phone_and_a_desktop_and_shows_no_person(failed_audit):
    with launch_chromium() as browser, open_page(browser, (failed_audit.path / "audit.html").as_uri()) as page:
        page.locator("#worst-case summary").first.click()
        assert page.locator("#worst-case code").first.inner_text() == failed_audit.worst_case["body"].command
        assert MARKUP_NAME in page.locator(".verdict").inner_text()
        assert page.locator("#curve svg").count() == 1
        assert page.locator("img, image").count() == 0
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
