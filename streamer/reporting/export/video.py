"""Exports a recorded run as a video: both received streams side by side, with their skeletons, above the drift."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.pose import Pose
from streamer.relay.colour import convert_to_yuv_frame, to_rgb
from streamer.reporting.export.frame_clock import FrameClock
from streamer.reporting.export.frame_renderer import FrameRenderer
from streamer.runtime.files import write_atomically
from streamer.storage.files import get_video_path
from streamer.storage.poses import STORED_STREAMS
from streamer.storage.run_reader import StoredRun

ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20"}
BT601_COLORSPACE = 6  # FFmpeg's identifier of the matrix with which frames are converted to YUV


def export_video(run: StoredRun, path: Path) -> str:
    """Write H.264 in MP4 to `path`, and return a description of the file."""
    if path.suffix.lower() not in (".mp4", ".m4v", ".mov"):
        raise UserError(f"--video writes MP4, but {path.name!r} does not end in .mp4.")
    if not all(get_video_path(run.path, stream).is_file() for stream in STORED_STREAMS):
        raise UserError(f"{run.path} has no recording. Make the run again with --record. BVH does not need that.")
    clock = FrameClock(record.time_s for record in run.read_records())
    rate = Fraction(1 / clock.frame_time_s).limit_denominator(1001)
    last_index = -1
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path), "w", "mp4", options={"movflags": "faststart"}) as container,
    ):
        video = container.add_stream("libx264", rate, ENCODER_OPTIONS)
        for time_s, rgb in _render_frames(run):
            if (index := clock.get_frame_index(time_s)) <= last_index:
                continue
            if last_index < 0:
                video.cctx.height, video.cctx.width = rgb.shape[:2]
                video.cctx.colorspace = BT601_COLORSPACE
            frame = convert_to_yuv_frame(rgb)
            frame.pts = index
            frame.time_base = 1 / rate
            container.mux(video.encode(frame))
            last_index = index
        if last_index < 0:
            raise UserError(f"The recordings in {run.path} contain no scored frame.")
        container.mux(video.encode())
    return f"{(last_index + 1) * clock.frame_time_s:.1f} s at {video.cctx.width}x{video.cctx.height}"


def _render_frames(run: StoredRun) -> Iterator[tuple[float, Rgb]]:
    """Yield the time and image of every received frame. A skipped frame keeps the previous frame's skeletons."""
    renderer = FrameRenderer(run.read_records())
    stored_frames = run.read_poses()
    next_stored = next(stored_frames, None)
    poses: dict[str, Pose | None] = {}
    records = (record for record in run.read_records() if record.status != "dropped")
    videos = (_decode_video(get_video_path(run.path, stream)) for stream in STORED_STREAMS)
    for video_index, (record, *images) in enumerate(zip(records, *videos, strict=False)):
        while next_stored and next_stored.video_index <= video_index:
            poses = next_stored.poses
            next_stored = next(stored_frames, None)
        yield record.time_s, renderer.render_frame(record, dict(zip(STORED_STREAMS, images, strict=True)), poses)


def _decode_video(path: Path) -> Iterator[Rgb]:
    """Yield frames up to the first error, since a killed run's recording is truncated."""
    with suppress(av.FFmpegError, IndexError), av.open(str(path.absolute()), format="matroska") as container:
        yield from map(to_rgb, container.decode(video=0))
