"""Behaviour that depends on aiortc's private attributes: large packets, socket buffers and idle-link repair."""

import time
from collections import deque

import numpy as np
import pytest

from streamer.relay import internals, receiver, sender
from streamer.relay.colour import to_rgb
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number


def make_noise_image(seed, size=(240, 320)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


@pytest.fixture(autouse=True)
def shorten_idle_timeout(monkeypatch):
    monkeypatch.setattr(sender, "IDLE_TIMEOUT_S", 0.05)


def test_patching_a_missing_attribute_raises():
    with pytest.raises(AttributeError):
        internals._replace_private(internals, "_renamed", 1)


def test_loopback_takes_a_small_frame_in_one_packet(create_link):
    link = create_link()
    sent = []
    link.install_packet_filter(sent.append)
    link.transmit_frame(0, make_numbered_image(0), note=bytes(2000))
    assert len(sent) == 2


@pytest.mark.parametrize(
    "lost", [{0}, {1}, {0, 1}, {2}, {3}, {2, 3, 4, 5}, set(range(2, 30))], ids=lambda lost: f"{min(lost)}-{max(lost)}"
)
def test_lockstep_survives_the_loss_of_a_frames_only_packet(create_link, lost):
    link = create_link()
    link.install_packet_filter(lost.__contains__)
    for index in range(3):
        pair = link.transmit_frame(index, make_numbered_image(index), make_numbered_image(index + 100))
        assert pair.frame_id == index
        assert compute_mean_error(to_rgb(pair.control), make_numbered_image(index)) < 3
        assert read_image_number(to_rgb(pair.perturbed)) == index + 100
    assert link.pairs.empty()


def test_lockstep_survives_a_lost_start_of_the_first_keyframe(create_link):
    link = create_link(bitrate=10_000_000)
    link.install_packet_filter({0}.__contains__)
    assert [link.transmit_frame(index, make_noise_image(index)).frame_id for index in range(2)] == [0, 1]


def test_lost_final_packets_are_retransmitted_without_changing_pixels(create_link, monkeypatch):
    monkeypatch.setattr(sender, "MAX_RESEND_COUNT", 1000)
    clean = create_link(bitrate=10_000_000)
    lossy = create_link(bitrate=10_000_000)
    sent = []
    clean.install_packet_filter(sent.append)
    expected = [to_rgb(clean.transmit_frame(index, make_noise_image(index)).perturbed) for index in range(2)]
    lossy.install_packet_filter({len(sent) - 2, len(sent) - 1}.__contains__)
    assert np.array_equal(
        [to_rgb(lossy.transmit_frame(index, make_noise_image(index)).perturbed) for index in range(2)], expected
    )


@pytest.mark.parametrize("buffer_bytes", [212_992, internals.SOCKET_BUFFER_BYTES], ids=["stock Linux", "as requested"])
def test_lockstep_passes_keyframes_larger_than_a_slow_receivers_socket_buffer(create_link, monkeypatch, buffer_bytes):
    monkeypatch.setattr(internals, "SOCKET_BUFFER_BYTES", buffer_bytes)
    link = create_link(bitrate=100_000_000, fps=5)
    transport = link.receiver._peer.connection.sctp.transport
    handle = transport._handle_rtp_data

    async def handle_with_delay(*packet, **timing):
        time.sleep(0.004)
        await handle(*packet, **timing)

    transport._handle_rtp_data = handle_with_delay
    pair = link.transmit_frame(0, make_noise_image(0, (1080, 1920)))
    assert np.array_equal(to_rgb(pair.control), to_rgb(pair.perturbed))


def test_the_link_closes_after_the_maximum_repair_count(create_link, monkeypatch):
    monkeypatch.setattr(sender, "MAX_REPAIR_COUNT", 3)
    link = create_link()
    link.install_packet_filter(lambda _: True)
    link.sender.send(0, make_numbered_image(0), make_numbered_image(0), b"")
    assert link.closed.wait(30)


def test_a_loopback_without_large_datagrams_gets_small_ones(create_link, monkeypatch):
    monkeypatch.setattr(internals, "LARGE_PACKET_BYTES", (70_000,))
    link = create_link()
    sent = []
    link.install_packet_filter(sent.append)
    link.transmit_frame(0, make_numbered_image(0), note=bytes(2000))
    assert len(sent) > 4


def test_a_frame_of_over_512_packets_is_delivered(create_link, monkeypatch):
    for module in (sender, receiver):
        monkeypatch.setattr(module, "is_loopback", lambda _: False)
    link = create_link(bitrate=100_000_000, fps=5, streams=("perturbed",))
    sent = []
    link.install_packet_filter(sent.append)
    assert link.transmit_frame(0, make_noise_image(0, (720, 1280))).frame_id == 0
    assert len(sent) > 512


def test_no_pair_is_decoded_from_a_missing_reference_frame(create_link):
    link = create_link()
    link.transmit_frame(0, make_numbered_image(0))
    for track in link.sender._tracks:  # as when the queue overflows
        track.packets = deque(maxlen=0)
    link.sender.send(1, make_numbered_image(1), make_numbered_image(1), b"")
    for track in link.sender._tracks:
        track.packets = deque(maxlen=30)
    link.sender.send(2, make_numbered_image(2), make_numbered_image(2), b"")
    pair = link.pairs.get(timeout=30)
    assert pair.control.key_frame
    assert compute_mean_error(to_rgb(pair.control), make_numbered_image(pair.frame_id)) < 3
