import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from streamer.errors import UserError
from streamer.relay import channel, sender
from streamer.relay.colour import to_rgb
from streamer.relay.label import MAX_NOTE_BYTES
from streamer.relay.local import LocalRelay
from streamer.relay.receiver import Receiver
from streamer.relay.sender import Sender
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number, wait_until


def test_each_pair_has_its_own_images_id_and_note(create_link):
    link = create_link()
    for frame_id in (0, 1, 7, 300):
        note = bytes(frame_id) + b"\0\0\1" * 600
        before = time.perf_counter()
        pair = link.transmit_frame(frame_id, make_numbered_image(frame_id), make_numbered_image(frame_id + 1000), note)
        assert (pair.frame_id, pair.note) == (frame_id, note)
        assert (read_image_number(to_rgb(pair.control)), read_image_number(to_rgb(pair.perturbed))) == (
            frame_id,
            frame_id + 1000,
        )
        assert compute_mean_error(to_rgb(pair.control), make_numbered_image(frame_id)) < 3
        assert before < pair.decoded_at < time.perf_counter()


def test_equal_input_decodes_equally_on_both_streams_and_in_every_run(create_link):
    def transmit_clip(pause_s):
        link = create_link(bitrate=100_000)
        images = []
        for index in range(12):
            pair = link.transmit_frame(index, make_numbered_image(index), make_numbered_image(index))
            images.append([to_rgb(pair.control), to_rgb(pair.perturbed)])
            time.sleep(pause_s * (index == 5))
        return np.array(images)

    first = transmit_clip(0)
    second = transmit_clip(3 * sender.IDLE_TIMEOUT_S)
    assert np.array_equal(first[:, 0], first[:, 1])
    assert np.array_equal(first, second)


def test_three_streams_equal_the_local_relay(create_link):
    link = create_link(bitrate=100_000, streams=("control", "floor", "perturbed"))
    relays = [LocalRelay(100_000, 30) for _ in range(3)]
    for index in range(8):
        control, floor, perturbed = images = [make_numbered_image(index + 100 * stream) for stream in range(3)]
        link.sender.send(index, control, perturbed, floor_rgb=floor)
        pair = link.pairs.get(timeout=30)
        for received, relay, rgb in zip((pair.control, pair.floor, pair.perturbed), relays, images, strict=True):
            assert np.array_equal(to_rgb(received), relay(rgb))


def test_keyframes_come_together_after_a_request_or_a_new_bitrate(create_link):
    link = create_link()

    def transmit_and_get_keyframe_flags(index):
        pair = link.transmit_frame(index, make_numbered_image(index), make_numbered_image(999 * index))
        return pair.control.key_frame, pair.perturbed.key_frame

    assert [transmit_and_get_keyframe_flags(0), transmit_and_get_keyframe_flags(1)] == [(True, True), (False, False)]
    peer = link.receiver._peer
    control = link.sender._peer.connection.getSenders()[0]
    peer.run(peer.connection.getReceivers()[0]._send_rtcp_pli(control._ssrc))
    wait_until(lambda: link.sender.keyframe_requests)
    assert [transmit_and_get_keyframe_flags(2), transmit_and_get_keyframe_flags(3)] == [(True, True), (False, False)]
    link.sender.set_bitrate(300_000)
    assert [transmit_and_get_keyframe_flags(4), transmit_and_get_keyframe_flags(5)] == [(True, True), (False, False)]


def test_one_stream_fills_both_sides_of_the_pair(create_link):
    link = create_link(streams=("perturbed",))
    pair = link.transmit_frame(0, make_numbered_image(1), make_numbered_image(2))
    assert link.offer.count("m=video") == 1
    assert read_image_number(to_rgb(pair.control)) == read_image_number(to_rgb(pair.perturbed)) == 2


def test_everything_sent_before_closing_arrives(create_link):
    link = create_link()
    link.receiver.tell({"é": [1.5, None]})
    assert link.sender_messages.get(timeout=30) == {"é": [1.5, None]}
    for index in range(10):
        link.sender.send(index, make_numbered_image(index), make_numbered_image(index), b"")
        link.sender.tell({"index": index, "bulk": "x" * 5000})
    link.sender.close()
    assert link.closed.wait(30)
    assert [message["index"] for message in link.receiver_messages.queue] == list(range(10))
    assert [pair.frame_id for pair in link.pairs.queue] == list(range(10))


def test_closing_the_receiver_stops_the_sender_and_leaves_no_thread(create_link):
    threads = set(threading.enumerate())
    link = create_link()
    link.receiver.close()
    wait_until(lambda: not link.sender.connected)
    with pytest.raises(UserError, match="closed"):
        link.transmit_frame(0, make_numbered_image(0))
    with pytest.raises(UserError, match="closed"):
        link.sender.offer()
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_a_heartbeat_timeout_closes_the_link(create_link, monkeypatch):
    link = create_link()
    link.sender._peer.connection.sctp.transport.transport._connection._data_received = lambda *_: None
    monkeypatch.setattr(channel, "MAX_SILENT_HEARTBEATS", 1)
    assert link.closed.wait(30)
    wait_until(lambda: not link.sender.connected)


def test_the_senders_clock_is_known_before_the_first_frame(create_link, monkeypatch):
    monkeypatch.setattr(sender, "time", SimpleNamespace(perf_counter=lambda: time.perf_counter() + 5000))
    link = create_link()
    assert link.receiver.sender_time() == pytest.approx(time.perf_counter() + 5000, abs=0.5)
    assert link.transmit_frame(0, make_numbered_image(0)).decoded_at == pytest.approx(time.perf_counter() + 5000, abs=1)


def test_only_loopback_is_bound_or_offered(create_link):
    before = set(psutil.Process().net_connections("udp"))
    link = create_link()
    bound = [connection.laddr.ip for connection in set(psutil.Process().net_connections("udp")) - before]
    offered = {line.split()[4] for line in (link.offer + link.answer).splitlines() if line.startswith("a=candidate")}
    assert bound == ["127.0.0.1"] * 2
    assert offered == {"127.0.0.1"}


@pytest.mark.parametrize(
    "offer", ["", "<html>", "m=video\nm=application", "v=0\nm=video 9 x 1\nm=application\n" + "x" * 70_000], ids=len
)
def test_a_valid_offer_is_accepted_after_an_invalid_one(offer):
    receiver = Receiver(on_pair=print)
    valid_sender = Sender(bitrate=100_000, fps=30)
    try:
        with pytest.raises(UserError, match="offer"):
            receiver.answer(offer)
        valid_sender.connect(receiver.answer(valid_sender.offer()))
        with pytest.raises(UserError, match="already"):
            receiver.answer(offer)
    finally:
        valid_sender.close()
        receiver.close()


def test_an_invalid_answer_and_a_closed_receiver_are_reported(monkeypatch):
    monkeypatch.setattr(sender, "CONNECT_TIMEOUT_S", 0.3)
    orphaned_sender = Sender(bitrate=100_000, fps=30)
    receiver = Receiver(on_pair=print)
    answer = receiver.answer(orphaned_sender.offer())
    receiver.close()
    with pytest.raises(UserError, match="answer is not usable"):
        orphaned_sender.connect("<html>")
    with pytest.raises(UserError, match="No WebRTC link"):
        orphaned_sender.connect(answer)


def test_the_receiver_times_out_if_the_sender_never_connects(monkeypatch):
    monkeypatch.setattr("streamer.relay.receiver.CONNECT_TIMEOUT_S", 0.3)
    closed = threading.Event()
    idle_sender = Sender(bitrate=100_000, fps=30)
    Receiver(on_pair=print, on_close=closed.set).answer(idle_sender.offer())
    assert closed.wait(30)
    idle_sender.close()


def test_invalid_arguments_raise_in_the_calling_thread(create_link):
    link = create_link()
    link.transmit_frame(5, make_numbered_image(5))
    with pytest.raises(ValueError, match="cannot follow"):
        link.transmit_frame(5, make_numbered_image(5))
    with pytest.raises(ValueError, match="limit"):
        link.transmit_frame(6, make_numbered_image(6), note=bytes(MAX_NOTE_BYTES + 1))
    with pytest.raises(ValueError, match="limit"):
        link.sender.tell({"bulk": "x" * channel.MAX_MESSAGE_BYTES})
