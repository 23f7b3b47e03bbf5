"""Runs both halves of the pipeline on this host, with a WebRTC link on loopback between them."""

from contextlib import ExitStack, closing

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.pipeline.realtime.receiver_loop import ReceiverLoop
from streamer.pipeline.realtime.receiver_worker import ReceiverWorker
from streamer.pipeline.realtime.sender_loop import SenderLoop
from streamer.relay.peer import LOOPBACK
from streamer.storage.recording import SENDER_VIDEO_NAMES


class RealtimeScheduler:
    """Call `connect`, `start`, `receiver.forward_records` until it returns False, `finish`, and `close`.

    Live, the source sets the pace, and a stage that falls behind skips or drops frames. With `every_frame` the sender
    waits for the receiver instead, which gives the records of `LockstepScheduler`. `posedrift send` runs only a
    `SenderLoop`, and `posedrift receive` only a `ReceiverLoop`.
    """

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as stack:
            self.sender = stack.enter_context(closing(SenderLoop(settings)))
            self.receiver = stack.enter_context(closing(ReceiverLoop(settings, LOOPBACK)))
            self._stack = stack.pop_all()

    def connect(self) -> None:
        """Wait for both worker processes to load their models, and connect the link."""
        link = self.sender.create_link(LOOPBACK)
        link.connect(self.receiver.worker.call(ReceiverWorker.answer_offer, link.offer()))

    def start(self) -> None:
        """Open the run directory, and start the stream."""
        self.receiver.start(self.sender.create_hello())
        self._sending = self.sender.start(self.receiver.writer.create_recorder(SENDER_VIDEO_NAMES))

    def change_setting(self, name: str, value: object) -> None:
        """Start a new stretch, in which the setting `name` has `value`."""
        if name == "defense":
            self.receiver.worker.call(ReceiverWorker.allow_defense, str(value), notify_sender=False)
        if name == "person":
            self._change_person(None if value is None else str(value))
        else:
            self.sender.change_setting(name, value)

    def _change_person(self, person: str | None) -> None:
        """The receiver resolves a click, since it has the displayed frame and runs at a higher priority."""
        worker = self.receiver.worker
        worker.call(ReceiverWorker.resolve_click, person)
        try:
            self.sender.change_setting("person", person, lambda: worker.call(ReceiverWorker.get_clicked_point))
        except UserError:
            worker.call(ReceiverWorker.resolve_click, None)
            raise

    def stop(self) -> None:
        """End the stream early."""
        self.sender.stop()

    def finish(self) -> None:
        """Raise the sender's error if it had one, and otherwise complete the run directory."""
        self._sending.result()
        self.receiver.finish()

    def close(self) -> None:
        self._stack.close()
