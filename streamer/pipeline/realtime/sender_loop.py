"""The sending half of a run: the source, the sender stage, and the sending end of the link."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, islice

import cv2

from streamer.attacks.frames import PerturbedFrame
from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.metrics.frame_record import Stretch
from streamer.pipeline.frames import STREAMS, CapturedFrame
from streamer.pipeline.provenance import compute_input_checksums, dump_redacted_settings
from streamer.pipeline.realtime import messages
from streamer.pipeline.realtime.attack_worker import AttackWorker
from streamer.pipeline.realtime.delay_buffer import DelayBuffer
from streamer.pipeline.realtime.messages import HelloMessage
from streamer.pipeline.realtime.rate_limit import MIN_RENDER_PERIOD_S, MIN_UNLIMITED_CORES
from streamer.pipeline.realtime.reader import SourceReader
from streamer.pipeline.realtime.webrtc import WebRtcTransmitter
from streamer.pipeline.realtime.worker import Worker
from streamer.pipeline.sender import AttackedFrame, Perturber, SenderStage
from streamer.pipeline.threads import prefetch_items
from streamer.relay.channel import Message
from streamer.relay.sender import Sender
from streamer.runtime.devices import count_cores, count_network_threads
from streamer.sources.base import Frame
from streamer.sources.registry import is_demo, open_source
from streamer.storage.recording import RunRecorder

POLL_INTERVAL_S = 0.1
RECEIVER_WARM_UP_TIMEOUT_S = 3  # a live run's clock starts once the first frame is scored, or after this long
LIVE_METER_PERIOD = 30  # a live run measures SSIM and flicker on one frame in this many
MAX_DEFENSE_NAME_LENGTH = 200


class WorkerPerturber(Perturber):
    """Each frame waits for its own perturbation: in lockstep, and live on a GPU."""

    def __init__(self, worker: Worker[AttackWorker]) -> None:
        self._worker = worker

    def perturb_frame(self, frame: Frame) -> tuple[PerturbedFrame, Stretch]:
        return self._worker.call(AttackWorker.perturb_frame, frame)


class SenderLoop:
    """Opens the source and starts the attack's process. Then call `create_link`, `start`, and `close`."""

    def __init__(self, settings: Settings) -> None:
        cv2.setNumThreads(count_network_threads())
        self._settings = settings
        has_limit = bool(settings.frames or settings.seconds)
        # A live demo loops, unless the run would then never end and have no monitor.
        is_live_demo = is_demo(settings.source) and not settings.every_frame
        self.loops = settings.loop or (is_live_demo and (has_limit or not settings.headless))
        self.source = open_source(
            settings.source,
            max_side=settings.max_side,
            fps=settings.fps,
            loop=self.loops,
            address=settings.host,
            tls_ca=settings.tls_ca,
        )
        self.preparation_notice = ""  # what the first frame waits for
        self._endless = (self.loops or self.source.live) and not has_limit
        self._reader = SourceReader(self.source, settings)
        self._worker = Worker("attack", partial(AttackWorker, settings), shared_bytes=3 * settings.max_side**2)
        self._delay_buffer: DelayBuffer | None = None
        self._link: Sender | None = None
        self._executor = ThreadPoolExecutor(1, "relay")
        self._next_requested = threading.Event()
        self._frame_aborted = False  # `stop` killed the attack before a frame was perturbed

    def create_link(self, address: str, *, publish: bool = False) -> Sender:
        """Wait until the attack is built, and return the link, which is not connected yet.

        Args:
            address: The local IP address to bind.
            publish: The receiver is a media server, which gets only the perturbed stream and sends no messages.
        """
        checksums = compute_input_checksums(self._settings)
        self._provenance = self._worker.call(AttackWorker.get_provenance) | {"input_checksums": checksums}
        self.preparation_notice = self._worker.call(AttackWorker.get_preparation_notice)
        self._publish = publish
        live = not self._settings.every_frame
        on_gpu = self._provenance["attack_device"] == "cuda"
        if live and not on_gpu:
            self._delay_buffer = DelayBuffer(
                lambda frame: self._worker.call(AttackWorker.compute_keyframe, frame),
                self._settings.max_delay_ms / 1000,
                MIN_RENDER_PERIOD_S if count_cores() < MIN_UNLIMITED_CORES else 0,
            )
        self._stage = SenderStage(
            self._delay_buffer or WorkerPerturber(self._worker),
            seed=self._settings.seed,
            meter_period=LIVE_METER_PERIOD if live else 1,
        )
        self._link = Sender(
            bitrate=self._settings.bitrate,
            fps=self.source.fps,
            address=address,
            nvenc=live and on_gpu,
            on_message=self._on_message,
            streams=("perturbed",) if publish else STREAMS,
            channel=not publish,
        )
        return self._link

    def create_hello(self) -> HelloMessage:
        settings = dump_redacted_settings(self._settings)
        return HelloMessage(
            name=self.source.name, endless=self._endless, settings=settings, provenance=self._provenance
        )

    def start(self, recorder: RunRecorder | None = None) -> Future[None]:
        """Send the stream on another thread. `recorder` gets the source and the perturbed frames."""
        assert self._link
        return self._executor.submit(self._send_stream, self._link, recorder)

    def change_setting(
        self, name: str, value: object, get_clicked_point: Callable[[], tuple[float, float] | None] = lambda: None
    ) -> None:
        """Start a new stretch. Returns once the attack has the setting; a frame carries it soon after.

        `get_clicked_point` returns where a clicked person is now, since they move while the attack is rebuilt.
        """
        settings = self._settings.model_copy(update={name: value})
        if name == "bitrate" or (name == "defense" and not settings.adaptive):
            self._worker.call(AttackWorker.start_stretch, name, value)
        else:
            self._worker.call(AttackWorker.prepare_attacker, settings)
            while not self._worker.call(AttackWorker.switch_attacker, get_clicked_point()):
                time.sleep(POLL_INTERVAL_S)
        self._settings = settings

    def stop(self) -> None:
        """End the stream. Frames that still wait for the attack are not sent."""
        self._reader.stop()
        self._worker.close()
        if self._delay_buffer:
            self._delay_buffer.close()

    def close(self) -> None:
        self.stop()
        self._executor.shutdown()
        if self._link:
            self._link.close()

    def _on_message(self, message: Message) -> None:
        if messages.DEFENSE in message:
            name = str(message[messages.DEFENSE])[:MAX_DEFENSE_NAME_LENGTH]
            with suppress(RuntimeError):  # the worker is closed
                self._worker.submit(AttackWorker.start_stretch, "defense", name)
        else:
            self._next_requested.set()

    def _wait_for_request(self, link: Sender) -> None:
        while not (self._publish or self._next_requested.wait(POLL_INTERVAL_S) or self._reader.stopped.is_set()):
            if not link.connected:
                raise UserError("The receiver has disconnected. Start it again, then the sender.")
        self._next_requested.clear()

    def _send_stream(self, link: Sender, recorder: RunRecorder | None) -> None:
        transmitter = WebRtcTransmitter(link)
        complete = False
        try:
            self._wait_for_request(link)
            with ExitStack() as stack:
                if recorder:
                    stack.callback(recorder.close)
                frames = stack.enter_context(closing(self._attack_frames()))
                # The next frame is perturbed while this one is encoded. The first frame is not overlapped: it opens the
                # encoders and captures the CUDA graphs, and the run's clock starts only when the second is requested.
                later_frames = stack.enter_context(closing(prefetch_items(frames)))
                stack.callback(self._reader.stop)
                for attacked in chain(islice(frames, 1), later_frames):
                    self._send_frame(attacked, transmitter, recorder)
                    if self._settings.every_frame:
                        self._wait_for_request(link)
                    elif attacked.captured.frame_index == 0 and not self._publish:
                        self._next_requested.wait(RECEIVER_WARM_UP_TIMEOUT_S)
            complete = self._endless or (self._reader.exhausted and not self._frame_aborted)
        finally:
            transmitter.end_stream(complete=complete)

    def _send_frame(
        self, attacked: AttackedFrame, transmitter: WebRtcTransmitter, recorder: RunRecorder | None
    ) -> None:
        fps = self.source.fps
        if self._publish:
            transmitter.publish_frame(attacked.captured.frame_index, attacked.perturbed, attacked.stretch, fps)
        else:
            transmitter.send_frames(self._stage.build_frames(attacked, fps))
        if recorder:
            recorder.add((attacked.captured.frame.rgb, attacked.perturbed.rgb), fps)
        self.preparation_notice = ""

    def _attack_frames(self) -> Generator[AttackedFrame]:
        max_delay_s = self._settings.max_delay_ms / 1000 if self._delay_buffer else 0
        with closing(self._reader.read_frames(self._on_read, max_delay_s)) as frames:
            for captured in frames:
                try:
                    attacked = self._stage.attack_frame(captured)
                except Exception:
                    if not self._reader.stopped.is_set():
                        raise
                    self._frame_aborted = True
                    return
                yield attacked

    def _on_read(self, captured: CapturedFrame) -> None:
        if self._delay_buffer:
            self._delay_buffer.offer_frame(captured)
