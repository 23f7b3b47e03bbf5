from contextlib import closing

import pytest

from streamer.attacks.attacker import Attacker
from streamer.config.settings import Settings
from streamer.pipeline.single_image import SingleImagePipeline


@pytest.mark.parametrize("attack", ["none", "noise", "fgsm"])
def test_an_image_is_attacked_and_scored_in_the_given_crop(attack, mediapipe, demo_frames):
    settings = Settings(attack=attack, goal="body")
    frame = demo_frames[0]
    pose = mediapipe.tracker(body_only=True)(frame.rgb, 0)
    with closing(Attacker(settings, mediapipe)) as attacker:
        pipeline = SingleImagePipeline(settings, mediapipe, attacker)
        processed = pipeline.process_image(7, frame, pose.crop, pose.box)
        without_crop = pipeline.process_image(8, frame, None, None).record
    record = processed.record
    body = record.parts["body"]
    assert (record.frame, record.status, record.link_psnr_db, record.latency_ms) == (7, "ok", None, {})
    assert processed.received["perturbed"] is processed.sent.rgb
    assert {"none": body.drift == body.floor == 0, "noise": body.drift == body.floor > 0}.get(
        attack, body.drift > body.floor > 0
    )
    assert (without_crop.status, without_crop.psnr_db, without_crop.clean_queries) == ("nobody", None, 0)
