import queue
import threading

import pytest

from streamer.relay.receiver import Receiver
from streamer.relay.sender import Sender


class Link:
    """A sender and a receiver, connected on loopback."""

    def __init__(self, **options):
        self.pairs = queue.Queue()
        self.sender_messages = queue.Queue()
        self.receiver_messages = queue.Queue()
        self.closed = threading.Event()
        self.receiver = Receiver(
            on_pair=self.pairs.put, on_message=self.receiver_messages.put, on_close=self.closed.set
        )
        self.sender = Sender(**{"bitrate": 1_000_000, "fps": 30, "on_message": self.sender_messages.put, **options})
        self.offer = self.sender.offer()
        self.answer = self.receiver.answer(self.offer)
        self.sender.connect(self.answer)

    def transmit_frame(self, frame_id, control, perturbed=None, note=b""):
        """Send one frame on both streams, and return the received pair."""
        self.sender.send(frame_id, control, control if perturbed is None else perturbed, note)
        return self.pairs.get(timeout=30)

    def install_packet_filter(self, should_drop):
        """Drop each video packet for which `should_drop(packet_index)` is true."""
        ice = self.sender._peer.connection.sctp.transport.transport
        send = ice._send
        packet_count = 0

        async def send_or_drop(data):
            nonlocal packet_count
            if 128 <= data[0] < 192 and not 192 <= data[1] <= 208:
                packet_count += 1
                if should_drop(packet_count - 1):
                    return
            await send(data)

        ice._send = send_or_drop


@pytest.fixture
def create_link():
    links = []

    def create(**options):
        links.append(Link(**options))
        return links[-1]

    yield create
    for link in links:
        link.sender.close()
        link.receiver.close()
