"""Builds the inputs of the pipeline's tests."""

import time

from streamer.attacks.stats import AttackStats
from streamer.metrics.frame_record import SenderSection, Stretch
from streamer.pipeline.metadata import FrameMetadata

LUMA = bytes(range(256))


def create_metadata(index, stats=None, stretch=None, **fields):
    """Return the metadata of frame `index` of a 10 fps source, read just now."""
    counts = vars(stats or AttackStats())
    sent = SenderSection(frame=index, time_s=index / 10, wall_s=index / 10, stretch=stretch or Stretch(), **counts)
    timestamps = dict.fromkeys(("read_at", "perturb_started_at", "perturb_ended_at", "ready_at"), time.perf_counter())
    return FrameMetadata(**{"sent": sent, "fps": 10, "source_luma": LUMA} | timestamps | fields)
