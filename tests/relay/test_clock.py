import pytest

from streamer.relay.clock import RemoteClock


def test_the_clock_offset_comes_from_the_fastest_round_trip():
    clock = RemoteClock()
    for request_time_s, request_delay_s, response_delay_s in [(0, 0.9, 0.1), (1, 0.01, 0.01), (2, 0.1, 0.7)]:
        clock.add_sample(
            request_time_s, request_time_s + request_delay_s + 50, request_time_s + request_delay_s + response_delay_s
        )
    assert clock.offset_s == pytest.approx(50)
