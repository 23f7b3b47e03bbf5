import pickle
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest

from streamer.metrics.frame_record import StreamPoses
from streamer.pose import LIMBS
from streamer.reporting.report.page import write_report
from streamer.storage.recording import VideoRecorder
from streamer.storage.run_writer import RunWriter
from tests.metrics.samples import make_pose, make_record, make_whole_body_pose, write_run

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 50, 66, 3), np.uint8)


def encode_and_decode(path, frames, realtime):
    recorder = VideoRecorder(path, 29.97, realtime=realtime)
    for frame in frames:
        recorder.add(frame)
    recorder.close()
    recorder.close()
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("realtime", [False, True])
def test_rgb_is_stored_losslessly(tmp_path, realtime):
    np.testing.assert_array_equal(encode_and_decode(tmp_path / "a: é.mkv", IMAGES, realtime), IMAGES)


@pytest.mark.parametrize(("colorspace", "color_range"), [("ITU601", "MPEG"), ("ITU709", "MPEG"), ("ITU709", "JPEG")])
@pytest.mark.parametrize("realtime", [False, True])
def test_decoded_frames_keep_their_colors_and_timestamps(tmp_path, realtime, colorspace, color_range):
    frames = [
        av.VideoFrame.from_ndarray(rgb).reformat(
            format="yuv420p", dst_colorspace=colorspace, dst_color_range=color_range
        )
        for rgb in IMAGES
    ]
    for frame in frames:
        frame.pts = 7
    expected = [frame.to_ndarray(format="rgb24") for frame in frames]
    np.testing.assert_array_equal(encode_and_decode(tmp_path / "control.mkv", frames, realtime), expected)
    assert {frame.pts for frame in frames} == {7}


def test_pose_arrays_have_an_entry_per_received_frame_and_nan_if_absent(tmp_path):
    poses_by_frame = {
        0: StreamPoses((480, 640), make_whole_body_pose(), None),
        3: StreamPoses((480, 640), make_pose(), make_whole_body_pose(0.2)),
    }
    write_run(
        tmp_path,
        [make_record(0), make_record(1, "dropped"), make_record(2, "skipped"), make_record(3)],
        poses_by_frame,
        record=True,
    )
    poses = np.load(tmp_path / "poses.npz")
    assert tuple(poses["joint_names"]) == LIMBS
    expected = {
        "control": [make_whole_body_pose().joints, None, make_pose().joints],
        "perturbed": [None, None, make_pose(0.2).joints],
    }
    for name in ("hands", "hands_px", "face", "face_px"):
        expected[name] = [getattr(make_whole_body_pose(), name), None, None]
        expected[f"perturbed_{name}"] = [None, None, getattr(make_whole_body_pose(0.2), name)]
    for name, entries in expected.items():
        for stored, points in zip(poses[name], entries, strict=True):
            np.testing.assert_allclose(
                stored, np.nan if points is None else points, atol=0.006 if "px" in name else 1e-5
            )
    assert len(list(tmp_path.iterdir())) == 6


def test_empty_recording_closes(tmp_path):
    write_run(tmp_path, [make_record(0, "dropped")], record=True)
    VideoRecorder(tmp_path / "sent.mkv", 30).close()
    assert np.load(tmp_path / "poses.npz")["hands_px"].shape == (0, 2, 21, 2)


def test_kill_loses_at_most_one_frame_and_is_reported(tmp_path):
    script = """
import pathlib, sys
import numpy as np, psutil
from streamer.storage.run_writer import RunWriter
from streamer.metrics.frame_record import StreamPoses
from tests.metrics.samples import make_attacked_records, make_whole_body_pose
writer = RunWriter(pathlib.Path(sys.argv[1]), {"record": True, "every_frame": False})
recorder = writer.create_recorder(("perturbed",))
for record in make_attacked_records(14, 40):
    recorder.add([np.full((48, 64, 3), record.frame, np.uint8)], 30)
    writer.add(record, StreamPoses((48, 64), make_whole_body_pose(), make_whole_body_pose(0.1)))
psutil.Process().kill()
"""
    assert subprocess.run([sys.executable, "-Bc", script, tmp_path], cwd=Path(__file__).parents[2]).returncode
    with av.open(str(tmp_path / "perturbed.mkv")) as container:
        assert [frame.to_ndarray(format="rgb24").max() for frame in container.decode(video=0)][:13] == [*range(13)]
    page = write_report([tmp_path])[0].read_text(encoding="utf-8")
    assert "cut short after 14 frames" in page and "<img" in page and "A run with --record" not in page
    assert np.isfinite(np.load(tmp_path / "poses.npz")["perturbed_face_px"]).all((1, 2)).sum() == 14


@pytest.mark.parametrize(
    ("config", "codec"),
    [({"record": True, "every_frame": True}, "h264"), ({"record": True, "every_frame": False}, "rawvideo"), ({}, None)],
)
def test_recorders_follow_the_config_also_in_a_pickled_copy(tmp_path, config, codec):
    with closing(RunWriter(tmp_path, config)) as writer:
        sender = writer.create_recorder(("source", "sent"))
        with closing(pickle.loads(pickle.dumps(writer.create_recorder(("control",))))) as receiver:
            sender.add(IMAGES[:2], 30)
            receiver.add(IMAGES[2:3], 30)
    expected_images = {"source": IMAGES[0], "sent": IMAGES[1], "control": IMAGES[2]} if codec else {}
    assert {path.stem for path in tmp_path.glob("*.mkv")} == expected_images.keys()
    for name, expected in expected_images.items():
        with av.open(str(tmp_path / f"{name}.mkv")) as container:
            assert container.streams.video[0].cctx.name == codec
            np.testing.assert_array_equal(next(container.decode(video=0)).to_ndarray(format="rgb24"), expected)
