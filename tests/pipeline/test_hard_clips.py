from itertools import islice, pairwise

import numpy as np

from streamer.config.settings import Settings
from streamer.defenses.alarm import Alarm
from streamer.defenses.base import Defense
from streamer.pipeline.components import Components
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.sources.registry import open_source


def read_frames(path, *bounds):
    return islice(open_source(str(path)).frames(), *bounds)


def test_noise_stays_near_the_floor_while_one_person_leaves_and_another_enters(clips, mediapipe):
    class BodyOnly(Defense):  # for speed
        def tracker(self, estimator):
            return estimator.tracker(body_only=True)

    components = Components(mediapipe, defense=BodyOnly())
    scheduler = LockstepScheduler(Settings(attack="noise", alarm=False), 30, components, relay=False)
    records = [
        processed.record
        for processed in scheduler.run(read_frames(clips / "intel_enter_leave_back_view.mp4", 380, 520))
    ]
    assert {"ok", "nobody", "unsure"} <= {record.status for record in records}
    assert all((record.drift_mm is not None) == (record.status == "ok") for record in records)
    assert np.mean([record.drift_mm for record in records if record.status == "ok"]) < 15


def test_the_subject_is_kept_while_another_walks_past_and_the_alarm_is_not_raised(clips, mediapipe):
    track = mediapipe.tracker(body_only=True)
    alarm = Alarm(mediapipe, 0.09)
    boxes = []
    scores = []
    for frame in read_frames(clips / "sports2d_outdoor_several_people.mp4", 150):
        if pose := track(frame.rgb, frame.time_s):
            boxes.append(pose.box)
            scores.append(alarm(frame.rgb, frame.time_s, pose))
    assert len(boxes) > 130 and min(before.compute_iou(after) for before, after in pairwise(boxes[20:])) > 0.25
    assert np.mean(np.array(scores) > 1) < 0.05
