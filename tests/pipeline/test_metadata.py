from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.attacks.stats import AttackStats
from streamer.errors import UserError
from streamer.geometry import Box
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.metadata import MAX_PEOPLE, CompactTruth, FrameMetadata, create_dropped_records
from streamer.pose import LIMBS, GroundTruth
from streamer.relay.label import MAX_NOTE_BYTES
from tests.pipeline.factories import LUMA, create_metadata


def round_trip(metadata):
    return FrameMetadata.model_validate_json(metadata.model_dump_json(exclude_defaults=True))


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=20), st.integers(0, 20))
def test_dropped_frames_get_records_that_keep_their_counts_and_their_stretch(frames, change_index):
    stats = [AttackStats(queries=count, steps=count, part_steps={"face": count}) for count, _ in frames]
    records = []
    previous = None
    for index, (_, arrives) in enumerate(frames):
        if arrives or index in (0, len(frames) - 1):
            changed = index >= change_index
            totals = reduce(add, stats[:index], AttackStats())
            current = round_trip(
                create_metadata(
                    index,
                    stats[index],
                    Stretch(index=changed),
                    previous_totals=totals,
                    stretch_start=change_index * changed,
                )
            )
            records += [*create_dropped_records(previous, current), current.sent]
            previous = current
    indices = range(len(frames))
    assert [(record.frame, round(10 * record.time_s)) for record in records] == [(index, index) for index in indices]
    assert [record.stretch.index for record in records] == [index >= change_index for index in indices]
    total = sum(count for count, _ in frames)
    assert sum(record.queries for record in records) == total
    assert sum(record.part_steps.get("face", 0) for record in records) == total
    assert max(record.queries for record in records) <= 3


def test_frames_dropped_at_the_start_get_records():
    records = create_dropped_records(None, create_metadata(2, previous_totals=AttackStats(steps=5)))
    assert [(record.frame, record.time_s, record.status, record.steps) for record in records] == [
        (0, 0, "dropped", 2),
        (1, 0.1, "dropped", 3),
    ]


def test_an_implausibly_long_gap_is_rejected():
    with pytest.raises(UserError, match="in a row were lost"):
        next(create_dropped_records(None, create_metadata(10**9)))


def test_the_largest_metadata_fits_in_a_frame_and_keeps_a_nan_joint():
    joints = np.random.default_rng(0).normal(size=(12, 3))
    joints[0] = np.nan
    people = [CompactTruth.from_truth(GroundTruth(LIMBS, joints, Box(*np.full(4, 1000 / 3)), person=1))] * MAX_PEOPLE
    names = dict.fromkeys(("source", "estimator", "goal", "attack", "defense"), "é" * 300)
    largest = round_trip(create_metadata(0, stretch=Stretch(settings=names), people=people))
    assert len(largest.model_dump_json().encode()) < MAX_NOTE_BYTES
    np.testing.assert_allclose(largest.people[0].to_truth().joints, joints, atol=1e-6)
    assert largest.people[0].to_truth().person == 1
    assert largest.source_luma == LUMA
