"""`posedrift run` with RTMP and WHIP publishers that are configured like OBS."""

from itertools import islice

import pytest

from streamer.sources.registry import open_source
from tests.command import TIMEOUT_S, load_rows, load_summary, start_command
from tests.pipeline.body_only import BODY_ONLY_OPTIONS
from tests.sources.clips import HIGH_PROFILE_B_FRAME_OPTIONS, write_clip
from tests.sources.publishers import start_rtmp_publisher, start_whip_publisher

STREAM_KEY = "s3same"


@pytest.mark.parametrize(
    ("spec", "pipe", "url_prefix", "start_publisher"),
    [
        (f"rtmp://127.0.0.1:0/live/{STREAM_KEY}", "stderr", "Waiting for a publisher at ", start_rtmp_publisher),
        ("whip", "stdout", "Publish by WHIP to ", start_whip_publisher),
    ],
    ids=["rtmp", "whip"],
)
def test_published_stream_is_scored_and_its_key_is_never_printed_or_stored(
    tmp_path, spec, pipe, url_prefix, start_publisher
):
    images = [frame.rgb for frame in islice(open_source("demo", max_side=320).frames(), 30)]
    clip = write_clip(tmp_path / "clip.mp4", images, options=HIGH_PROFILE_B_FRAME_OPTIONS)
    run_directory = tmp_path / "run"
    options = ["--attack", "noise", "--no-alarm", "--every-frame", "--frames", 6, "--headless", "--out", run_directory]
    with start_command("run", spec, *options, *BODY_ONLY_OPTIONS) as process:
        output = ""
        while url_prefix not in output:
            output += (line := getattr(process, pipe).readline())
            assert line, output + process.stderr.read()
        with start_publisher(clip, line.partition(url_prefix)[2].strip().replace("***", STREAM_KEY)):
            output += "".join(process.communicate(timeout=TIMEOUT_S))
    assert process.returncode == 0, output
    assert [row["status"] for row in load_rows(run_directory)] == ["ok"] * 6
    assert load_summary(run_directory)["complete"] and 0 < load_summary(run_directory)["drift_mm"]["mean"] < 100
    assert STREAM_KEY not in output + "".join(file.read_text(errors="replace") for file in run_directory.iterdir())
