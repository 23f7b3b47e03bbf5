import json

import pytest

from streamer.audit.result import AuditResult, WorstCase
from streamer.hardening.checks import compare_audits
from streamer.hardening.report import write_report
from streamer.hardening.result import AttackEffect, AttackTrial, BlendSelection, Fidelity, HardeningResult, MotionSlopes


def create_trial(before=21.0, **after):
    def create_effect(attacked):
        return AttackEffect(attacked=attacked, floor=1, lost_fraction=0)

    effects = {access: create_effect(value) for access, value in after.items()}
    return AttackTrial(goal="open-mouth", measure="mouth", before=create_effect(before), after=effects, removed=0.8)


def create_result(part="face", unit="mm", mean_error=1.0, lost_fraction=0.0, real=0.95, real_std=3.0, synthetic=0.95):
    motion_slopes = {"mouth": MotionSlopes(real=real, real_std=real_std, synthetic=synthetic)}
    fidelity = Fidelity(mean_error=mean_error, lost_fraction=lost_fraction, person_px=400, motion_slopes=motion_slopes)
    training = {"strength": 0.4, "samples": 8, "minutes": 1, "processor_minutes": 1, "device": "cpu"}
    clips = {"trained_on": [], "held_out": [], "coverage_gaps": []}
    identity = {"part": part, "file": f"{part}.tflite", "original": "mediapipe", "unit": unit}
    return HardeningResult(
        **identity,
        **training,
        **clips,
        fidelity=fidelity,
        trials=[create_trial(white=5), create_trial(None, white=None)],
    )


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ({}, None),
        ({"real": 0.75}, "only 75% of the lip gap's real movement"),
        ({"real": 0.2, "real_std": 0.1}, None),
        ({"real": 1.0, "real_std": 0.1, "synthetic": 0.25}, "25% of the lip gap's made-up movement"),
        ({"part": "hands", "mean_error": 5.1}, "5.1 mm from it, above the limit of 5"),
        ({"part": "body", "mean_error": 14.9}, None),
        ({"part": "body", "mean_error": 7, "unit": "px"}, "7.0 px from it, above the limit of 6"),
        ({"mean_error": None, "lost_fraction": 1.0}, "loses the face on 100%"),
    ],
)
def test_result_beyond_fidelity_limit_fails_with_reason(overrides, fault):
    result = create_result(**overrides)
    assert result.passed == (fault is None) and (fault or "stays close") in result.format_headline()


def create_audit(face, lip_gap, floor=1, problems=()):
    """Return an audit with these worst cases. The limits are 4 mm and 10 mm, and the loss rate is far above its own."""
    figures = {"face": (face, floor, 4), "lip_gap": (lip_gap, floor, 10), "lost": (0.0 if face < 4 else 0.9, 0, 0.04)}
    trial = {"unit": "mm", "clip": "a.mp4", "goal": "open-mouth", "access": "white"}
    cases = {
        name: WorstCase.model_construct(value=value, floor=floor, limit=limit, exceeded=value > limit, **trial)
        for name, (value, floor, limit) in figures.items()
        if value is not None
    }
    failures = [f"{name} is too high, under open-mouth on a.mp4." for name, case in cases.items() if case.exceeded]
    return AuditResult.model_construct(
        audit_protocol=1,
        passed=not (failures or problems),
        failures=[*failures, *problems],
        worst_case=cases,
        gradient_masking=[],
        options={"preset": "standard"},
    )


def create_audited_result(after, **overrides):
    audit, trials = compare_audits(create_audit(face=8, lip_gap=31), after, "face")
    return create_result(**overrides).model_copy(update={"audit": audit, "trials": trials})


@pytest.mark.parametrize(
    ("after", "expected_removed", "expected_passed", "expected_within_limits"),
    [
        ({"face": 3, "lip_gap": 7}, 0.8, True, True),
        ({"face": 8, "lip_gap": 22}, 0.3, True, False),
        ({"face": 1, "lip_gap": 25}, 0.2, False, False),
        ({"face": 8, "lip_gap": 31, "floor": 20}, 0, False, False),
        ({"face": 3, "lip_gap": None}, None, False, True),
        ({"face": 3, "lip_gap": 7, "problems": ["No verdict on a.mp4: it is frozen."]}, 0.8, False, False),
    ],
)
def test_metric_furthest_over_its_limit_decides(after, expected_removed, expected_passed, expected_within_limits):
    result = create_audited_result(create_audit(**after))
    assert (result.deciding_trial.metric, result.deciding_trial.measure) == ("lip_gap", "mouth")
    assert result.deciding_trial.removed == pytest.approx(expected_removed)
    assert (result.passed, result.audit.within_limits) == (expected_passed, expected_within_limits)


@pytest.mark.parametrize(("loss_ratio", "expected_passed"), [(0.99, False), (0.7, True)])
def test_better_audit_passes_only_with_a_lower_robustness_loss(loss_ratio, expected_passed):
    result = create_audited_result(create_audit(face=3, lip_gap=7))
    result.blend = BlendSelection(
        fraction=1, faithful=True, robustness_loss_ratio=loss_ratio, chosen_on=["b.mp4"], chosen_on_training_clips=False
    )
    assert result.passed == expected_passed


def test_page_leads_with_decision_and_marks_missed_rows(tmp_path):
    write_report(tmp_path, create_audited_result(create_audit(face=3, lip_gap=7), real=0.5))
    page = (tmp_path / "report.html").read_text()
    assert page.index("Do not ship") < page.index("continues from the checkpoint") < page.index("Under attack")
    assert page.count('class="missed"') == 1 and 'class="missed"><td>Lip gap followed, real' in page


def test_result_stored_without_audit_keeps_its_figures(tmp_path):
    stored = create_result().model_dump(mode="json", exclude={"audit", "blend"})
    stored["trials"] = [{key: stored["trials"][0][key] for key in ("goal", "measure", "before", "after", "removed")}]
    (tmp_path / "hardening.json").write_text(json.dumps({"face.tflite": stored}))
    (tmp_path / "face.tflite").touch()
    write_report(tmp_path, create_result("hands", mean_error=9))
    merged = json.loads((tmp_path / "hardening.json").read_text())["face.tflite"]
    assert merged["passed"] and merged["trials"][0].items() >= stored["trials"][0].items()
    page = (tmp_path / "report.html").read_text()
    assert "Not audited" in page and "80% (open-mouth)" in page and ">Ship<" not in page


def test_report_lists_only_models_in_output_directory(tmp_path):
    (tmp_path / "face.tflite").touch()
    for part in ("face", "hands", "body"):
        write_report(tmp_path, create_result(part))
    page = (tmp_path / "report.html").read_text()
    assert [f"{part}.tflite" in page for part in ("face", "hands", "body")] == [True, False, True]


def test_json_report_keeps_its_stored_keys(tmp_path):
    write_report(tmp_path, create_result())
    stored = json.loads((tmp_path / "hardening.json").read_text())["face.tflite"]
    assert stored["lacked"] == []
    assert stored["trials"][0]["before"] == {"attacked": 21, "floor": 1, "lost_share": 0}
    assert stored["fidelity"] == {
        "off": 1,
        "lost_share": 0,
        "person_px": 400,
        "followed": {"mouth": {"real": 0.95, "spread": 3, "made_up": 0.95}},
    }
    assert HardeningResult.model_validate(stored) == create_result()
