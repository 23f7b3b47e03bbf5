"""The receiver stage: the three received frames and their metadata in, one `FrameRecord` out."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Self

from streamer.defenses.alarm import Alarm
from streamer.defenses.base import Defense
from streamer.estimators.base import Estimator, Tracker
from streamer.estimators.following import measure_follower_time
from streamer.estimators.person import PersonChoice
from streamer.metrics.frame_record import FidelitySample, FrameRecord, StreamPoses, Stretch
from streamer.metrics.frame_scorer import FrameScorer
from streamer.pipeline.frames import STREAMS, Delivery, ReceivedFrames, Stream, list_distinct_streams
from streamer.pipeline.metadata import FrameMetadata
from streamer.pipeline.stage_cache import UNSHARED, StepKeys
from streamer.pose import Pose
from streamer.runtime.devices import count_network_threads

WARM_UP_S = 1.0  # of source time, at the start of a live stretch
LIVE_COST_PERIOD = 3  # a live run measures the defense's cost on one scored frame in this many


class ReceiverStage:
    """The only caller of the consumer's estimator. One instance serves one stretch.

    Args:
        trackers: One for each stream. Without one for the floor stream, the perturbed stream is its own floor.
        person: The choice of person that the trackers share.
        alarm: Checks the perturbed stream.
        clock: Returns the sender's `time.perf_counter()`.
        undefended_tracker: Also tracks the control stream's frames, to measure a defense's cost on clean video.
    """

    def __init__(
        self,
        trackers: Mapping[Stream, Tracker],
        person: PersonChoice,
        alarm: Alarm | None = None,
        clock: Callable[[], float] = time.perf_counter,
        undefended_tracker: Tracker | None = None,
    ) -> None:
        # The perturbed stream goes first, since the avatar waits for it. Under `--person`, however, the first stream
        # that is tracked decides whom all of them follow, and that must be the control stream.
        order = STREAMS[::-1] if person.choice is None else STREAMS
        self._trackers = {stream: trackers[stream] for stream in order if stream in trackers}
        self._undefended_tracker = undefended_tracker
        self._scored_count = 0
        self._person = person
        self._alarm = alarm
        self._clock = clock
        # With one thread per network, the thread's CPU time excludes the work of the other threads.
        self._cpu_clock = time.thread_time if count_network_threads() == 1 else time.process_time
        self._scorer = FrameScorer()
        self._first_time_s: float | None = None
        self._first_scored_at = math.inf

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        defense: Defense,
        stretch: Stretch,
        *,
        alarm: Alarm | None,
        clock: Callable[[], float] = time.perf_counter,
        step_keys: StepKeys = UNSHARED,
    ) -> Self:
        """Give each stream a tracker of its own, behind the same defense.

        Args:
            estimator: Already follows the chosen person.
            defense: Wraps each tracker.
            stretch: Determines the streams.
            alarm: Checks the perturbed stream.
            clock: Returns the sender's `time.perf_counter()`.
            step_keys: Shares the trackers, by stream name, with the other pipelines of a sweep.
        """
        create_tracker = partial(defense.tracker, estimator)
        trackers = {stream: step_keys.get_step(stream, create_tracker) for stream in list_distinct_streams(stretch)}
        undefended_tracker = None
        if type(defense) is not Defense:
            keys = {stream: ("undefended", key) for stream, key in step_keys.keys.items()}
            undefended_tracker = StepKeys(step_keys.cache, keys).get_step("control", estimator.tracker)
        return cls(trackers, estimator.person, alarm, clock, undefended_tracker)

    def process_frame(self, received: ReceivedFrames) -> tuple[FrameRecord, StreamPoses]:
        """Estimate the pose in each stream, run the alarm, and score the frame.

        Args:
            received: Images of (height, width, 3) uint8. The floor stream's may be missing.
        """
        images, delivery, truth = received
        metadata = delivery.metadata
        time_s = metadata.sent.time_s
        warm_up = self.is_warm_up(metadata)
        self._person.annotate(time_s, truth)
        started_at = self._clock()
        cpu_started_s = self._cpu_clock()
        by_stream, estimate_latency_ms = self._estimate_poses(received)
        estimate_cpu_ms = 1000 * (self._cpu_clock() - cpu_started_s) / len(by_stream)
        if "floor" not in self._trackers:
            by_stream["floor"] = by_stream["perturbed"]
        control_rgb = images["control"]
        poses = StreamPoses(
            control_rgb.shape[:2], by_stream["control"], by_stream["perturbed"], floor=by_stream.get("floor")
        )
        alarm_score = self._alarm(images["perturbed"], time_s, poses.perturbed) if self._alarm else None
        score = self._scorer.score_frame(
            metadata.sent,
            poses,
            self._person.filter_ground_truth(truth),
            control_rgb=control_rgb,
            source_luma=metadata.source_luma,
            with_floor="floor" in by_stream,
        )
        defense_cost = self._measure_defense_cost(received, poses.control)
        ended_at = self._clock()
        self._first_scored_at = min(self._first_scored_at, ended_at)
        latency_ms, started_ms = _measure_delivery(delivery)
        started_ms["estimate"] = 1000 * (started_at - metadata.read_at)
        latency_ms |= estimate_latency_ms | {
            "receiver_queue": 1000 * (started_at - delivery.decoded_at),
            "estimate_all": 1000 * (ended_at - started_at),
            "total": 1000 * (ended_at - metadata.read_at),
        }
        score_fields = vars(score) | {
            "alarm": None if alarm_score is None else alarm_score > 1,
            "alarm_score": alarm_score,
            "defense_cost": defense_cost,
            "estimate_cpu_ms": estimate_cpu_ms,
        }
        record = FrameRecord(
            **vars(metadata.sent), **score_fields, warm_up=warm_up, latency_ms=latency_ms, started_ms=started_ms
        )
        return record, poses

    def skip_frame(self, delivery: Delivery) -> FrameRecord:
        """Return the record of a frame that was received but is not estimated."""
        latency_ms, started_ms = _measure_delivery(delivery)
        return FrameRecord(
            **vars(delivery.metadata.sent),
            status="skipped",
            warm_up=self.is_warm_up(delivery.metadata),
            latency_ms=latency_ms,
            started_ms=started_ms,
        )

    def is_warm_up(self, metadata: FrameMetadata) -> bool:
        """Return whether one-time initialization may have delayed the frame. Call it on the frames in order."""
        sent = metadata.sent
        if self._first_time_s is None:
            self._first_time_s = sent.time_s
        if not sent.stretch.live:  # independent of timing, so that lockstep records are reproducible
            return self._first_scored_at == math.inf
        return sent.time_s - self._first_time_s < WARM_UP_S or metadata.read_at < self._first_scored_at

    def _measure_defense_cost(self, received: ReceivedFrames, control: Pose | None) -> dict[str, FidelitySample]:
        sent = received.delivery.metadata.sent
        self._scored_count += 1
        if self._undefended_tracker is None or (sent.stretch.live and self._scored_count % LIVE_COST_PERIOD):
            return {}
        undefended = self._undefended_tracker(received.images["control"], sent.time_s)
        return self._scorer.score_defense_cost(sent.stretch, undefended, control)

    def _estimate_poses(self, received: ReceivedFrames) -> tuple[dict[Stream, Pose | None], dict[str, float]]:
        """Return each received stream's pose, and the latencies `avatar`, `estimate`, `tracker` and `model` in ms."""
        metadata = received.delivery.metadata
        poses: dict[Stream, Pose | None] = {}
        latency_ms: dict[str, float] = {}
        started_at = time.perf_counter()
        with measure_follower_time() as follower:
            for stream, track in self._trackers.items():
                if stream in received.images:
                    poses[stream] = track(received.images[stream], metadata.sent.time_s)
                if stream == "perturbed":
                    latency_ms["avatar"] = 1000 * (self._clock() - metadata.read_at)
        latency_ms["estimate"] = 1000 * (time.perf_counter() - started_at) / len(poses)
        if follower.elapsed_ms is not None:
            latency_ms["tracker"] = follower.elapsed_ms / len(poses)
            latency_ms["model"] = latency_ms["estimate"] - latency_ms["tracker"]
        return poses, latency_ms


def _measure_delivery(delivery: Delivery) -> tuple[dict[str, float], dict[str, float]]:
    """Return a record's `latency_ms` and `started_ms`, up to the end of decoding."""
    metadata, sent_at, decoded_at = delivery
    latency_s = {
        "sender_queue": max(metadata.perturb_started_at - metadata.read_at - metadata.hold_s, 0),
        "hold": metadata.hold_s,
        "perturb": metadata.perturb_ended_at - metadata.perturb_started_at,
        "prepare": sent_at - metadata.perturb_ended_at,
        "relay": decoded_at - sent_at,
    }
    started_at = {"perturb": metadata.perturb_started_at, "relay": sent_at}
    return (
        {stage: 1000 * seconds for stage, seconds in latency_s.items()},
        {stage: 1000 * (timestamp - metadata.read_at) for stage, timestamp in started_at.items()},
    )
