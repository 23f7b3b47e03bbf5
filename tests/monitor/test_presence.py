import random
from itertools import groupby

import pytest

from streamer.metrics.frame_record import FrameRecord
from streamer.monitor.presence import DEBOUNCE_WINDOW_S, PresenceFilter
from tests.monitor.harness import create_stream_poses


def filter_statuses(statuses, wall_interval_s=1 / 30):
    """Yield the filter's status, avatar poses and preview poses after each frame of a 30 fps source."""
    presence = PresenceFilter()
    poses = create_stream_poses()
    for index, frame_status in enumerate(statuses):
        presence.add_frame(
            FrameRecord(frame=index, time_s=index / 30, wall_s=index * wall_interval_s, status=frame_status), poses
        )
        yield presence.status, presence.avatar_poses, presence.preview_poses


@pytest.mark.parametrize("seed", range(5))
def test_empty_room_is_reported_as_nobody_despite_false_detections(seed):
    random_statuses = random.Random(seed).choices(
        ["nobody", "unsure", "lost_control", "ok", "lost_perturbed"], [4, 4, 2, 1, 1], k=300
    )
    for status, avatar_poses, preview_poses in filter_statuses(["nobody"] * 5 + random_statuses):
        assert (status, avatar_poses.control, avatar_poses.perturbed, preview_poses.control) == (
            "nobody",
            None,
            None,
            None,
        )


def test_brief_dropout_is_ignored_and_a_lasting_change_appears_within_the_window():
    outputs = list(
        filter_statuses(["ok"] * 30 + ["unsure"] * 10 + ["ok"] * 30 + ["nobody"] * 30 + ["lost_perturbed"] * 30)
    )
    assert all(status == "ok" and avatar_poses.control for status, avatar_poses, _ in outputs[:70])
    assert outputs[35][2].control is None  # a low-confidence pose is not drawn on the preview
    assert [status for status, _ in groupby(status for status, *_ in outputs)] == ["ok", "nobody", "lost_perturbed"]
    assert outputs[69 + round(30 * DEBOUNCE_WINDOW_S)][1].control is None


def test_slow_lockstep_run_changes_state_within_the_window_of_wall_time():
    outputs = list(filter_statuses(["nobody"] * 30 + ["ok"] * 3, wall_interval_s=DEBOUNCE_WINDOW_S / 2))
    assert outputs[-1][0] == "ok"
