"""Live on a CPU: holds each frame until the attack has produced a keyframe on either side of it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.keyframes import Keyframe, render_frame, repeat_perturbation
from streamer.attacks.stats import AttackStats
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.frames import CapturedFrame
from streamer.pipeline.realtime.queues import DropOldestQueue
from streamer.pipeline.sender import Perturber
from streamer.sources.base import Frame

BOX_ONLY_ATTACKS = ("noise", "none")  # their keyframes hold only the person box
BOX_ONLY_PERIOD_S = 0.1  # between keyframes while there is nothing to optimize
DELAY_DECAY = 0.02  # seconds per second, so frames are released at most 2% faster than they were read


class _ReceivedKeyframe(NamedTuple):
    keyframe: Keyframe
    stretch: Stretch
    received_at: float


class DelayBuffer(Perturber):
    """Feeds the newest frame to the attack whenever that is idle, and renders every frame from its keyframes.

    Frames are released as by a jitter buffer. The delay rises at once to what a frame needs, and decays slowly, since
    a keyframe's arrival would otherwise release all the frames before it in one burst. Only the first frame waits
    without a bound, so that none is sent before the attack has seen the video.

    Args:
        compute_keyframe: Runs the attack on a frame. It is called on a thread of the buffer.
        max_delay_s: A frame is released this long after its read, with or without a following keyframe.
        min_render_period_s: A frame that follows a rendered one sooner than this repeats its perturbation.
    """

    def __init__(
        self,
        compute_keyframe: Callable[[Frame], tuple[Keyframe, Stretch]],
        max_delay_s: float,
        min_render_period_s: float = 0,
    ) -> None:
        self._compute_keyframe = compute_keyframe
        self._max_delay_s = max_delay_s
        self._min_render_period_s = min_render_period_s
        self._last_rendering: tuple[Frame, PerturbedFrame, Stretch] | None = None
        self._delay_s = 0.0
        self._previous_read_at: float | None = None
        self._attack_inputs = DropOldestQueue[Frame]()
        self._changed = threading.Condition()
        self._keyframes: deque[_ReceivedKeyframe] = deque()  # in time order
        self._unreported: deque[Keyframe] = deque()  # those whose counts no frame has carried yet
        self._executor = ThreadPoolExecutor(1, "attack feeder")
        self._feeding = self._executor.submit(self._feed_attack)
        self._feeding.add_done_callback(lambda _: self._notify_waiters())

    def offer_frame(self, captured: CapturedFrame) -> None:
        """Make a frame that was just read the attack's next input."""
        self._attack_inputs.put(captured.frame)

    def hold_frame(self, captured: CapturedFrame) -> float:
        previous_read_at = self._previous_read_at
        self._previous_read_at = captured.read_at
        with self._changed:
            if previous_read_at is None:
                self._changed.wait_for(lambda: self._keyframes or self._feeding.done())
                return time.perf_counter() - captured.read_at
            if not self._keyframes or self._keyframes[-1].stretch.settings["attack"] in BOX_ONLY_ATTACKS:
                self._delay_s = 0.0
                return 0.0
            timeout_s = captured.read_at + self._max_delay_s - time.perf_counter()
            self._changed.wait_for(lambda: self._find_following(captured.frame) or self._feeding.done(), timeout_s)
            following = self._find_following(captured.frame)
        required_s = following.received_at - captured.read_at if following else self._max_delay_s
        decayed_s = self._delay_s - DELAY_DECAY * (captured.read_at - previous_read_at)
        self._delay_s = min(max(required_s, decayed_s, 0), self._max_delay_s)
        if not self._feeding.done():
            time.sleep(max(captured.read_at + self._delay_s - time.perf_counter(), 0))
        return min(self._delay_s, time.perf_counter() - captured.read_at)

    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        if self._feeding.done():
            self._feeding.result()
        with self._changed:
            assert self._keyframes, "closed before the first keyframe"
            while len(self._keyframes) > 1 and self._keyframes[1].keyframe.time_s < frame.time_s:
                self._keyframes.popleft()
            previous = self._keyframes[0]
            following = self._find_following(frame)
            # A frame carries the counts of at most one keyframe, so that they stay within the query cap per frame.
            is_due = self._unreported and self._unreported[0].time_s <= frame.time_s
            stats = self._unreported.popleft().stats if is_due else AttackStats()
        if following and following.stretch.index != previous.stretch.index:
            if following.keyframe.time_s == frame.time_s:  # the new stretch starts at this frame
                previous = following
            else:
                following = None
        settings = previous.stretch.settings
        following_keyframe = following.keyframe if following else None
        perturbed = self._repeat_last_rendering(frame, previous.stretch)
        if perturbed is None:
            perturbed = render_frame(frame.rgb, frame.time_s, previous.keyframe, following_keyframe, settings["psnr"])
            self._last_rendering = frame, perturbed, previous.stretch
        return perturbed._replace(stats=stats), previous.stretch

    def close(self) -> None:
        """Wait for the running `compute_keyframe` to return or fail, and stop feeding the attack."""
        self._attack_inputs.close()
        self._executor.shutdown()

    def _repeat_last_rendering(self, frame: Frame, stretch: Stretch) -> PerturbedFrame | None:
        """Return `frame` with the last rendered perturbation, or None if a new one must be rendered."""
        if self._last_rendering is None or stretch.settings["attack"] in BOX_ONLY_ATTACKS:
            return None
        source, perturbed, rendered_stretch = self._last_rendering
        is_recent = frame.time_s - source.time_s < self._min_render_period_s
        if not (is_recent and perturbed.box and rendered_stretch.index == stretch.index):
            return None
        return repeat_perturbation(frame.rgb, source.rgb, perturbed)

    def _find_following(self, frame: Frame) -> _ReceivedKeyframe | None:
        return next((received for received in self._keyframes if received.keyframe.time_s >= frame.time_s), None)

    def _feed_attack(self) -> None:
        for frame in self._attack_inputs:
            started_at = time.perf_counter()
            keyframe, stretch = self._compute_keyframe(frame)
            with self._changed:
                self._keyframes.append(_ReceivedKeyframe(keyframe, stretch, time.perf_counter()))
                self._unreported.append(keyframe)
                self._changed.notify_all()
            if keyframe.box is None or stretch.settings["attack"] in BOX_ONLY_ATTACKS:
                time.sleep(max(started_at + BOX_ONLY_PERIOD_S - time.perf_counter(), 0))

    def _notify_waiters(self) -> None:
        with self._changed:
            self._changed.notify_all()
