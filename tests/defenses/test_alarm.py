from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

import posedrift
from streamer.config.settings import Settings
from streamer.defenses.alarm import THRESHOLD_COEFFICIENTS, Alarm, AlarmFilter
from streamer.estimators.crops import compute_full_frame_crop
from streamer.pipeline.components import Components
from streamer.pipeline.lockstep import LockstepScheduler
from tests.metrics.samples import make_whole_body_pose

NOISE_FRAME = np.random.default_rng(0).integers(126, 131, (48, 64, 3), np.uint8)
POSE = replace(make_whole_body_pose(), crop=compute_full_frame_crop(NOISE_FRAME))


def run_alarm(estimate, seconds, **attributes):
    """Return the times of the alarm's estimator requests, its score on each frame, and the alarm."""
    request_times = []
    current_time_s = 0
    alarm = Alarm(
        SimpleNamespace(
            estimate_like=lambda rgb, _: request_times.append(current_time_s) or estimate(rgb, current_time_s),
            **attributes,
        )
    )
    scores = []
    for current_time_s in np.arange(30 * seconds) / 30:
        scores.append(alarm(NOISE_FRAME, current_time_s, POSE))
    return np.array(request_times), np.array(scores), alarm


def test_alarm_triggers_only_for_the_stream_attack(mediapipe, videos):
    def run_watch(attack):
        watch = posedrift.Watch(mediapipe, period_s=0)
        return [watch(rgb) for rgb in videos[attack][10:]], watch.scores

    assert not any(run_watch("none")[0] + run_watch("noise")[0])
    flags, scores = run_watch("stream")
    assert flags[-1] and scores.keys() == {"body", "hands", "face"}
    assert Alarm(mediapipe)(videos["none"][0], 0, None) is None


@pytest.mark.parametrize(("part", "field"), [("body", "joints"), ("hands", "hands"), ("face", "face")])
def test_attack_on_one_part_is_detected_within_a_second_and_clears_afterwards(part, field):
    def estimate(rgb, time_s):
        is_attack_removed = 3 <= time_s < 6 and rgb.std() < NOISE_FRAME.std()
        return replace(POSE, **{field: getattr(POSE, field) * (1.5 if is_attack_removed else 1)})

    request_times, scores, _ = run_alarm(estimate, 9)
    assert not scores[:90].any() and (scores[120:180] > 1).all() and (scores[225:] < 1).all()
    assert (
        (request_times > 1) & (request_times <= 3)
    ).sum() == 4 * 3  # two probes of three requests per second in the steady state
    assert [name for name, score in run_alarm(estimate, 5)[2].scores.items() if score > 1] == [part]


def test_hysteresis_keeps_the_alarm_triggered_below_the_threshold():
    def compute_final_score(first_gain):
        def estimate(rgb, time_s):
            gain = first_gain if time_s < 2 else 0.9 * THRESHOLD_COEFFICIENTS["face"][0]
            return replace(POSE, face=POSE.face * (1 + gain * (rgb.std() < NOISE_FRAME.std())))

        return run_alarm(estimate, 12)[1][-1]

    assert compute_final_score(0) == pytest.approx(0.9, abs=0.01) and compute_final_score(0.5) > 1


def test_single_outlier_does_not_trigger_the_alarm():
    def estimate(rgb, time_s):
        return replace(POSE, joints=-POSE.joints) if time_s == 0 and rgb.std() < NOISE_FRAME.std() else POSE

    assert 0 < run_alarm(estimate, 2)[1].max() < 1


def test_metered_estimator_gets_three_whole_frames_per_second():
    shapes = set()
    request_times, *_ = run_alarm(lambda rgb, _: shapes.add(rgb.shape) or POSE, 3, metered=True)
    assert len(request_times) == 9 and shapes == {NOISE_FRAME.shape}


def test_alarm_is_opt_in_and_its_study_enables_it():
    study = yaml.safe_load((Path(__file__).parents[2] / "configs/studies/alarm.yaml").read_text())
    assert not Settings().alarm and study["alarm"]


def test_adaptive_attack_without_a_defense_targets_the_alarm_filter(mediapipe, demo_frames, monkeypatch):
    filtered = []
    monkeypatch.setattr(AlarmFilter, "filter", lambda self, rgb: filtered.append(rgb) or rgb)
    for alarm in (False, True):
        settings = Settings(goal="face", start="noise", queries=1, adaptive=True, alarm=alarm)
        LockstepScheduler(settings, 30, Components(mediapipe), relay=False).process_frame(demo_frames[0])
        assert bool(filtered) == alarm
