"""Lets every trial on a clip reuse the poses of the streams that no attack changes."""

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

from streamer.estimators.base import Estimator, Tracker
from streamer.pipeline.stage_cache import StageCache
from streamer.pose import Pose

# source: before the codec, as the attacker sees it. undefended: the control stream without the defense.
TrackName = Literal["source", "control", "floor", "undefended", "reference", "mediapipe"]
Track = dict[float, Pose | None]  # by frame time, in order


class ReplayCache(StageCache):
    """A stage cache whose control, floor and undefended trackers look their poses up in `tracks`, if it has them."""

    def __init__(self, tracks: Mapping[TrackName, Track]) -> None:
        super().__init__()
        self._tracks = tracks

    def get_or_create(self, key: Hashable, create: Callable[[], Any]) -> Any:
        match key:
            case (("consumer", *_), "control") if "control" in self._tracks:
                return _create_replay_tracker(self._tracks["control"])
            case ("undefended", (("consumer", *_), "control")) if "undefended" in self._tracks:
                return _create_replay_tracker(self._tracks["undefended"])
            case (("consumer", *_), ("floor", *_)) if "floor" in self._tracks:
                return _create_replay_tracker(self._tracks["floor"])
            case ("relay", _, ("floor", *_)) if "floor" in self._tracks:  # nothing reads that stream's pixels
                return lambda rgb, _time_s: rgb
        return super().get_or_create(key, create)


def create_replay_estimator(estimator: Estimator, track: Track) -> Estimator:
    """Return a copy of `estimator` that shares its networks, and whose trackers look their poses up in `track`."""
    if estimator.has_gradients:
        estimator.networks()  # they are loaded on first use, which must precede the copy
    replaying = copy.copy(estimator)
    vars(replaying)["tracker"] = lambda **_: _create_replay_tracker(track)
    return replaying


def _create_replay_tracker(track: Track) -> Tracker:
    return lambda _rgb, time_s: track[time_s]
