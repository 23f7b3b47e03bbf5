import pytest

from streamer.relay.bench import measure_link_latency


@pytest.mark.parametrize("link", ["loopback", "network", "stock"])
def test_the_benchmark_times_every_frame(link):
    times_ms = measure_link_latency((120, 160), 500_000, 5, link)
    assert len(times_ms) == 5
    assert min(times_ms) > 0
