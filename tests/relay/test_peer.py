import pytest

from streamer.relay.peer import filter_sdp_candidates


@pytest.mark.parametrize(
    ("address", "expected_hosts"), [("127.0.0.1", ["127.0.0.1"]), ("192.0.2.1", ["127.0.0.1", "192.0.2.7"])]
)
def test_candidates_that_would_start_mdns_or_leave_loopback_are_dropped(address, expected_hosts):
    sdp = "".join(f"a=candidate:1 1 udp 1 {host} 9 typ host\r\n" for host in ("a-b.LOCAL", "127.0.0.1", "192.0.2.7"))
    assert [line.split()[4] for line in filter_sdp_candidates(sdp, address).splitlines()] == expected_hosts
