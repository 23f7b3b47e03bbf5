import queue
from contextlib import closing

import pytest

from streamer.attacks.stats import AttackStats
from streamer.config.settings import Settings
from streamer.metrics.frame_record import Stretch
from streamer.metrics.link_quality import sample_luma
from streamer.pipeline.provenance import dump_redacted_settings
from streamer.pipeline.realtime import messages
from streamer.pipeline.realtime.messages import EndMessage, HelloMessage
from streamer.relay.sender import Sender
from streamer.relay.whip import WhipSession
from tests.command import TIMEOUT_S, load_rows, load_summary, start_command
from tests.pipeline.factories import create_metadata
from tests.relay.frames import wait_until


@pytest.mark.parametrize("finished", [True, False])
def test_a_sender_that_vanishes_is_status_2_and_the_run_is_kept(finished, tmp_path, demo_frames):
    (tmp_path / "remote.py").write_text("raise SystemExit('a file that only the sender named was run')")
    settings = Settings(defense=f"{tmp_path / 'remote.py'}:Mine")
    out = tmp_path / "run"
    hello = HelloMessage(name="demo", endless=False, settings=dump_redacted_settings(settings), provenance={})
    rgb = demo_frames[0].rgb
    received_messages = queue.Queue()

    def dump_metadata(index):
        stretch = Stretch(settings={"attack": "noise", "defense": settings.defense})
        metadata = create_metadata(index, AttackStats(steps=2), stretch, source_luma=sample_luma(rgb, index))
        return metadata.model_dump_json()

    with start_command("receive", "--headless", "--no-alarm", "--out", out) as receiver:
        sender = Sender(bitrate=500_000, fps=30, on_message=received_messages.put)
        with closing(WhipSession(sender, receiver.stdout.readline().split()[-1])):
            sender.tell({messages.HELLO: hello.model_dump()})
            assert messages.NEXT in received_messages.get(timeout=TIMEOUT_S)
            sender.send(0, rgb, rgb, dump_metadata(0).encode())
            wait_until(lambda: load_rows(out), TIMEOUT_S)
            if finished:  # except that its last frame never arrives
                sender.tell(
                    {
                        messages.END: EndMessage(
                            complete=True, encoder="libx264", last_metadata=dump_metadata(1)
                        ).model_dump()
                    }
                )
        output, errors = receiver.communicate(timeout=TIMEOUT_S)
    assert (receiver.returncode, "The sender vanished" in errors) == ((0, False) if finished else (2, True))
    result = load_summary(out)
    assert "Run folder" in output and result["status"]["ok"] == 1 and result["complete"] == finished
    assert (result["frames"]["dropped"], result["steps"]) == ((1, 4) if finished else (0, 2))
    assert "runs --defense none; the sender has" in errors and "--estimator" not in errors
    assert result["stretches"][0]["settings"]["defense"] == "none"
