import numpy as np
import pytest

from streamer.relay.colour import convert_to_yuv_frame, to_rgb
from tests.relay.frames import compute_mean_error, make_texture


@pytest.mark.parametrize("size", [(120, 160), (122, 166), (2, 2)])
def test_to_rgb_equals_pyav_conversion(size):
    frame = convert_to_yuv_frame(make_texture(size))
    assert np.array_equal(to_rgb(frame), frame.to_ndarray(format="rgb24"))


def test_the_colour_round_trip_is_unbiased_and_close():
    rgb = make_texture((480, 640))
    round_trip = to_rgb(convert_to_yuv_frame(rgb))
    assert np.abs((round_trip.astype(float) - rgb).mean((0, 1))).max() < 0.3
    assert compute_mean_error(round_trip, rgb) < 0.9


def test_a_change_of_one_level_keeps_its_size_through_the_colour_round_trip():
    rgb = make_texture((480, 640))
    change = np.random.default_rng(0).choice([-1, 1], (480, 640, 1))
    received_change = to_rgb(convert_to_yuv_frame((rgb + change).astype(np.uint8))).astype(float) - to_rgb(
        convert_to_yuv_frame(rgb)
    )
    assert (received_change * change).mean() == pytest.approx(1, abs=0.05)


def test_chroma_is_the_mean_of_four_pixels():
    rgb = np.tile(np.array([[138, 128, 118], [118, 128, 138]], np.uint8), (16, 8, 1))
    assert (convert_to_yuv_frame(rgb).to_ndarray()[16:] == 128).all()
