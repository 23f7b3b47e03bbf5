import queue
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from streamer.attacks.frames import PerturbedFrame
from streamer.attacks.stats import AttackStats
from streamer.errors import UserError
from streamer.geometry import Box
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.frames import CapturedFrame
from streamer.pipeline.realtime import delay_buffer
from streamer.pipeline.realtime.delay_buffer import DelayBuffer
from streamer.sources.base import Frame
from tests.command import TIMEOUT_S

RGB = np.zeros((8, 8, 3), np.uint8)
LONG_DELAY_S = 60


class ScriptedAttack:
    """Blocks on each frame until the test lets it finish. A frame's time in seconds is its index."""

    def __init__(self, name):
        self._name = name
        self.started = queue.Queue()
        self.results = queue.Queue()

    def compute_keyframe(self, frame):
        self.started.put(frame.time_s)
        stretch_index = self.results.get(timeout=TIMEOUT_S)
        if isinstance(stretch_index, Exception):
            raise stretch_index
        keyframe = SimpleNamespace(time_s=frame.time_s, box=Box(0, 0, 8, 8), stats=AttackStats(steps=1))
        return keyframe, Stretch(index=stretch_index, settings={"attack": self._name, "psnr": 47})

    def get_next_input(self):
        return self.started.get(timeout=TIMEOUT_S)


@pytest.fixture
def rendered(monkeypatch):
    """The times of the previous and the following keyframe of each rendered frame."""
    pairs = []

    def render_frame(rgb, time_s, previous, following, psnr_db):
        pairs.append((previous.time_s, following and following.time_s))
        return PerturbedFrame(rgb, previous.box, AttackStats())

    monkeypatch.setattr(delay_buffer, "render_frame", render_frame)
    return pairs


@contextmanager
def start_buffer(max_delay_s, attack_name="stream", min_render_period_s=0):
    """Yield a buffer whose first frame has been released, and whose attack is idle."""
    attack = ScriptedAttack(attack_name)
    buffer = DelayBuffer(attack.compute_keyframe, max_delay_s, min_render_period_s)
    try:
        first = read_frame(buffer, 0)
        assert attack.get_next_input() == 0
        attack.results.put(0)
        release_frame(buffer, first)
        yield buffer, attack
    finally:
        attack.results.put(UserError("closed"))
        buffer.close()


def read_frame(buffer, index):
    captured = CapturedFrame(Frame(RGB, index), index, time.perf_counter(), index)
    buffer.offer_frame(captured)
    return captured


def release_frame(buffer, captured):
    hold_s = buffer.hold_frame(captured)
    perturbed, stretch = buffer.perturb_frame(captured.frame)
    return SimpleNamespace(hold_s=hold_s, steps=perturbed.stats.steps, stretch_index=stretch.index)


def read_three_frames_during_one_keyframe(buffer, attack, next_stretch_index):
    frames = [read_frame(buffer, 1)]
    assert attack.get_next_input() == 1
    frames += [read_frame(buffer, index) for index in (2, 3, 4)]
    attack.results.put(0)
    assert attack.get_next_input() == 4  # the newest
    attack.results.put(next_stretch_index)
    return [release_frame(buffer, captured) for captured in frames]


def test_each_frame_is_rendered_from_the_keyframes_on_either_side(rendered):
    with start_buffer(LONG_DELAY_S) as (buffer, attack):
        released = read_three_frames_during_one_keyframe(buffer, attack, 0)
    assert rendered[1:] == [(0, 1), (1, 4), (1, 4), (1, 4)]
    assert [frame.steps for frame in released] == [1, 0, 0, 1]


def test_keyframes_of_different_stretches_are_never_paired(rendered):
    with start_buffer(LONG_DELAY_S) as (buffer, attack):
        released = read_three_frames_during_one_keyframe(buffer, attack, 1)
    assert rendered[1:] == [(0, 1), (1, None), (1, None), (4, 4)]
    assert [frame.stretch_index for frame in released] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("attack_name", "max_delay_s", "expected_hold_s"), [("stream", 0.05, 0.05), ("stream", 0, 0), ("noise", 60, 0)]
)
def test_a_frame_waits_no_longer_than_the_bound_and_never_for_noise(
    attack_name, max_delay_s, expected_hold_s, rendered
):
    with start_buffer(max_delay_s, attack_name) as (buffer, _):
        assert release_frame(buffer, read_frame(buffer, 1)).hold_s == pytest.approx(expected_hold_s)
    assert rendered[1:] == [(0, None)]


def test_the_frames_before_a_late_keyframe_keep_their_spacing(rendered):
    with start_buffer(LONG_DELAY_S) as (buffer, attack):
        now = time.perf_counter()
        frames = [CapturedFrame(Frame(RGB, index), index, now - 0.05 * (4 - index), index) for index in (1, 2, 3)]
        buffer.offer_frame(frames[-1])
        attack.results.put(0)
        holds_s = [release_frame(buffer, captured).hold_s for captured in frames]
        assert time.perf_counter() >= frames[-1].read_at + holds_s[-1]
    assert holds_s[0] >= 0.15
    assert holds_s == pytest.approx([holds_s[0]] * 3, abs=0.005)


def test_an_error_of_the_attack_reaches_the_waiting_frame(rendered):
    with start_buffer(LONG_DELAY_S) as (buffer, attack):
        attack.results.put(UserError("the attack failed"))
        with pytest.raises(UserError, match="the attack failed"):
            release_frame(buffer, read_frame(buffer, 1))


@pytest.mark.parametrize(("attack_name", "expected"), [("stream", [(1, 4), (1, 4)]), ("noise", None)])
def test_a_frame_soon_after_a_rendered_one_repeats_its_perturbation_unless_that_is_noise(
    attack_name, expected, rendered
):
    with start_buffer(LONG_DELAY_S, attack_name, min_render_period_s=1.5) as (buffer, attack):
        read_three_frames_during_one_keyframe(buffer, attack, 0)
    assert rendered[1:] == expected if expected else len(rendered) == 5
