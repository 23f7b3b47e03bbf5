"""`posedrift run` with real networks and a real WebRTC link, observed in a browser."""

import re
import signal
import sys
from contextlib import closing, contextmanager
from itertools import islice

import cv2
import pytest
from playwright.sync_api import expect

from streamer.sources.registry import open_source
from tests.browser import (
    DISABLE_WEBGL_SCRIPT,
    launch_chromium,
    open_firefox_page,
    open_page,
    read_chart_series,
    wait_until,
)
from tests.command import TIMEOUT_S, load_rows, load_summary, start_command
from tests.monitor.harness import create_stream_poses, start_monitor
from tests.pipeline.body_only import BODY_ONLY_OPTIONS
from tests.relay import frames
from tests.relay.namespace import REMOTE_ADDRESS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="ends the run with SIGINT")
COUNT_CAMERA_REQUESTS_SCRIPT = """
    window.cameraRequestCount = 0;
    const { getUserMedia } = MediaDevices.prototype;
    MediaDevices.prototype.getUserMedia = function (constraints) {
        window.cameraRequestCount++;
        return getUserMedia.call(this, constraints);
    };"""
# The page requests one update per animation frame, and drawing it in software takes CPU time from the run.
THROTTLE_PAGE_SCRIPT = "window.requestAnimationFrame = (callback) => setTimeout(callback, 250, performance.now());"
SELECT_NO_ATTACK_SCRIPT = (
    "Object.assign(document.querySelector('select'), { value: 'none' }).dispatchEvent(new Event('change'))"
)


@contextmanager
def start_run(*arguments, **options):
    """Yield the monitor's URL and the process."""
    with start_command("run", *arguments, **options) as process:
        yield next(line for line in process.stdout if line.startswith("Monitor:")).split()[1], process


def interrupt_run(process):
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_S) == 0, process.stderr.read()


def test_each_setting_change_starts_a_stretch_with_its_own_verdict(tmp_path):
    """Runs in lockstep, because the strength of a live attack depends on the CPU time available."""
    options = "--every-frame", "--loop", "--goal", "body", "--start", "noise", "--no-alarm", "--out", tmp_path
    moved_headline = "The perturbation moved the pose"
    noise_headline = "No verdict.*Body"  # with a line for each part, which a stretch with too few frames lacks
    with (
        launch_chromium() as browser,
        start_run(*options, *BODY_ONLY_OPTIONS) as (url, process),
        open_page(browser, url, script=DISABLE_WEBGL_SCRIPT + THROTTLE_PAGE_SCRIPT) as page,
    ):
        current, previous, tile = map(page.locator, ("#current-stretch", "#previous-stretch", "#body-tile"))

        def wait_for_text(locator, pattern):
            expect(locator).to_contain_text(re.compile(pattern), timeout=1000 * TIMEOUT_S)

        def change_setting(name, value, headline):
            """Change a setting, wait for the verdict `headline`, and return the body's mean drift and floor in mm."""
            control = page.get_by_label(name)
            control.select_option(value) if name != "psnr" else (control.fill(value), control.press("Enter"))
            wait_for_text(current, rf"Now · {name}: {value} · from [\d:]+{headline}")
            expect(page.locator("#pending")).to_have_count(0)
            return [float(mm) for mm in re.findall(r"(?:mean|floor) ([\d.]+)", tile.inner_text())]

        wait_for_text(current, moved_headline)
        expect(page.locator("#error-tile")).to_be_visible()

        assert change_setting("attack", "none", "Not tested")[0] == 0
        expect(tile.locator("strong")).to_have_text("0.0mm")
        assert "moved" not in current.inner_text() and moved_headline in previous.inner_text()

        drift, floor = change_setting("attack", "stream", moved_headline)
        assert drift > floor and previous.locator("h2").inner_text() == "Not tested"

        change_setting("defense", "guard", "")
        wait_for_text(page.locator("#defense-effect"), r"The defence guard helped.* removed \d+%")
        assert moved_headline in previous.inner_text()

        change_setting("defense", "none", "")
        _, default_psnr_floor = change_setting("attack", "noise", noise_headline)
        drift, floor = change_setting("psnr", "25", noise_headline)
        assert drift == floor > default_psnr_floor

        interrupt_run(process)
        expect(page.locator("#result")).to_contain_text(str(tmp_path))
        expect(page.locator("#result h2")).to_contain_text(re.compile("moved the pose|lost"))

    stretches = load_summary(tmp_path)["stretches"]
    changes = ["attack: none", "attack: stream", "defense: guard", "defense: none", "attack: noise", "psnr: 25"]
    assert [row["event"] for row in load_rows(tmp_path) if row["event"]] == changes
    assert [stretch["change"] for stretch in stretches[1:]] == changes
    # No frame of one setting is counted under another.
    assert stretches[1]["changed_frames"] == stretches[1]["parts"]["body"]["drift"]["max"] == 0
    assert stretches[-2]["psnr_db"]["min"] >= 47.15 and stretches[-1]["psnr_db"]["mean"] < 27


def test_remote_browser_sends_its_camera_and_a_second_tab_does_not(hosts, tmp_path):
    camera_path = tmp_path / "camera.mjpeg"
    run_directory = tmp_path / "run"
    with closing(open_source("demo")) as demo:
        jpegs = (cv2.imencode(".jpg", frame.rgb[..., ::-1])[1] for frame in islice(demo.frames(), 10))
        camera_path.write_bytes(b"".join(jpegs))

    def check_page(url):
        # Camera access requires a secure context. The flag replaces the user's tunnel or HTTPS proxy.
        secure_origin_flag = f"--unsafely-treat-insecure-origin-as-secure={url.partition('/?')[0]}"
        camera_flag = f"--use-file-for-fake-video-capture={camera_path}"
        with (
            launch_chromium(camera_flag, secure_origin_flag, allow_headless_shell=False) as browser,
            open_page(browser, url, script=DISABLE_WEBGL_SCRIPT + COUNT_CAMERA_REQUESTS_SCRIPT) as first_tab,
        ):
            wait_until(first_tab, lambda: len(set(read_chart_series(first_tab)) - {None}) >= 3)
            with open_page(browser, url, script=DISABLE_WEBGL_SCRIPT + COUNT_CAMERA_REQUESTS_SCRIPT) as second_tab:
                wait_until(second_tab, lambda: read_chart_series(second_tab))
                assert (first_tab.evaluate("cameraRequestCount"), second_tab.evaluate("cameraRequestCount")) == (1, 0)
            assert not first_tab.get_by_role("alert").count()
            assert browser.new_context().request.get(url.partition("?")[0]).status == 401

    options = "browser", "--attack", "noise", "--fps", 6, "--no-alarm", "--host", "0.0.0.0", "--out", run_directory
    browser_host, run_host = hosts
    with start_run(*options, *BODY_ONLY_OPTIONS, launch=run_host.call) as (url, process):
        assert url.startswith(f"http://{REMOTE_ADDRESS}:")
        browser_host.call(check_page, url)
        interrupt_run(process)
    assert load_summary(run_directory)["status"]["ok"] >= 3


def test_firefox_displays_the_run_changes_a_setting_and_sends_its_camera_to_a_non_loopback_address(hosts, tmp_path):
    changes = []

    def check_page():
        loopback_source, wildcard_source = (
            open_source("browser", address=address) for address in ("127.0.0.1", "0.0.0.0")
        )
        sources = [loopback_source, wildcard_source]  # each handles one offer
        options = {"choices": {"attack": ["stream", "none"]}, "on_change": lambda *change: changes.append(change)}
        with (
            closing(loopback_source),
            closing(wildcard_source),
            start_monitor(
                offer_handlers={"camera": lambda offer: sources.pop(0).offer_handlers["camera"](offer)}, **options
            ) as server,
            open_firefox_page(tmp_path, server.url) as page,
        ):
            page.wait_for_text("Start the run with --host 0.0.0.0")
            page.evaluate("document.querySelector('header button').click()")
            frames.wait_until(lambda: not wildcard_source.notice, TIMEOUT_S)
            assert next(wildcard_source.frames()).rgb.any()

            server.add_frames(30, create_stream_poses(40, 8))
            page.wait_for_text("5.0 times the 8.0 mm")
            page.wait_for_text("40.0mm")
            page.evaluate(SELECT_NO_ATTACK_SCRIPT)
            page.wait_for_text("Pending, until a frame carries it: attack: none")
            frames.wait_until(lambda: changes, TIMEOUT_S)
            server.start_stretch(attack="none")
            server.add_frames(30, create_stream_poses(0, 8))
            page.wait_for_text("Before · as started")
            assert page.evaluate("[...perturbed.getContext('2d').getImageData(5, 5, 1, 1).data]") == [90, 90, 90, 255]
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    hosts[0].call(check_page)
    assert changes == [("attack", "none")]
