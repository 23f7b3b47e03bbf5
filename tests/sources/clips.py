"""Writes and reads short test clips, in the formats that cameras, phones and editors produce."""

import threading
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from streamer.sources.registry import open_source
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number

FRAME_COUNT = 8
REFERENCE_IMAGES = [make_numbered_image(index) for index in range(FRAME_COUNT)]
HIGH_QUALITY_OPTIONS = {
    "libx264": {"crf": "8", "preset": "veryfast", "bf": "0"},
    "libx265": {"crf": "8", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"crf": "4", "b": "0", "cpu-used": "8"},
    "mjpeg": {"qmin": "1", "qmax": "1"},
}


HIGH_PROFILE_B_FRAME_OPTIONS = {"profile": "high", "preset": "superfast", "bf": "2", "b_strategy": "0", "g": "10"}


def add_silent_audio_stream(container):
    """Return a function that writes one second of silence to the new stream."""
    stream = container.add_stream("aac", rate=8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), format="fltp", layout="mono")
    frame.sample_rate = 8000
    frame.pts = 0
    return lambda: container.mux(stream.encode(frame) + stream.encode())


def write_clip(
    path,
    images=REFERENCE_IMAGES,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    rate=30,
    times_ms=None,
    audio=False,
    options=None,
    muxer_options=None,
    configure_stream=None,
    matrix="ITU601",
    full_range=False,
):
    with av.open(str(path), "w", options=muxer_options) as container:
        write_audio = add_silent_audio_stream(container) if audio else None
        stream = container.add_stream(codec, rate=rate, options=HIGH_QUALITY_OPTIONS.get(codec, {}) | (options or {}))
        encoder = stream.cctx
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 3000 if times_ms else rate)
        colour_range = "JPEG" if full_range else "MPEG"
        for index, rgb in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame = frame.reformat(format=pixel_format, dst_colorspace=matrix, dst_color_range=colour_range)
            if index == 0:
                encoder.colorspace = frame.colorspace
                encoder.color_range = frame.color_range
                if configure_stream:
                    configure_stream(stream)
            frame.pts = 3 * times_ms[index] if times_ms else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if write_audio:
            write_audio()
    return path


def read_frames(path, **options):
    return list(open_source(str(path), **options).frames())


@contextmanager
def open_source_with_timeout(spec):
    """Open a live source that closes after 120 s, so that a test without frames fails instead of hanging."""
    with closing(open_source(spec)) as source:
        timer = threading.Timer(120, source.close)
        timer.start()
        try:
            yield source
        finally:
            timer.cancel()


def read_frame_numbers(frames, count, min_number=0):
    """Return the numbers in the next `count` frames from `min_number` on, and assert that none is corrupt."""
    selected_frames = list(islice((frame for frame in frames if read_image_number(frame.rgb) >= min_number), count))
    assert len(selected_frames) == count
    assert all(
        compute_mean_error(frame.rgb, make_numbered_image(read_image_number(frame.rgb))) < 6
        for frame in selected_frames
    )
    return [read_image_number(frame.rgb) for frame in selected_frames]
