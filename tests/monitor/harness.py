"""A real monitor and a real scorer, driven by synthetic poses."""

from contextlib import closing, contextmanager
from dataclasses import replace

import cv2
import numpy as np

from streamer.config.settings import Settings
from streamer.metrics.frame_record import FrameRecord, StreamPoses, Stretch
from streamer.metrics.frame_scorer import FrameScorer
from streamer.metrics.summary import Summarizer
from streamer.monitor.server import Monitor
from tests.body.poses import make_pose, make_standing_joints

JPEG = cv2.imencode(".jpg", np.full((240, 320, 3), 90, np.uint8))[1].tobytes()
SETTINGS = {"goal": "all", "attack": "stream", "psnr": 47.15, "bitrate": 2_500_000, "defense": "none", "person": None}
CHOICES = {"goal": ["all", "open-mouth"], "attack": ["stream", "none"], "psnr": [], "queries": [], "bitrate": []}
CHOICES |= {"defense": ["none", "jpeg", "broken"], "person": ["largest", "left"]}


def create_pose(drift_mm=0, **parts):
    """Return a pose in a 640x480 frame, with the left wrist raised to give a mean body drift of `drift_mm`."""
    x, y, z = make_standing_joints()["left_wrist"]
    pose = make_pose(make_standing_joints(left_wrist=(x, y - 12 * drift_mm / 1000, z)), **parts)
    return replace(pose, pixels=pose.joints[:, :2] * 250 + (320, 220), box=pose.box._make((180, 40, 460, 470)))


def create_stream_poses(drift_mm=40, floor_mm=8, jpeg=JPEG, **overrides):
    jpegs = dict.fromkeys(("control", "perturbed", "difference"), jpeg)
    poses = StreamPoses((480, 640), create_pose(), create_pose(drift_mm), jpegs, create_pose(floor_mm))
    return replace(poses, **overrides)


class MonitorHarness(Monitor):
    def __init__(self, settings, **options):
        self.summarizer = Summarizer(settings.model_dump())
        self.frame_index = 0
        self.stretch = Stretch(settings=SETTINGS, aimed=("body",))
        self._scorer = FrameScorer()
        super().__init__(settings, summarizer=self.summarizer, **options)

    def start_stretch(self, **settings):
        """Assign the following frames to a new stretch with these changed settings."""
        self.update_stretch(index=self.stretch.index + 1, settings=self.stretch.settings | settings)

    def update_stretch(self, **fields):
        self.stretch = self.stretch.model_copy(update=fields)

    def add_frames(self, frame_count, poses, **record_fields):
        """Add frames at 30 fps. If `poses` is None, they have the status "skipped"."""
        for index in range(self.frame_index, self.frame_index + frame_count):
            timing = {"frame": index, "time_s": index / 30, "wall_s": index / 30}
            steps = {"steps": 3, "part_steps": dict.fromkeys(self.stretch.aimed, 3)}
            record = FrameRecord(status="skipped", stretch=self.stretch, psnr_db=47.2, **steps, **timing)
            if poses:
                record = record.model_copy(update=dict(self._scorer.score_frame(record, poses)))
            record = record.model_copy(update=record_fields)
            self.summarizer.add(record)
            self.add(record, poses)
        self.frame_index += frame_count


@contextmanager
def start_monitor(settings=None, **options):
    defaults = {"title": "demo", "choices": {}, "on_change": lambda *_: None, "offer_handlers": {}}
    with closing(MonitorHarness(settings or Settings(), **defaults | options)) as server:
        yield server
