from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.geometry import Box
from streamer.pose import GroundTruth
from streamer.sources.base import Frame, Source
from streamer.sources.decoded_frame import DecodedFrame
from streamer.sources.normalized import NormalizedSource
from streamer.sources.registry import open_source
from tests.relay.frames import read_image_number
from tests.sources.clips import FRAME_COUNT, read_frames, write_clip

SIZES = st.tuples(st.integers(40, 300), st.integers(40, 300))


class InMemorySource(Source):
    name = "in-memory"

    def __init__(self, frames, fps=30):
        self._frames = frames
        self.fps = fps

    def frames(self):
        return iter(self._frames)


def create_frame_with_white_box(size, time_s):
    rgb = np.zeros((*size, 3), np.uint8)
    box = Box(size[1] // 4, size[0] // 2, size[1] * 3 // 4, size[0] * 7 // 8)
    rgb[box.slices] = 255
    return Frame(rgb, time_s, (GroundTruth((), np.zeros((0, 3)), box),))


@given(st.lists(SIZES, min_size=1, max_size=3), st.integers(64, 400))
def test_frames_have_one_even_size_and_boxes_are_scaled_with_them(sizes, max_side):
    inner_source = InMemorySource([create_frame_with_white_box(size, index) for index, size in enumerate(sizes)])
    frames = list(NormalizedSource(inner_source, max_side=max_side, fps=None, loop=False).frames())
    ((height, width, _),) = {frame.rgb.shape for frame in frames}
    assert height % 2 == width % 2 == 0
    assert max(height, width) == min(max_side, max(sizes[0])) // 2 * 2
    for frame in frames:
        rows, columns = np.nonzero(frame.rgb[..., 0] > 127)
        if len(rows):
            expected_box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            assert frame.truth[0].box == pytest.approx(expected_box, abs=1.01)


@given(st.sampled_from([24, 25, 29.97, 30, 60, 120]), st.sampled_from([1, 7.5, 10, 15, 24, 30, 60]))
def test_frame_rate_is_capped_with_millisecond_timestamps(source_fps, fps):
    rgb = np.zeros((2, 2, 3), np.uint8)
    inner_source = InMemorySource(
        [Frame(rgb, round(index / source_fps, 3)) for index in range(round(4 * source_fps))], source_fps
    )
    source = NormalizedSource(inner_source, max_side=64, fps=fps, loop=False)
    assert source.fps == min(fps, source_fps)
    assert len(list(source.frames())) == pytest.approx(4 * source.fps, abs=1)


def test_dropped_frames_are_not_converted(tmp_path, monkeypatch):
    to_rgb = DecodedFrame.to_rgb
    converted_times_s = []

    def record_conversion(decoded_frame, *arguments):
        converted_times_s.append(decoded_frame.time_s)
        return to_rgb(decoded_frame, *arguments)

    monkeypatch.setattr(DecodedFrame, "to_rgb", record_conversion)
    frames = read_frames(write_clip(tmp_path / "clip.mkv"), fps=10)
    assert [read_image_number(frame.rgb) for frame in frames] == [0, 3, 6]
    assert converted_times_s == [frame.time_s for frame in frames]


def test_loop_timestamps_increase_until_close(tmp_path):
    source = open_source(str(write_clip(tmp_path / "clip.mp4")), loop=True)
    stream = source.frames()
    frames = list(islice(stream, 3 * FRAME_COUNT))
    assert [read_image_number(frame.rgb) for frame in frames] == list(range(FRAME_COUNT)) * 3
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(3 * FRAME_COUNT) / 30)
    source.close()
    assert list(stream) == []
