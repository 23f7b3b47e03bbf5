"""A click on a person who moves while the attack is rebuilt."""

from contextlib import closing

import numpy as np
import pytest

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.pipeline.realtime.scheduler import RealtimeScheduler
from streamer.sources.registry import open_source
from streamer.storage.run_reader import StoredRun
from tests.sources.clips import write_clip

FRAME_COUNT = 30
STEP_PX = 14


def test_click_selects_the_person_who_was_there_and_an_empty_point_is_refused(tmp_path, monkeypatch):
    with closing(open_source("demo", max_side=320)) as source:
        rgb = next(source.frames()).rgb
    paddings = [((0, 0), (STEP_PX * index, STEP_PX * (FRAME_COUNT - index)), (0, 0)) for index in range(FRAME_COUNT)]
    clip = write_clip(tmp_path / "walk.mp4", [np.pad(rgb, padding, "edge") for padding in paddings])
    settings = Settings(source=str(clip), attack="noise", every_frame=True, alarm=False, out=tmp_path / "run")
    with closing(RealtimeScheduler(settings)) as scheduler:
        scheduler.connect()
        scheduler.start()
        receiver = scheduler.receiver
        change_setting = scheduler.sender.change_setting

        def score_until(frame_count):
            while receiver.writer.compute_summary().frames.read < frame_count and receiver.forward_records():
                pass

        def change_setting_late(*arguments):
            score_until(FRAME_COUNT - 8)
            change_setting(*arguments)

        monkeypatch.setattr(scheduler.sender, "change_setting", change_setting_late)
        score_until(1)
        with pytest.raises(UserError, match="Nobody was detected where you clicked"):
            scheduler.change_setting("person", "0.9,0.5")
        scheduler.change_setting("person", "0.22,0.5")
        score_until(FRAME_COUNT + 1)
        scheduler.finish()

    records = [record for record in StoredRun(tmp_path / "run").read_records() if record.stretch.index]
    assert len(records) >= 3
    # A PSNR shows that the attack has found the person too.
    assert all(record.status == "ok" and record.psnr_db for record in records)
