from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from streamer.datasets.dataset import Recording
from streamer.evaluation.clips import MAX_BLOCKS_PER_RECORDING, MAX_CLIP_LENGTH, select_frames, split_into_clips


def make_recording(name, indices):
    return Recording(name, name, None, dict.fromkeys(sorted(indices), ()), sorted(indices))


def select_clips(recordings, frame_count, lead_in, equal_counts=False):
    selected = select_frames(recordings, frame_count, lead_in, equal_counts=equal_counts)
    return [clip for recording in selected for clip in split_into_clips(recording, lead_in, lead_in)]


@given(
    st.lists(st.sets(st.integers(0, 300), min_size=1), min_size=1, max_size=4),
    st.integers(1, 400),
    st.integers(0, 40),
    st.booleans(),
)
def test_clips_contain_the_requested_number_of_distinct_frames(index_sets, frame_count, lead_in, equal_counts):
    clips = select_clips(
        [make_recording(str(index), indices) for index, indices in enumerate(index_sets)],
        frame_count,
        lead_in,
        equal_counts,
    )
    selected = [(int(clip.name), frame_index) for clip in clips for frame_index in clip.scored_indices]
    assert selected == sorted(set(selected))
    assert len(selected) == min(frame_count, sum(map(len, index_sets)))
    assert all(frame_index in index_sets[index] for index, frame_index in selected)
    assert all(later - earlier <= lead_in + 1 for clip in clips for earlier, later in pairwise(clip.scored_indices))


def test_blocks_are_evenly_spaced_after_the_lead_in():
    clips = select_clips([make_recording("demo", range(300))], 16, 30)
    assert [(clip.scored_indices[0], len(clip.scored_indices)) for clip in clips] == [
        (61, 4),
        (129, 4),
        (196, 4),
        (264, 4),
    ]
    assert list(clips[0].annotations) == list(range(31, 65))


def test_short_and_long_videos_get_equal_frame_counts():
    selected = select_frames(
        [make_recording("long", range(5000)), make_recording("short", range(60))], 40, 30, equal_counts=True
    )
    assert [len(recording.scored_indices) for recording in selected] == [20, 20]
    assert selected[1].scored_indices[0] >= 30


def test_a_long_video_is_decoded_a_bounded_number_of_times():
    for frame_count in (None, 5000):
        assert (
            len(select_clips([make_recording("film", range(100_003))], frame_count, 10)) <= MAX_BLOCKS_PER_RECORDING + 1
        )


def test_long_sequences_are_split_at_the_maximum_clip_length():
    assert (
        max(
            len(clip.scored_indices)
            for clip in select_clips([make_recording(name, range(950)) for name in "ab"], None, 10)
        )
        == MAX_CLIP_LENGTH
    )


def test_24_frames_are_drawn_from_all_four_sequences_of_unequal_length():
    recordings = [make_recording(str(length), range(length)) for length in (40, 1400, 60, 900)]
    selected = select_frames(recordings, 24, 30, equal_counts=False)
    assert [len(recording.scored_indices) for recording in selected] == [1, 13, 1, 9]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=12), st.integers(1, 60), st.booleans())
def test_frames_are_drawn_from_as_many_sequences_as_possible(lengths, frame_count, equal_counts):
    recordings = [make_recording(str(index), range(length)) for index, length in enumerate(lengths)]
    assert len(select_frames(recordings, frame_count, 30, equal_counts=equal_counts)) == min(frame_count, len(lengths))
