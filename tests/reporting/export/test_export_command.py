import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from streamer.cli.main import app
from streamer.errors import UserError
from streamer.metrics.frame_record import FrameRecord, StreamPoses
from streamer.metrics.frame_scorer import FrameScorer
from streamer.reporting.export.frame_renderer import COLORS, IMAGE_SIDE, MARGIN, TITLE_HEIGHT
from streamer.storage.recording import VideoRecorder
from streamer.storage.run_writer import RunWriter
from tests.body.exported_motion import compute_max_bone_angle, estimate_demo_poses, read_bvh

FORMAT_1 = Path(__file__).parents[2] / "storage/stored/format-1"
STATUSES = ["dropped", "ok", "skipped", "ok", "dropped", "ok", "ok", "ok"]


def invoke_export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False).output


def write_videos(directory, frames):
    """The control's frames are grey, and the perturbed stream's grow lighter."""
    for stream, levels in (("control", [100] * frames), ("perturbed", range(0, 20 * frames, 20))):
        with closing(VideoRecorder(directory / f"{stream}.mkv", 25)) as recorder:
            for level in levels:
                recorder.add(np.full((480, 640, 3), level, np.uint8))


@pytest.fixture
def run_directory(tmp_path):
    """A live run at 25 fps that stored no video. The perturbed stream's poses are the control's in reverse."""
    poses = estimate_demo_poses()
    scorer = FrameScorer()
    with closing(RunWriter(tmp_path / "run", {})) as writer:
        for frame, status in enumerate(STATUSES):
            record = FrameRecord(frame=frame, time_s=frame / 25, wall_s=frame, status=status)
            stream_poses = None
            if status == "ok":
                stream_poses = StreamPoses((480, 640), poses[frame], replace(poses[-frame], box=poses[frame].box))
                record = record.model_copy(update=dict(scorer.score_frame(record, stream_poses)))
            writer.add(record, stream_poses)
    return writer.path


@pytest.mark.parametrize(("arguments", "sign"), [([], -1), (["--stream", "Control"], 1)])
def test_bvh_has_either_streams_motion_at_its_timestamps(run_directory, tmp_path, arguments, sign):
    assert "8 frames" in invoke_export(run_directory, "--bvh", tmp_path / "new/motion.bvh", *arguments)
    frame_time, frames = read_bvh(tmp_path / "new/motion.bvh")
    assert (frame_time, len(frames)) == (pytest.approx(0.04), len(STATUSES))
    for frame, status in enumerate(STATUSES):
        assert status != "ok" or compute_max_bone_angle(estimate_demo_poses()[sign * frame], frames[frame]) < 3


def test_video_has_each_received_frame_at_its_timestamp_with_its_skeleton(run_directory, tmp_path):
    write_videos(run_directory, 6)
    invoke_export(run_directory, "--video", tmp_path / "video.mp4")
    with av.open(tmp_path / "video.mp4") as video:
        frames = [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in video.decode(video=0)]
    assert np.diff([time_s for time_s, _ in frames]) == pytest.approx([0.04, 0.04, 0.08, 0.04, 0.04])
    for index, (_, rgb) in enumerate(frames):
        assert rgb[TITLE_HEIGHT + 9, [MARGIN + 9, 2 * MARGIN + IMAGE_SIDE + 9], 1] == pytest.approx(
            [100, 20 * index], abs=4
        )
    for column, (stream, pose) in enumerate(
        [("control", estimate_demo_poses()[7]), ("perturbed", estimate_demo_poses()[-7])]
    ):
        x, y = (pose.pixels[pose.joint_names.index("left_knee")] * IMAGE_SIDE / 640).round().astype(int)
        assert frames[-1][1][TITLE_HEIGHT + y, MARGIN + column * (MARGIN + IMAGE_SIDE) + x] == pytest.approx(
            COLORS[stream], abs=50
        )


def test_format_1_run_exports_if_recorded(tmp_path):
    run_directory = shutil.copytree(FORMAT_1, tmp_path / "run")
    poses = estimate_demo_poses()
    with pytest.raises(UserError, match="only with --record"):
        invoke_export(run_directory, "--bvh", tmp_path / "motion.bvh")
    joints = np.array([pose.joints for pose in poses])
    absent = np.full((10, 1, 2), np.nan)
    names = np.array(poses[0].joint_names)
    np.savez(
        run_directory / "poses.npz",
        joint_names=names,
        control=joints,
        perturbed=joints,
        hands_px=absent,
        face_px=absent,
    )
    write_videos(run_directory, 10)
    invoke_export(run_directory, "--bvh", tmp_path / "motion.bvh", "--video", tmp_path / "video.mp4")
    for pose, positions in zip(poses, read_bvh(tmp_path / "motion.bvh")[1], strict=True):
        assert compute_max_bone_angle(replace(pose, hands=None), positions) < 3
    with av.open(tmp_path / "video.mp4") as video:
        assert video.streams.video[0].frames == 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "No output was given"),
        (["--video", "video.mp4"], "again with --record"),
        (["--video", "video.gif"], "does not end in .mp4"),
        (["--bvh", "frames.jsonl", "--overwrite"], "belongs to the run"),
        (["--bvh", "a.mp4", "--video", "a.mp4"], "the same file"),
        (["--bvh", "frames.jsonl/motion.bvh"], "Cannot write"),
    ],
)
def test_failed_export_names_the_cause_and_leaves_no_file(run_directory, monkeypatch, arguments, cause):
    monkeypatch.chdir(run_directory)
    before = {path: path.read_bytes() for path in run_directory.iterdir()}
    with pytest.raises(UserError, match=cause):
        invoke_export(run_directory, *arguments)
    assert {path: path.read_bytes() for path in run_directory.iterdir()} == before


@pytest.mark.parametrize("is_symlink", [False, True])
@pytest.mark.parametrize("existing_name", ["motion.bvh", "video.mp4"])
def test_existing_file_is_replaced_only_with_overwrite(run_directory, tmp_path, existing_name, is_symlink):
    write_videos(run_directory, 2)
    existing_path = tmp_path / existing_name
    target_path = tmp_path / "target" if is_symlink else existing_path
    target_path.write_bytes(b"original")
    if is_symlink:
        existing_path.symlink_to(target_path)
    paths_before = set(tmp_path.iterdir())
    arguments = [run_directory, "--bvh", tmp_path / "motion.bvh", "--video", tmp_path / "video.mp4"]
    with pytest.raises(UserError, match=f"{existing_name}.*--overwrite"):
        invoke_export(*arguments)
    assert (set(tmp_path.iterdir()), existing_path.read_bytes()) == (paths_before, b"original")
    invoke_export(*arguments, "--overwrite")
    assert existing_path.stat().st_size > 1000
    assert not is_symlink or target_path.read_bytes() == b"original"
