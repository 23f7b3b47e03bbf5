"""Selects the frames to score, and splits recordings into clips: nearby frames that are processed with fresh state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from streamer.datasets.dataset import Recording

MIN_BLOCK_COUNT = 4  # the confidence interval of a single recording rests on at least this many blocks of frames
MAX_BLOCKS_PER_RECORDING = 10  # approximate; a video is decoded from its start for each clip
MAX_CLIP_LENGTH = 300  # in scored frames, so that a killed evaluation loses little work


def count_blocks(frame_count: int, min_block_count: int = MIN_BLOCK_COUNT) -> int:
    """Return the number of blocks, of about ten consecutive frames each, that `frame_count` frames are grouped into."""
    return min(frame_count, max(min_block_count, min(frame_count // 10, MAX_BLOCKS_PER_RECORDING)))


def select_frames(
    recordings: Sequence[Recording], frame_count: int | None, lead_in: int, *, equal_counts: bool
) -> list[Recording]:
    """Reduce the recordings' `scored` frames to evenly spaced blocks, drawn from as many sequences as possible.

    Args:
        recordings: Their `scored` frames are the candidates.
        frame_count: The total number of frames to select. None selects all.
        lead_in: Frames with a lower index lack a full lead-in, and are selected only if too few others exist.
        equal_counts: Select the same number from each recording, regardless of its length.

    Returns:
        The recordings that have selected frames, in their original order.
    """
    total = sum(len(recording.scored_indices) for recording in recordings)
    if (frame_count := min(frame_count or total, total)) == total:
        return list(recordings)
    quotas = (_allocate_equally if equal_counts else _allocate_proportionally)(recordings, frame_count)
    # Each block costs a lead-in, and the interval of several sequences does not rest on blocks.
    min_block_count = MIN_BLOCK_COUNT if equal_counts else math.ceil(MIN_BLOCK_COUNT / len(recordings))
    return [
        _select_blocks(recording, quota, lead_in, count_blocks(quota, min_block_count))
        for recording, quota in zip(recordings, quotas, strict=True)
        if quota
    ]


def _select_blocks(recording: Recording, frame_count: int, lead_in: int, block_count: int) -> Recording:
    indices = recording.scored_indices
    early_count = sum(index < lead_in for index in indices)
    candidates = indices[min(early_count, len(indices) - frame_count) :]
    selected = []
    for position in range(frame_count):
        block_index = position * block_count // frame_count
        # Each block is centered in its fraction of the unselected frames.
        offset = (2 * block_index + 1) * (len(candidates) - frame_count) // (2 * block_count)
        selected.append(candidates[position + offset])
    return replace(recording, scored_indices=selected)


def _allocate_equally(recordings: Sequence[Recording], frame_count: int) -> list[int]:
    """Shorter recordings come first, so that the longer ones make up for any frames that they lack."""
    lengths = [len(recording.scored_indices) for recording in recordings]
    quotas = [0] * len(recordings)
    for position, index in enumerate(sorted(range(len(recordings)), key=lengths.__getitem__)):
        quotas[index] = min(lengths[index], frame_count // (len(recordings) - position))
        frame_count -= quotas[index]
    return quotas


def _allocate_proportionally(recordings: Sequence[Recording], frame_count: int) -> list[int]:
    """Give one frame to each sequence, as far as they last, and the others in proportion to the remaining frames."""
    sequence_indices = sorted({recording.group: index for index, recording in enumerate(recordings)}.values())
    covered_count = min(frame_count, len(sequence_indices))
    quotas = [0] * len(recordings)
    for position in range(covered_count):
        quotas[sequence_indices[position * len(sequence_indices) // covered_count]] = 1
    capacities = [len(recording.scored_indices) - quota for recording, quota in zip(recordings, quotas, strict=True)]
    total_capacity = sum(capacities)
    bounds = [(frame_count - covered_count) * end // total_capacity for end in accumulate(capacities, initial=0)]
    return [quota + end - start for quota, (start, end) in zip(quotas, pairwise(bounds), strict=True)]


def split_into_clips(recording: Recording, lead_in: int, max_gap: int, *, limit_length: bool = True) -> list[Recording]:
    """Split the scored frames of a recording into clips.

    Args:
        recording: The recording to split.
        lead_in: The number of frames before each clip whose annotations it keeps, besides its own.
        max_gap: More consecutive unscored frames than this end a clip.
        limit_length: Also end a clip at `MAX_CLIP_LENGTH` frames, unless that would make too many clips.
    """
    frame_count = len(recording.scored_indices)
    max_length = max(MAX_CLIP_LENGTH, frame_count // MAX_BLOCKS_PER_RECORDING) if limit_length else frame_count
    clips: list[list[int]] = []
    for index in recording.scored_indices:
        if not clips or index - clips[-1][-1] > max_gap + 1 or len(clips[-1]) == max_length:
            clips.append([])
        clips[-1].append(index)
    annotations = recording.annotations
    return [
        replace(
            recording,
            annotations={
                index: annotations[index] for index in range(clip[0] - lead_in, clip[-1] + 1) if index in annotations
            },
            scored_indices=clip,
        )
        for clip in clips
    ]
