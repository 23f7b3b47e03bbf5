import os
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition

from streamer.errors import UserError
from streamer.sources.registry import open_source
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number
from tests.sources.clips import FRAME_COUNT, REFERENCE_IMAGES, add_silent_audio_stream, read_frames, write_clip

PIXEL_TOLERANCE = 3  # 8-bit levels, mostly due to 4:2:0 chroma subsampling
B_FRAME_OPTIONS = {"bf": "3", "b_strategy": "0"}


def assert_frames_match(frames, expected_images=REFERENCE_IMAGES, tolerance=PIXEL_TOLERANCE):
    assert [frame.rgb.shape for frame in frames] == [rgb.shape for rgb in expected_images]
    assert [read_image_number(frame.rgb) for frame in frames] == [read_image_number(rgb) for rgb in expected_images]
    assert (
        max(compute_mean_error(frame.rgb, rgb) for frame, rgb in zip(frames, expected_images, strict=True)) < tolerance
    )
    assert all(frame.rgb.flags.c_contiguous and frame.rgb.dtype == np.uint8 for frame in frames)
    assert frames[0].time_s == 0
    assert all(earlier.time_s < later.time_s for earlier, later in pairwise(frames))


def create_aspect_setter(aspect):
    return lambda stream: setattr(stream.cctx, "sample_aspect_ratio", Fraction(aspect))


ENCODINGS = {
    "clean.mp4": {},
    "ten bit.mp4": {"pixel_format": "yuv420p10le"},
    "bt709.mp4": {"matrix": "ITU709"},
    "full range.mp4": {"full_range": True},
    "bt709 full range.mkv": {"matrix": "ITU709", "full_range": True},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj422p", "full_range": True},
    "hevc.mov": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "b-frames.mp4": {"options": B_FRAME_OPTIONS},
    "b-frames.avi": {"options": B_FRAME_OPTIONS},
    "b-frames.ts": {"options": B_FRAME_OPTIONS},
    "b-frames.flv": {"options": B_FRAME_OPTIONS},
    "no timestamps.h264": {},
    "longer audio first.mp4": {"audio": True},
    "longer audio first.mkv": {"audio": True},
    "café 10:30 100%d 日本.MP4": {},
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_encoding_decodes_to_the_reference_images(tmp_path, monkeypatch, name):
    write_clip(tmp_path / name, **ENCODINGS[name])
    monkeypatch.chdir(tmp_path)
    source = open_source(name)
    frames = list(source.frames())
    assert_frames_match(frames)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 30, abs=0.002)
    assert (source.fps, source.live, source.notice) == (30, False, "")


@pytest.mark.parametrize("name", ["bt709.mp4", "full range.mp4", "ten bit.mp4", "mjpeg.avi"])
def test_scaling_preserves_colour(tmp_path, name):
    large = [make_numbered_image(index, (240, 320)) for index in range(2)]
    small = [cv2.resize(rgb, (160, 120), interpolation=cv2.INTER_AREA) for rgb in large]
    assert_frames_match(read_frames(write_clip(tmp_path / name, large, **ENCODINGS[name]), max_side=160), small)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, mirrored):
    stored = [np.rot90(rgb[:, ::-1] if mirrored else rgb, -degrees // 90) for rgb in REFERENCE_IMAGES]
    path = write_clip(
        tmp_path / "phone.mp4", stored, configure_stream=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    assert_frames_match(read_frames(path))


def test_greyscale_is_converted_to_rgb(tmp_path):
    grey = [np.repeat(rgb[..., 1:2], 3, axis=2) for rgb in REFERENCE_IMAGES]
    assert_frames_match(
        read_frames(write_clip(tmp_path / "grey.mkv", grey, "ffv1", "gray", full_range=True)), grey, tolerance=0.5
    )


def test_odd_row_and_column_are_cropped(tmp_path):
    odd = [np.pad(rgb, ((0, 1), (0, 1), (0, 0)), mode="edge") for rgb in REFERENCE_IMAGES]
    assert_frames_match(read_frames(write_clip(tmp_path / "odd.webm", odd, "libvpx-vp9")))


def test_non_square_pixels_are_resampled(tmp_path):
    frames = read_frames(
        write_clip(
            tmp_path / "dv.mp4", [rgb[:, ::2] for rgb in REFERENCE_IMAGES], configure_stream=create_aspect_setter(2)
        )
    )
    assert_frames_match(frames, tolerance=6)


def test_4k_is_scaled_down(tmp_path):
    path = write_clip(tmp_path / "4k.mp4", [make_numbered_image(5, (2160, 3840))], options={"preset": "ultrafast"})
    assert_frames_match(read_frames(path), [make_numbered_image(5, (720, 1280))])


def test_variable_frame_rate_keeps_its_timestamps(tmp_path):
    times_ms = [0, 33, 67, 233, 267, 433, 467, 500]
    source = open_source(str(write_clip(tmp_path / "vfr.mp4", times_ms=times_ms)))
    frames = list(source.frames())
    assert_frames_match(frames)
    assert [1000 * frame.time_s for frame in frames] == pytest.approx(times_ms, abs=1)
    assert source.notice == ""


def test_frame_rate_is_measured_when_1000_fps_is_declared(tmp_path):
    times_ms = [0, 47, 101, 148, 203, 251, 298, 350]
    path = write_clip(tmp_path / "recorded.webm", codec="libvpx-vp9", times_ms=times_ms, rate=1000)
    assert open_source(str(path)).fps == pytest.approx(20)


def test_resolution_change_keeps_the_first_size_and_letterboxes(tmp_path):
    doubled = [cv2.resize(rgb, (320, 240), interpolation=cv2.INTER_NEAREST) for rgb in REFERENCE_IMAGES]
    segments = [REFERENCE_IMAGES, doubled, [np.full((240, 160, 3), 200, np.uint8)] * 2]
    concatenated_path = tmp_path / "joined.ts"
    concatenated_path.write_bytes(
        b"".join(write_clip(tmp_path / "part.ts", segment).read_bytes() for segment in segments)
    )
    frames = read_frames(concatenated_path)
    assert_frames_match(frames[:-2], REFERENCE_IMAGES * 2)
    assert frames[-1].rgb.shape == REFERENCE_IMAGES[0].shape
    assert np.flatnonzero(frames[-1].rgb[60, :, 0]).tolist() == list(range(40, 120))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.flv", "cut.ts"])
@pytest.mark.parametrize("fraction", [0.5, 0.83])
def test_truncated_file_yields_its_complete_frames_and_a_notice(tmp_path, name, fraction):
    expected_images = [make_numbered_image(index) for index in range(60)]
    path = write_clip(
        tmp_path / name, expected_images, muxer_options={"movflags": "faststart"} if name == "cut.mp4" else None
    )
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    source = open_source(str(path))
    frames = list(source.frames())
    assert 10 < len(frames) < 60
    assert_frames_match(frames, expected_images[: len(frames)])
    assert "truncated" in source.notice


def write_audio(path):
    with av.open(str(path), "w", format="mp4") as container:
        add_silent_audio_stream(container)()


def write_without_index(path):
    path.write_bytes(write_clip(path).read_bytes()[:3000])


@pytest.mark.parametrize(
    ("name", "write_file", "expected_message"),
    [
        ("missing.mp4", lambda path: None, "no file or folder"),
        ("empty.mp4", lambda path: path.touch(), "is empty"),
        ("song.mp4", write_audio, "only audio"),
        ("words.mp4", lambda path: path.write_text("words " * 999), "not a video"),
        ("notes.txt", lambda path: path.write_text("words\n" * 999), "not a video"),
        ("crashed.mp4", write_without_index, "before its index"),
        (
            "wide.mkv",
            lambda path: write_clip(path, [make_numbered_image(0, (16, 8200))], "ffv1"),
            "8200x16.*limit of 8192",
        ),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, name, write_file, expected_message):
    write_file(tmp_path / name)
    with pytest.raises(UserError, match=expected_message) as raised:
        open_source(str(tmp_path / name))
    assert name in str(raised.value)


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("", "no file"),
        ("x" * 5000, "no file"),
        ("~nobody-here.mp4", "no file"),
        ("webcam:front", "by its number"),
        ("webcam:987", "No camera was found at webcam:987"),
        ("/dev/video987", "No camera was found at webcam:987"),
        ("0", "write webcam:0"),
        (str(Path(__file__).parents[2] / "configs/webcam.yaml"), "write --config"),
        ("rtsp://***@127.0.0.1/live", "stores no password"),
        ("rtsp://127.0.0.1/live?token=***", "stores no password"),
        ("rtsp://", "no host"),
        ("rtsp://admin:sesame", "no host"),
        ("rtps://admin:sesame@127.0.0.1/live", "Unsupported URL scheme"),
        ("srt://127.0.0.1:9000?passphrase=sesame", "cannot receive SRT.*MediaMTX"),
        ("rtmps://127.0.0.1/live/sesame", "cannot receive RTMPS"),
        ("rtmp://127.0.0.1:1935/sesame", "with a key of your choice"),
        ("rtmp://127.0.0.1:99999/live/sesame", "Cannot listen"),
        ("rtmp://127.0.0.1:1935/live/***", "stores no stream key"),
        ("admin:sesame@127.0.0.1/live", "no file"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_spec_is_rejected_without_revealing_secrets(spec, expected_message):
    with pytest.raises(UserError, match=expected_message) as raised:
        open_source(spec)
    assert "sesame" not in str(raised.value)


def test_backward_timestamp_discontinuity_is_removed(tmp_path):
    (tmp_path / "joined.ts").write_bytes(write_clip(tmp_path / "part.ts").read_bytes() * 2)
    assert [frame.time_s for frame in read_frames(tmp_path / "joined.ts")] == pytest.approx(
        np.arange(2 * FRAME_COUNT) / 30
    )


@pytest.mark.parametrize("name", ["jump.ts", "jump.mkv"])
def test_forward_timestamp_discontinuity_is_removed(tmp_path, name):
    times_ms = [round(index * 1000 / 30) + 3_600_000 * (index > 2) for index in range(FRAME_COUNT)]
    source = open_source(str(write_clip(tmp_path / name, times_ms=times_ms)))
    frames = list(source.frames())
    assert_frames_match(frames)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 30, abs=0.002)
    assert source.notice == ""


@pytest.mark.parametrize("order", [(1, 2), (2, 1), (2, 0, 2)], ids=str)
def test_each_segment_of_a_concatenated_file_has_its_own_pixel_aspect_ratio(tmp_path, order):
    def encode_segment(aspect):  # 0 is untagged
        images = [rgb[:, :: aspect or 1] for rgb in REFERENCE_IMAGES]
        return write_clip(
            tmp_path / "part.ts", images, configure_stream=create_aspect_setter(aspect), options=B_FRAME_OPTIONS
        ).read_bytes()

    (tmp_path / "joined.ts").write_bytes(b"".join(map(encode_segment, order)))
    assert_frames_match(read_frames(tmp_path / "joined.ts"), REFERENCE_IMAGES * len(order), tolerance=6)


def test_pixel_aspect_ratio_change_applies_from_its_first_frame(tmp_path):
    white = [np.full((120, 160, 3), 235, np.uint8)] * FRAME_COUNT
    segments = (
        write_clip(tmp_path / "part.ts", white, configure_stream=create_aspect_setter(n), options=B_FRAME_OPTIONS)
        for n in (2, 1)
    )
    (tmp_path / "joined.ts").write_bytes(b"".join(segment.read_bytes() for segment in segments))
    assert [np.count_nonzero(frame.rgb[60, :, 0]) for frame in read_frames(tmp_path / "joined.ts")] == [320] * 8 + [
        160
    ] * 8


@pytest.mark.parametrize(("rate", "name"), [(120, "fast.mkv"), (240, "fast.mp4"), (960, "fast.mp4"), (960, "fast.mkv")])
def test_frame_rate_is_capped_at_60_unless_requested(tmp_path, rate, name):
    path = write_clip(tmp_path / name, [REFERENCE_IMAGES[0]] * (rate // 4), rate=rate, options={"preset": "ultrafast"})
    source = open_source(str(path))
    assert (source.fps, source.source.fps) == (60, pytest.approx(rate, rel=0.01))
    assert [frame.time_s for frame in source.frames()] == pytest.approx(np.arange(15) / 60, abs=0.005)
    assert "reduced to 60" in source.notice
    uncapped_source = open_source(str(path), fps=rate)
    assert (len(list(uncapped_source.frames())), uncapped_source.notice) == (pytest.approx(rate // 4, rel=0.05), "")


def test_60_fps_is_not_reduced(tmp_path):
    source = open_source(str(write_clip(tmp_path / "clip.mkv", rate=60)))
    assert (len(list(source.frames())), source.notice) == (FRAME_COUNT, "")


@pytest.mark.parametrize(
    ("name", "tracks", "expected_index"),
    [  # each track's scale, frames and whether it is marked as the default
        ("marked.mkv", [(2, 4, False), (1, 4, True)], 1),
        ("marked.mp4", [(2, 4, False), (1, 4, True), (1, 4, False)], 1),
        ("unmarked.ts", [(1, 4, False), (2, 4, False)], 1),
        ("poster.mp4", [(2, 1, True), (1, 4, False)], 1),
        ("identical.mkv", [(1, 4, False), (1, 4, False)], 0),
    ],
)
def test_stream_is_selected_as_a_player_would(tmp_path, name, tracks, expected_index):
    with av.open(str(tmp_path / name), "w") as container:
        streams = [container.add_stream("libx264", rate=30) for _ in tracks]
        for stream, (scale, _, default) in zip(streams, tracks, strict=True):
            stream.cctx.height, stream.cctx.width = 120 * scale, 160 * scale
            stream.disposition = Disposition.default.value * default
        for number, (stream, (_, count, _)) in enumerate(zip(streams, tracks, strict=True)):
            for _ in range(count):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(make_numbered_image(number + 1), format="rgb24"))
                )
            container.mux(stream.encode())
    assert [read_image_number(frame.rgb) for frame in read_frames(tmp_path / name)] == [expected_index + 1] * 4


def test_latin_1_file_name_and_title_are_accepted(tmp_path):
    path = write_clip(
        tmp_path / "clip.mkv", configure_stream=lambda stream: stream.container.metadata.update(title="cafe!")
    )
    (renamed := tmp_path / os.fsdecode(b"caf\xe9.mkv")).write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    source = open_source(str(renamed))
    assert_frames_match(list(source.frames()))
    assert source.name.endswith("caf\\xe9.mkv")


def test_real_clips_open_without_a_notice(clips):
    for path in clips.glob("*.m*[4v]"):
        source = open_source(str(path), max_side=320)
        assert max(next(source.frames()).rgb.shape) == 320
        assert source.notice == ""
