import time

import numpy as np
import pytest

from streamer.estimators.person import PersonChoice
from streamer.metrics.frame_record import ADDITIVE_LATENCY_STAGES, Stretch
from streamer.pipeline.frames import STREAMS, Delivery, ReceivedFrames
from streamer.pipeline.receiver import ReceiverStage
from tests.pipeline.factories import create_metadata

IMAGES = dict.fromkeys(STREAMS, np.zeros((64, 64, 3), np.uint8))
TRACKER_MS = 10


def create_stage(person=None, calls=None):
    def create_tracker(stream):
        def track(rgb, time_s):
            time.sleep(TRACKER_MS / 1000)
            if calls is not None:
                calls.append(stream)

        return track

    return ReceiverStage({stream: create_tracker(stream) for stream in STREAMS}, PersonChoice(person))


def deliver(metadata):
    return Delivery(metadata, metadata.ready_at, metadata.ready_at)


def test_the_latency_stages_add_up_and_the_avatar_waits_only_for_the_perturbed_stream():
    read_at = time.perf_counter() - 1
    metadata = create_metadata(
        0, read_at=read_at, hold_s=0.2, perturb_started_at=read_at + 0.25, perturb_ended_at=read_at + 0.26
    )
    record, _ = create_stage().process_frame(
        ReceivedFrames(IMAGES, Delivery(metadata, read_at + 0.3, read_at + 0.4), ())
    )
    latency = record.latency_ms
    assert [latency[stage] for stage in ADDITIVE_LATENCY_STAGES[:5]] == pytest.approx([50, 200, 10, 40, 100])
    assert sum(latency[stage] for stage in ADDITIVE_LATENCY_STAGES) == pytest.approx(latency["total"])
    assert record.started_ms["estimate"] + TRACKER_MS <= latency["avatar"] <= latency["total"] - 2 * TRACKER_MS
    assert "model" not in latency


def test_the_control_stream_is_tracked_first_when_a_person_is_chosen():
    calls = []
    create_stage("left", calls).process_frame(ReceivedFrames(IMAGES, deliver(create_metadata(0)), ()))
    assert calls[0] == "control"


def test_a_live_warm_up_covers_the_first_second_and_the_frames_read_before_the_first_score():
    stage = create_stage()
    live = Stretch(live=True)
    read_early = create_metadata(20, stretch=live)
    first, _ = stage.process_frame(ReceivedFrames(IMAGES, deliver(create_metadata(0, stretch=live)), ()))
    assert first.warm_up
    assert stage.skip_frame(deliver(create_metadata(9, stretch=live))).warm_up
    assert stage.skip_frame(deliver(read_early)).warm_up
    assert not stage.skip_frame(deliver(create_metadata(21, stretch=live))).warm_up


def test_in_lockstep_only_the_first_frame_is_warm_up():
    stage = create_stage()
    inputs = [ReceivedFrames(IMAGES, deliver(create_metadata(index)), ()) for index in range(3)]
    assert [stage.process_frame(received)[0].warm_up for received in inputs] == [True, False, False]
