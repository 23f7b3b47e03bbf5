"""What the operator sees during a run: the monitor, and a status line in the terminal."""

from collections.abc import Callable
from contextlib import ExitStack

from rich.console import Console
from rich.live import Live
from rich.text import Text

from streamer.config.settings import Settings
from streamer.metrics.frame_record import FrameRecord, StreamPoses
from streamer.metrics.summary import Summarizer
from streamer.storage.run_writer import RunWriter

CONSOLE = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
OfferHandler = Callable[[str], str]


class Display:
    """A sink. It starts the monitor unless the run is headless and has no WebRTC offers to answer."""

    def __init__(
        self,
        settings: Settings,
        title: str,
        choices: dict[str, list[str]],
        on_change: Callable[[str, object], None],
        offer_handlers: dict[str, OfferHandler],
        on_session_end: Callable[[str], None] | None = None,
    ) -> None:
        self._summarizer = Summarizer({"max_drift": settings.max_drift})
        self._notice = ""
        self._stack = ExitStack()
        self.monitor = None
        if offer_handlers or not settings.headless:
            from streamer.monitor.server import Monitor

            self.monitor = Monitor(
                settings,
                title=title,
                summarizer=self._summarizer,
                choices=choices,
                on_change=on_change,
                offer_handlers=offer_handlers,
                on_session_end=on_session_end,
                on_refusal=CONSOLE.print,
            )
            self._stack.callback(self.monitor.close)
            if not settings.headless:
                print(f"Monitor: {self.monitor.url}", flush=True)

    @property
    def is_watched(self) -> bool:
        return self.monitor is not None and self.monitor.has_active_client

    def start(self, run_info: dict[str, str]) -> None:
        if self.monitor:
            self.monitor.update_run_info(run_info)
        line = Live(console=CONSOLE, get_renderable=self._render_status_line, refresh_per_second=2, transient=True)
        if CONSOLE.is_terminal:
            self._stack.enter_context(line)

    def show_notice(self, notice: str, *, log: bool = True) -> None:
        if notice != self._notice:
            self._notice = notice
            if self.monitor:
                self.monitor.set_notice(notice)
            if notice and log:
                CONSOLE.print(notice)

    def add(self, record: FrameRecord, poses: StreamPoses | None) -> None:
        self._summarizer.add(record)
        if self.monitor:
            self.monitor.add(record, poses)

    def show_result(self, writer: RunWriter, hint: str = "") -> None:
        if self.monitor:
            self.monitor.set_result(writer.path, writer.compute_summary(), hint)

    def close(self) -> None:
        self._stack.close()

    def _render_status_line(self) -> Text:
        """Return the run's frame counts, and each part's drift and floor in the current stretch."""
        summary = self._summarizer.compute_summary()
        stretch = summary.stretches[-1] if summary.stretches else summary
        drifts = []
        for part, metrics in stretch.parts.items():
            if metrics.drift.mean is not None:
                floor = "" if metrics.floor.mean is None else f" ({metrics.floor.mean:.1f})"
                drifts.append(f"{part} {metrics.drift.mean:.1f} {stretch.unit}{floor}")
        details = f", drift (floor): {', '.join(drifts)}" if drifts else ""
        return Text(f"Frames: {summary.frames.read} read, {summary.frames.scored} scored{details}. Ctrl-C ends.")
