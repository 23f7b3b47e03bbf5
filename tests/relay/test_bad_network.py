"""Two network namespaces, joined by a link with 5% loss and 100 ms delay each way."""

import os
import select
import shutil
import struct
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.relay.colour import to_rgb
from streamer.relay.receiver import Receiver
from streamer.relay.sender import Sender
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number, wait_until
from tests.relay.namespace import Namespace

ADDRESSES = ("192.0.2.1", "192.0.2.2")
DELAY_S = 0.1
TUNSETIFF = 0x400454CA
TUN_FLAGS = 0x1001
SIZE = (240, 320)


def create_tun_device(host, address):
    import fcntl

    tun_fd = host.call(os.open, "/dev/net/tun", os.O_RDWR)
    host.call(fcntl.ioctl, tun_fd, TUNSETIFF, struct.pack("16sH22x", b"wire", TUN_FLAGS))
    host.run(f"ip address add {address}/24 dev wire")
    host.run("ip link set wire up")
    host.run("nft add table ip bad { chain input { type filter hook input priority 0 ; } ; }")
    host.run("nft add rule ip bad input numgen random mod 100 < 5 counter drop")
    return tun_fd


def forward_packets(tun_fds, stopped):
    delayed_packets = deque()
    while not stopped.is_set():
        wait_s = max(delayed_packets[0][0] - time.monotonic(), 0) if delayed_packets else 0.05
        for tun_fd in select.select(tun_fds, [], [], wait_s)[0]:
            delayed_packets.append((time.monotonic() + DELAY_S, tun_fds[tun_fd == tun_fds[0]], os.read(tun_fd, 2000)))
        while delayed_packets and delayed_packets[0][0] <= time.monotonic():
            with suppress(OSError):
                os.write(*delayed_packets.popleft()[1:])


@contextmanager
def create_lossy_network():
    if not shutil.which("nft") or not Path("/dev/net/tun").exists():
        pytest.skip("needs nftables and /dev/net/tun")
    with Namespace() as local, Namespace() as remote:
        tun_fds = [create_tun_device(local, ADDRESSES[0]), create_tun_device(remote, ADDRESSES[1])]
        stopped = threading.Event()
        forwarder = threading.Thread(target=forward_packets, args=(tun_fds, stopped))
        forwarder.start()
        try:
            yield local, remote
        finally:
            stopped.set()
            forwarder.join()
            for tun_fd in tun_fds:
                os.close(tun_fd)


def make_noisy_image(number):
    return make_numbered_image(number, SIZE) + np.random.default_rng(number).integers(0, 6, (*SIZE, 1), np.uint8)


def test_no_frame_is_paired_with_the_wrong_one():
    pairs = []
    with create_lossy_network() as (local, remote):
        sender = local.call(Sender, bitrate=1_500_000, fps=30, address=ADDRESSES[0])
        receiver = remote.call(Receiver, address=ADDRESSES[1], on_pair=pairs.append)
        try:
            sender.connect(receiver.answer(sender.offer()))
            assert receiver.sender_time() == pytest.approx(time.perf_counter(), abs=DELAY_S)
            for index in range(120):
                sender.send(index, make_noisy_image(index), make_noisy_image(index + 5000), str(index).encode())
                time.sleep(1 / 30)
            wait_until(lambda: pairs and pairs[-1].frame_id == 119, timeout=60)
        finally:
            sender.close()
            receiver.close()
        assert "packets 0 " not in remote.run("nft list ruleset")
    ids = [pair.frame_id for pair in pairs]
    print(f"{len(ids)} of 120 pairs arrived")
    assert ids == sorted(set(ids))
    assert len(ids) >= 30
    for pair in pairs:
        assert pair.note == str(pair.frame_id).encode()
        for frame, number in ((pair.control, pair.frame_id), (pair.perturbed, pair.frame_id + 5000)):
            assert read_image_number(to_rgb(frame)) == number
            assert compute_mean_error(to_rgb(frame), make_noisy_image(number)) < 4


def test_an_address_of_another_machine_is_refused():
    with Namespace() as host:
        sender = host.call(Sender, bitrate=100_000, fps=30, address=ADDRESSES[0])
        with pytest.raises(UserError, match="Cannot listen on 192"):
            sender.offer()
        sender.close()
