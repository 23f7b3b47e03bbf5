"""`run`, `send` and `receive`: the pipeline over WebRTC, with the monitor, the terminal and signal handling."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from streamer.attacks.registry import LIVE_ATTACKS, check_attack_name
from streamer.config.settings import Settings
from streamer.defenses.registry import DEFENSES, load_defense
from streamer.errors import UserError
from streamer.estimators.person import SELECTION_RULES
from streamer.goals.registry import GOALS
from streamer.pipeline.provenance import describe_replay_differences
from streamer.pipeline.realtime import messages
from streamer.pipeline.realtime.display import Display
from streamer.pipeline.realtime.receiver_loop import ReceiverLoop
from streamer.pipeline.realtime.receiver_worker import ReceiverWorker
from streamer.pipeline.realtime.scheduler import RealtimeScheduler
from streamer.pipeline.realtime.sender_loop import POLL_INTERVAL_S, SenderLoop
from streamer.pipeline.realtime.worker import STOP_SIGNALS
from streamer.relay.whip import WhipSession, local_address
from streamer.sources.base import Source
from streamer.storage.run_writer import RunWriter

SENDER_CHOICES = {
    "goal": list(GOALS),
    "attack": LIVE_ATTACKS,
    "psnr": [],
    "queries": [],
    "bitrate": [],
    "person": list(SELECTION_RULES),
}
RECEIVER_CHOICES = {"defense": list(DEFENSES)}
MAX_SHORT_CLIP_S = 30


class FinishedRun(NamedTuple):
    writer: RunWriter  # closed
    live: bool
    sender_vanished: bool = False  # the link closed before the end of the stream


def run_pipeline(settings: Settings, replayed: Mapping[str, Any] | None = None) -> FinishedRun:
    """Run the sender and the receiver on this host.

    Args:
        settings: The run's settings.
        replayed: The provenance of the stored run that they come from.
    """
    _validate_sender_settings(settings)
    with ExitStack() as stack:
        scheduler = stack.enter_context(closing(RealtimeScheduler(settings)))
        sender = scheduler.sender
        receiver = scheduler.receiver
        choices = SENDER_CHOICES | RECEIVER_CHOICES
        display = stack.enter_context(
            closing(_open_display(settings, sender.source, choices, scheduler.change_setting))
        )
        display.show_notice("Loading the models", log=False)
        scheduler.connect()
        with _handle_stop_signals(scheduler.stop):
            scheduler.start()
            for difference in describe_replay_differences(replayed or {}, receiver.provenance):
                display.show_notice(difference)
            _receive_stream(receiver, display, partial(_get_notice, sender))
            scheduler.finish()
        display.show_result(receiver.writer, _create_loop_hint(settings, sender, receiver.writer))
    return FinishedRun(receiver.writer, receiver.live)


def run_sender(settings: Settings, url: str, token: str | None, *, publish: bool) -> None:
    """Run only the sender.

    Args:
        settings: The run's settings.
        url: The WHIP endpoint of `posedrift receive`.
        token: Its bearer token.
        publish: `url` is the operator's own media server instead.
    """
    if publish and settings.every_frame:
        raise UserError("--every-frame needs `posedrift receive` at the other end. Leave it out for a media server.")
    address = local_address(url)
    _validate_sender_settings(settings)
    with ExitStack() as stack:
        sender = stack.enter_context(closing(SenderLoop(settings)))
        display_settings = settings.model_copy(update={"headless": "camera" not in sender.source.offer_handlers})
        display = stack.enter_context(
            closing(_open_display(display_settings, sender.source, {}, sender.change_setting))
        )
        link = sender.create_link(address, publish=publish)
        stack.enter_context(closing(WhipSession(link, url, token)))
        link.tell({messages.HELLO: sender.create_hello().model_dump()})
        if settings.defense != "none" and not settings.adaptive:
            display.show_notice(
                "Here --defense only informs --adaptive. To defend the stream, give it to `posedrift receive`."
            )
        display.show_notice(f"Sending {sender.source.name}. Ctrl-C ends.")
        with _handle_stop_signals(sender.stop):
            sending = sender.start()
            while wait([sending], POLL_INTERVAL_S).not_done:
                display.show_notice(_get_notice(sender))
        sending.result()


def run_receiver(settings: Settings) -> FinishedRun:
    """Run only the receiver, for one sender."""
    load_defense(settings.defense)
    with ExitStack() as stack:
        receiver = stack.enter_context(closing(ReceiverLoop(settings, settings.host)))
        worker = receiver.worker
        worker.call(ReceiverWorker.get_provenance)  # waits for the models, so that a sender need not
        display = Display(
            settings,
            "receiver",
            RECEIVER_CHOICES,
            lambda _, name: worker.call(ReceiverWorker.allow_defense, str(name), notify_sender=True),
            {"whip": lambda offer: worker.call(ReceiverWorker.answer_offer, offer)},
            lambda _: worker.call(ReceiverWorker.close_link),
        )
        stack.callback(display.close)
        assert display.monitor
        token = f" --token {display.monitor.token}" if display.monitor.token else ""
        print(f"On the sender: posedrift send SOURCE --to {display.monitor.whip_url}{token}", flush=True)
        display.show_notice("Waiting for a sender")
        while not (hello := worker.call(ReceiverWorker.poll_hello)):
            pass
        interrupted = threading.Event()

        def stop_receiving() -> None:
            interrupted.set()
            worker.submit(ReceiverWorker.close_link)

        with _handle_stop_signals(stop_receiving):
            receiver.start(hello)
            display.show_notice("Receiving. Ctrl-C ends.")
            for name in ("estimator", "defense"):
                if (remote := hello.settings.get(name)) != (local := getattr(settings, name)):
                    display.show_notice(f"This end runs --{name} {local}; the sender has {remote!r:.100}.")
            _receive_stream(receiver, display, lambda: "")
            end = receiver.finish(complete_by_default=interrupted.is_set() and hello.endless)
        display.show_result(receiver.writer)
    return FinishedRun(receiver.writer, receiver.live, sender_vanished=not (end or interrupted.is_set()))


def _validate_sender_settings(settings: Settings) -> None:
    check_attack_name(settings.attack, live=True)
    load_defense(settings.defense)
    if settings.source == "browser" and settings.headless:
        raise UserError("The browser source is the monitor page's camera. Leave out --headless.")


def _open_display(
    settings: Settings, source: Source, choices: dict[str, list[str]], on_change: Callable[[str, object], None]
) -> Display:
    display = Display(
        settings, source.name, choices, on_change, dict(source.offer_handlers), lambda _: source.end_session()
    )
    if display.monitor and "whip" in source.offer_handlers:
        token = f" with the bearer token {display.monitor.token}" if display.monitor.token else ""
        print(f"Publish by WHIP to {display.monitor.whip_url}{token}", flush=True)
    return display


def _get_notice(sender: SenderLoop) -> str:
    return sender.source.notice or sender.preparation_notice


def _create_loop_hint(settings: Settings, sender: SenderLoop, writer: RunWriter) -> str:
    summary = writer.compute_summary()
    is_length_intended = sender.loops or sender.source.live or settings.frames or settings.seconds
    if is_length_intended or not summary.complete or (duration_s := summary.end_s or 0) > MAX_SHORT_CLIP_S:
        return ""
    return f"The clip was only {duration_s:.0f} s long. Add --loop to play it until you stop the run."


def _receive_stream(receiver: ReceiverLoop, display: Display, get_notice: Callable[[], str]) -> None:
    display.start({"device": receiver.provenance["device"]})
    receiver.sinks.append(display)
    display.show_notice(get_notice())
    while receiver.forward_records(with_previews=display.is_watched):
        display.show_notice(get_notice())
    display.show_notice(get_notice())


@contextmanager
def _handle_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """The first SIGINT, SIGTERM or SIGHUP calls `stop` on another thread; a later SIGINT raises KeyboardInterrupt."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def on_signal(*_: object) -> None:
        for number in previous_handlers:  # a closing terminal sends SIGHUP twice, and `timeout` SIGTERM
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_IGN)
        threading.Thread(target=stop).start()

    previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number, handler in previous_handlers.items():
        if number == signal.SIGINT or handler is not signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
