"""Settings that change during a run, with real processes and a real link."""

from contextlib import closing
from itertools import groupby

import pytest

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.metrics.frame_record import ADDITIVE_LATENCY_STAGES
from streamer.pipeline.realtime.scheduler import RealtimeScheduler
from streamer.storage.run_reader import StoredRun


def test_each_frame_carries_the_settings_that_produced_it_and_no_state_survives_a_change(tmp_path):
    settings = Settings(attack="noise", goal="face", loop=True, fps=10, max_side=320, alarm=False, out=tmp_path)
    changes = [("psnr", 30.0), ("attack", "none"), ("defense", "blur"), ("bitrate", 600_000), ("person", "0.5,0.5")]
    changes.append(("attack", "fgsm"))  # the first that needs torch
    with closing(RealtimeScheduler(settings)) as scheduler:
        scheduler.connect()
        scheduler.start()
        receiver = scheduler.receiver

        def score_three_frames(name, value):
            while receiver.forward_records():
                stretch = (receiver.writer.compute_summary().stretches or [None])[-1]
                if stretch and stretch.settings[name] == value and stretch.status["ok"] >= 3:
                    return
            scheduler.finish()

        score_three_frames("attack", "noise")
        with pytest.raises(UserError, match="no goal 'yawn'"):
            scheduler.change_setting("goal", "yawn")
        for name, value in changes:
            scheduler.change_setting(name, value)
            score_three_frames(name, value)
        scheduler.stop()
        while receiver.forward_records():
            pass
        scheduler.finish()

    records = list(StoredRun(tmp_path).read_records())
    assert [record.frame for record in records] == list(range(len(records)))
    assert receiver.writer.compute_summary().complete
    assert [record.event.partition(":")[0] for record in records if record.event] == [name for name, _ in changes]
    stretches = [list(group) for _, group in groupby(records, lambda record: record.stretch.index)]
    weak_noise, strong_noise, *unattacked, attacked = stretches
    for stretch, psnr_db in ((weak_noise, 47.15), (strong_noise, 30)):
        assert all(psnr_db <= record.psnr_db < psnr_db + 1 for record in stretch if record.status != "dropped")
    # Exactly zero only if the encoders and trackers keep no state from the strong noise.
    scores = [record.parts["body"] for stretch in unattacked for record in stretch if record.status == "ok"]
    assert all(score.drift == 0 < score.floor for score in scores)
    assert all(record.psnr_db is None for stretch in unattacked for record in stretch)
    assert all(record.parts["face"].drift > 0 for record in attacked if "face" in record.parts)
    assert next(record for record in attacked if record.status != "dropped").psnr_db >= 30

    assert all(next(record for record in stretch if record.status != "dropped").warm_up for stretch in stretches)
    for latency in (record.latency_ms for record in records if record.status == "ok"):
        assert sum(latency[stage] for stage in ADDITIVE_LATENCY_STAGES) == pytest.approx(latency["total"])
    assert any(record.latency_ms.get("hold", 0) > 0 for record in attacked)
    assert all(record.latency_ms.get("hold", 0) <= settings.max_delay_ms for record in records[1:])
