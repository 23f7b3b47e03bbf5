"""Rendered ten-second loops with exact 3D joints. scripts/bake/render_demo.py generates them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.geometry import Box
from streamer.pose import GroundTruth
from streamer.sources.decoded_frame import DecodedFrame, PictureSource
from streamer.sources.video import VideoSource

CLIP_DIRECTORY = Path(__file__).with_name("demo_clip")
DEMO_VIDEO_PATH = CLIP_DIRECTORY / "demo.mp4"


class DemoClip(NamedTuple):
    video_path: Path
    truth_path: Path


CLIPS = {
    "demo": DemoClip(DEMO_VIDEO_PATH, CLIP_DIRECTORY / "truth.npz"),
    "demo:webcam": DemoClip(CLIP_DIRECTORY / "webcam.mp4", CLIP_DIRECTORY / "webcam_truth.npz"),
}


class DemoSource(PictureSource):
    """The clip `CLIPS[name]`, with the ground truth of each frame."""

    def __init__(self, name: str = "demo") -> None:
        self.name = name
        self._video = VideoSource(CLIPS[name].video_path)
        self.fps = self._video.fps
        with np.load(CLIPS[name].truth_path) as arrays:
            joint_names = tuple(arrays["joint_names"].tolist())
            annotations = zip(arrays["joints"], arrays["boxes"].tolist(), strict=True)
        self._truths = [GroundTruth(joint_names, joints, Box(*box)) for joints, box in annotations]

    def read_decoded_frames(self) -> Iterator[DecodedFrame]:
        for decoded_frame, truth in zip(self._video.read_decoded_frames(), self._truths, strict=False):
            yield replace(decoded_frame, truth=(truth,))

    def close(self) -> None:
        self._video.close()
