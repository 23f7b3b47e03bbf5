"""The source `demo:webcam`."""

from itertools import islice

import cv2
import numpy as np
import pytest

import posedrift
from streamer.errors import UserError
from streamer.metrics.measures import compute_lip_gap
from streamer.sources.demo import CLIPS
from streamer.sources.registry import is_demo, open_source

SPEC = "demo:webcam"


def test_clip_is_a_seamless_ten_second_vga_loop_under_one_megabyte():
    source = open_source(SPEC)
    assert (source.name, source.fps, source.live) == (SPEC, 30, False)
    images = np.array([cv2.pyrDown(frame.rgb) for frame in source.frames()], np.int16)
    assert images.shape == (300, 240, 320, 3)
    frame_differences = np.abs(images - np.roll(images, 1, 0)).mean((1, 2, 3))
    assert 0 < frame_differences[0] < 1.5 * frame_differences[1:].max()
    assert sum(path.stat().st_size for path in CLIPS[SPEC]) < 1e6


def test_mediapipe_finds_a_large_face_a_closed_mouth_and_both_hands_at_the_ground_truth(mediapipe):
    track = mediapipe.tracker()
    focal_px = np.load(CLIPS[SPEC].truth_path)["focal_px"]
    for frame in islice(open_source(SPEC).frames(), 0, None, 10):
        pose = track(frame.rgb, frame.time_s)
        assert np.isfinite(pose.hands).all()
        assert np.ptp(pose.face_px[:, 1]) > 100
        assert compute_lip_gap(pose.face) < 0.004
        (truth,) = frame.truth
        for hand_px, name in zip(pose.hands_px, ("left_wrist", "right_wrist"), strict=True):
            wrist = truth.joints[truth.joint_names.index(name)]
            assert np.linalg.norm(focal_px * wrist[:2] / wrist[2] + (320, 240) - hand_px[0]) < 25


def test_open_mouth_goal_opens_the_lips_by_15_mm(tmp_path):
    result = posedrift.run(SPEC, goal="open-mouth", start="noise", frames=8, out=tmp_path)
    measure = result.summary["stretches"][0]["measure"]
    assert measure["perturbed"] - measure["control"] > 15


def test_demo_names_ignore_case_and_an_unknown_clip_is_rejected():
    assert is_demo("Demo:Webcam") and is_demo("demo") and not is_demo("demo.mp4")
    with pytest.raises(UserError, match="demo or demo:webcam"):
        open_source("demo:other")
