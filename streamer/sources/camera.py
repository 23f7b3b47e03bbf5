"""Base class of cameras: a thread reads continuously, and reconnects when frames stop arriving."""

import threading
from abc import abstractmethod
from concurrent.futures import Future
from contextlib import suppress

import av
from av.container import InputContainer

from streamer.errors import UserError
from streamer.sources.demuxed import DemuxedSource

FIRST_FRAME_TIMEOUT_S = 15  # some cameras have a keyframe interval of 10 s
RETRY_DELAYS_S = (0.1, 0.25, 0.5, 1.0)


class CameraSource(DemuxedSource):
    """The constructor blocks until the first frame arrives, and raises `UserError` if none does."""

    _requested_fps: float | None = None  # the frame rate that `_connect` requested

    def __init__(self, name: str) -> None:
        super().__init__(name, "The camera has stopped sending; waiting for it.")
        self._startup_error: Future[str | None] = Future()  # None once the first frame has arrived
        threading.Thread(target=self._run_read_loop, name="camera", daemon=True).start()
        message: str | None = self._format_error(None)
        try:
            with suppress(TimeoutError):
                message = self._startup_error.result(FIRST_FRAME_TIMEOUT_S)
        finally:
            if message:
                self.close()
        if message:
            raise UserError(message)

    @abstractmethod
    def _connect(self) -> InputContainer: ...

    @abstractmethod
    def _format_error(self, error: Exception | None) -> str:
        """Return the cause and the remedy of `error`, where None means that no frame arrived.

        The result must not include `str(error)`, which can contain the password.
        """

    def _run_read_loop(self) -> None:
        failure_count = 0
        while not self._closed.is_set():
            previous_arrival_s = self._last_arrival_s
            try:
                with self._connect() as container:
                    self._decode_stream(container, self._requested_fps)
                message = self._format_error(None)
            except UserError as error:
                message = str(error)
            except (av.FFmpegError, OSError) as error:
                message = self._format_error(error)
            if not self._startup_error.done():
                self._startup_error.set_result(message)
                return
            self.notice = f"Reconnecting. {message}"
            failure_count = failure_count + 1 if self._last_arrival_s == previous_arrival_s else 0
            self._closed.wait(RETRY_DELAYS_S[min(failure_count, len(RETRY_DELAYS_S) - 1)])

    def _publish_image(self, image: av.VideoFrame, decoder: av.VideoCodecContext) -> None:
        super()._publish_image(image, decoder)
        if not self._startup_error.done():
            self._startup_error.set_result(None)
