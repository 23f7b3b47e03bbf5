from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from streamer.attacks.attacker import Attacker
from streamer.config.settings import Settings
from streamer.estimators.mediapipe.estimator import MediaPipe
from streamer.pipeline.components import Components
from streamer.pipeline.limits import limit_frames
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pipeline.stage_cache import StageCache
from streamer.relay.local import LocalRelay
from tests.command import dump_deterministic_fields

FAST_OPTIONS = {"goal": "face", "attack": "fgsm", "alarm": False}


def run_lockstep(settings, frames, estimator=None, **options):
    with closing(LockstepScheduler(settings, 30, Components(estimator), **options)) as scheduler:
        return list(scheduler.run(frames))


def test_no_attack_leaves_no_drift_beside_a_floor_and_noise_is_its_own_floor(mediapipe, demo_frames):
    none, noise = (run_lockstep(Settings(attack=name), demo_frames[:2], mediapipe)[-1] for name in ("none", "noise"))
    assert all(score.drift == 0 < score.floor for score in none.record.parts.values()) and none.record.psnr_db is None
    assert all(score.drift == score.floor > 0 for score in noise.record.parts.values())
    assert (len(none.record.parts), list(noise.received)) == (3, ["control", "perturbed"])


def test_without_a_relay_the_floor_spends_the_attacks_budget_on_the_attacks_box(mediapipe, demo_frames):
    (processed,) = run_lockstep(Settings(**FAST_OPTIONS, psnr=40), demo_frames[:1], mediapipe, relay=False)
    change = processed.received["floor"].astype(float) - processed.frame.rgb
    inside = change[processed.sent.box.slices]
    assert (
        processed.received["control"] is processed.frame.rgb and processed.received["perturbed"] is processed.sent.rgb
    )
    assert np.abs(inside).sum() == np.abs(change).sum()
    assert 40 <= 10 * np.log10(255**2 / np.square(inside).mean()) < 40.5


def test_a_sweep_gives_each_schedulers_own_records_and_does_common_work_once(mediapipe, demo_frames, monkeypatch):
    changes = {}, {"defense": "jpeg"}, {"psnr": 42}, {"bitrate": 800_000}, {"defense": "jpeg", "adaptive": True}
    grid = [Settings(**FAST_OPTIONS | change) for change in changes]
    frames = demo_frames[:2]
    alone = [
        [dump_deterministic_fields(processed.record) for processed in run_lockstep(settings, frames, mediapipe)]
        for settings in grid
    ]
    calls = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            calls[owner.__name__] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in ((Attacker, "perturb"), (LocalRelay, "__call__"), (MediaPipe, "tracker")):
        count_calls(owner, name)
    shared = StageCache()
    schedulers = [LockstepScheduler(settings, 30, Components(mediapipe), shared=shared) for settings in grid]
    together = [
        [dump_deterministic_fields(scheduler.process_frame(frame).record) for scheduler in schedulers]
        for frame in frames
    ]
    assert [list(records) for records in zip(*together, strict=True)] == alone
    assert len({str(records[-1]["parts"]) for records in alone}) == len(grid)
    # The 5 settings hold 3 distinct attacks, and their 15 streams 9 distinct encodings and 12 distinct trackers.
    assert 0 < calls["Attacker"] <= 3 * len(frames)
    assert 0 < calls["LocalRelay"] <= 9 * len(frames)
    assert 0 < calls["MediaPipe"] <= 12 + 1 + 3  # one measures the cost of the defense, and each attack may have one


@pytest.mark.parametrize(
    ("limits", "count"), [({"frames": 7}, 7), ({"seconds": 1}, 30), ({"seconds": 1e-9}, 1), ({}, 40)]
)
def test_frames_and_seconds_limit_the_frame_count(limits, count, demo_frames):
    assert len(list(limit_frames(demo_frames, Settings(**limits)))) == count
