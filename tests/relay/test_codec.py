import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.relay import codec
from streamer.relay.codec import Decoder, Encoder, open_encoders
from streamer.relay.colour import convert_to_yuv_frame, to_rgb
from streamer.relay.label import FrameLabel, add_label
from tests.relay.frames import compute_mean_error, make_numbered_image, make_texture

SIZE = (120, 160)


def encode_labelled_frames(count, keyframes=()):
    encoder = Encoder(SIZE, 500_000, 30)
    for serial in range(count):
        unit, keyframe = encoder.encode(convert_to_yuv_frame(make_numbered_image(serial)), serial in keyframes)
        yield add_label(unit, FrameLabel(serial, serial, keyframe, b"note"))


def test_the_decoder_returns_none_between_a_gap_and_the_next_keyframe():
    decoder = Decoder()
    units = list(encode_labelled_frames(7, keyframes={5}))
    del units[2]
    assert [decoded[0].serial for unit in units if (decoded := decoder.decode(unit))] == [0, 1, 5, 6]


@given(st.integers(0, 400), st.integers(1, 100))
def test_the_decoder_rejects_a_frame_with_missing_bytes(from_end, length):
    (unit,) = encode_labelled_frames(1)
    end = len(unit) - from_end
    assert Decoder().decode(unit[: end - length] + unit[end:]) is None


def test_the_encoder_has_the_documented_settings():
    unit, _ = Encoder((480, 640), 2_500_000, 30).encode(convert_to_yuv_frame(make_texture((480, 640))), False)
    settings = set(unit[unit.index(b"options: ") :].split(b"\0")[0].decode().split())
    assert {"cabac=0", "bframes=0", "subme=0", "threads=1", "scenecut=0", "keyint=250", "rc=cbr"} <= settings
    assert {"bitrate=2500", "vbv_maxrate=2500", "vbv_bufsize=625"} <= settings
    assert unit[4:6] == b"\x67\x42"  # baseline


def test_the_encoder_meets_the_target_bitrate():
    encoder = Encoder(SIZE, 600_000, 30)
    rng = np.random.default_rng(0)
    frames = (make_texture() + rng.integers(0, 25, (*SIZE, 3), np.uint8) for _ in range(90))
    assert sum(len(encoder.encode(convert_to_yuv_frame(rgb), False)[0]) for rgb in frames) * 8 / 3 == pytest.approx(
        600_000, rel=0.1
    )


@pytest.mark.parametrize("size", [(256, 256), (32, 32)], ids=["within NVENC's limits", "too small for NVENC"])
def test_requesting_nvenc_gives_decodable_streams_from_the_reported_encoder(size):
    name, encoders = open_encoders(2, size, 2_000_000, 30, nvenc=True)
    assert len(encoders) == 2
    rgb = make_texture(size)
    for encoder in encoders:
        unit, keyframe = encoder.encode(convert_to_yuv_frame(rgb), True)
        assert (b"x264 - core" in unit) == (name == codec.X264)  # x264 writes its version into the first frame
        _, frame = Decoder().decode(add_label(unit, FrameLabel(0, 0, keyframe, b"")))
        assert compute_mean_error(to_rgb(frame), to_rgb(convert_to_yuv_frame(rgb))) < 3
