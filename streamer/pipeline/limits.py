"""The `--frames` and `--seconds` limits of a run."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from streamer.config.settings import Settings
from streamer.sources.base import Frame


def limit_frames(frames: Iterable[Frame], settings: Settings) -> Iterator[Frame]:
    """Return the frames within `settings.frames` and `settings.seconds`, and at least the first."""
    end_s = max(settings.seconds - 1e-3, 0) if settings.seconds else math.inf
    return takewhile(lambda frame: frame.time_s <= end_s, islice(frames, settings.frames))
