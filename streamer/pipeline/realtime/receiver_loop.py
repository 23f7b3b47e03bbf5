"""The receiving half of a run: passes the records of the consumer's process to the sinks."""

from contextlib import ExitStack, suppress
from functools import partial

from streamer.config.settings import RECEIVER_SETTINGS, Settings
from streamer.pipeline.provenance import dump_redacted_settings, get_software_provenance
from streamer.pipeline.realtime.messages import EndMessage, HelloMessage
from streamer.pipeline.realtime.receiver_worker import ReceiverWorker
from streamer.pipeline.realtime.worker import Worker
from streamer.pipeline.sinks import open_sinks
from streamer.storage.recording import RECEIVER_VIDEO_NAMES

CLOSE_TIMEOUT_S = 10


class ReceiverLoop:
    """Call `start`, `forward_records` until it returns False, `finish`, and `close`."""

    def __init__(self, settings: Settings, address: str) -> None:
        self._settings = settings
        self.worker = Worker("consumer", partial(ReceiverWorker, settings, address))
        self._stack = ExitStack()

    def start(self, hello: HelloMessage) -> None:
        """Open the run directory, and tell the sender to start."""
        local = dump_redacted_settings(self._settings)
        config = {key: local[key] if key in RECEIVER_SETTINGS else hello.settings.get(key) for key in local}
        self.live = not config["every_frame"]
        self.provenance = hello.provenance | get_software_provenance() | self.worker.call(ReceiverWorker.get_provenance)
        self.writer, self.sinks = open_sinks(self._stack, self._settings, config | {"provenance": self.provenance})
        recorder = self.writer.create_recorder(RECEIVER_VIDEO_NAMES)
        self.worker.call(ReceiverWorker.start_stream, recorder, live=self.live)

    def forward_records(self, *, with_previews: bool = False) -> bool:
        """Pass the next batch of records to the sinks. Return False once the stream has ended."""
        records, poses, ended = self.worker.call(ReceiverWorker.process_arrivals, with_previews=with_previews)
        for record in records:
            for sink in self.sinks:
                sink.add(record, poses if record is records[-1] else None)
        return not ended

    def finish(self, *, complete_by_default: bool = False) -> EndMessage | None:
        """Complete the recordings and the run directory.

        Args:
            complete_by_default: Whether the run counts as complete if the sender's end message never arrived.

        Returns:
            That message, or None.
        """
        self.worker.call(ReceiverWorker.close)
        end = self.worker.call(ReceiverWorker.get_end_message)
        encoder = {"encoder": end.encoder} if end else {}
        self.writer.add_provenance(self.worker.call(ReceiverWorker.get_provenance) | encoder)
        self.writer.finish(complete=end.complete if end else complete_by_default)
        return end

    def close(self) -> None:
        with self._stack:
            with suppress(TimeoutError):  # any other error here follows from the one that ended the run
                self.worker.submit(ReceiverWorker.close).exception(timeout=CLOSE_TIMEOUT_S)
            self.worker.close()
