"""The page in Chromium, with WebGL disabled."""

import re
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from streamer.config.settings import Settings
from streamer.errors import UserError
from tests.browser import DISABLE_WEBGL_SCRIPT, open_page, read_chart_series, wait_until
from tests.monitor.harness import CHOICES, create_pose, create_stream_poses, start_monitor

HTML_INJECTION = '<img src=x onerror="throw 1"></script>`${x}`{{x}}.mp4'
READ_PIXEL_SCRIPT = (
    "([x, y]) => [...perturbed.getContext('2d').getImageData(x * perturbed.width, y * perturbed.height, 1, 1).data]"
)
EMPTY_POSES = create_stream_poses(control=None, perturbed=None, floor=None)
# Lists the text that overflows its element, an ancestor or the window. Labels with an ellipsis have a title instead.
FIND_OVERFLOW_SCRIPT = """() => {
    const walker = document.createTreeWalker(document.querySelector(".monitor"), NodeFilter.SHOW_TEXT);
    const violations = document.documentElement.scrollWidth > innerWidth ? ["the page"] : [];
    while (walker.nextNode()) {
        const { parentElement: parent, data } = walker.currentNode;
        if (!data.trim() || parent.closest("option, .source, .changes")) continue;
        const range = document.createRange();
        range.selectNode(walker.currentNode);
        const text = range.getBoundingClientRect();
        const overflows = (box) =>
            Math.max(box.left - text.left, text.right - box.right, text.bottom - box.bottom - 3) > 1;
        for (let ancestor = parent; ancestor !== document.body; ancestor = ancestor.parentElement)
            if (overflows(ancestor.getBoundingClientRect())) violations.push(data);
        if (parseFloat(getComputedStyle(parent).fontSize) < 11) violations.push(`tiny: ${data}`);
    }
    return violations;
}"""
LONG_SOURCE_PATH = "/a long name" * 20 + "/take_07.mp4"
IS_TRUNCATED_SCRIPT = "(element) => element.scrollWidth > element.clientWidth"
HIDE_TAB_SCRIPT = "window.requestAnimationFrame = () => {}"  # as in a hidden tab


def submit_text(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def test_page_displays_a_run_from_startup_to_end(browser):
    with (
        start_monitor(Settings(host="0.0.0.0"), title=HTML_INJECTION) as server,
        open_page(browser, f"http://127.0.0.1:{server.port}/?token={server.token}") as page,
    ):
        status = page.get_by_role("status")
        expect(status).to_have_text("Waiting for frames")
        expect(page.locator(".source")).to_have_text(HTML_INJECTION)
        expect(page.locator(".avatars")).to_contain_text("They need WebGL 2")
        server.update_run_info({"device": HTML_INJECTION})
        server.set_notice(HTML_INJECTION)
        expect(status).to_have_text(HTML_INJECTION)
        expect(page.locator("#preparation h2")).to_have_text(HTML_INJECTION)
        expect(page.locator(".run-info")).to_contain_text(HTML_INJECTION)
        assert not page.locator("img, .controls, #alarm").count()

        server.set_notice("")
        server.add_frames(90, create_stream_poses(40, 8), alarm=True, error_control_mm=50, error_perturbed_mm=75)
        expect(page.locator("#body-tile")).to_contain_text("40.0mmmean 40.0 · floor 8.0")
        expect(page.locator("#current-stretch")).to_contain_text("5.0 times")
        expect(page.locator("#preparation")).to_have_count(0)
        expect(page.locator("#alarm")).to_contain_text("sounding")
        expect(page.locator("#error-tile")).to_contain_text("growth 50%")
        wait_until(page, lambda: read_chart_series(page) == pytest.approx([40] * 90))
        assert read_chart_series(page, "body-floor") == pytest.approx([8] * 90)
        page.wait_for_function(READ_PIXEL_SCRIPT + ".some(Boolean)", arg=[0.1, 0.1])
        red, _, blue, _ = page.evaluate(READ_PIXEL_SCRIPT, [320 / 640, 95 / 480])  # between the shoulders
        assert red > blue + 50
        assert page.evaluate(READ_PIXEL_SCRIPT, [0.1, 0.1]) == [90, 90, 90, 255]
        assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")

        server.frame_index += 90  # the camera sent no frames for 3 s
        server.add_frames(3, create_stream_poses())
        wait_until(page, lambda: read_chart_series(page)[89:] == pytest.approx([40, None, 40, 40, 40]))
        wait_until(
            page, lambda: server.add_frames(30, EMPTY_POSES) or status.inner_text() == "Nobody is clearly in view"
        )
        server.add_frames(90, EMPTY_POSES)
        expect(page.locator("#body-tile strong")).not_to_contain_text("0")
        assert set(read_chart_series(page)[94:]) == {None}
        server.close()
        expect(status).to_contain_text("The run has ended")


def test_change_is_pending_until_a_frame_has_it_and_errors_are_displayed(browser):
    changes = []

    def on_change(name, value):
        if value == "broken":
            raise UserError("That defence needs a file.")
        changes.append((name, value))

    with (
        start_monitor(choices=CHOICES, on_change=on_change) as server,
        open_page(browser, server.url, (1200, 1000)) as page,
    ):
        current, previous, pending = map(page.locator, ("#current-stretch", "#previous-stretch", "#pending"))
        server.update_stretch(settings=server.stretch.settings | {"adaptive": True})
        server.add_frames(30, create_stream_poses(40))
        page.get_by_label("defense").select_option("jpeg")
        wait_until(page, lambda: changes)
        server.add_frames(30, create_stream_poses(40))
        wait_until(page, lambda: len(read_chart_series(page)) == 60)
        expect(pending).to_contain_text("defense: jpeg")
        assert "as started" in current.inner_text() and not previous.count()

        server.start_stretch(defense="jpeg")
        server.add_frames(30, create_stream_poses(10))
        expect(current).to_contain_text("Now · defense: jpeg · from 0:02Drift stayed near the floor")
        expect(previous).to_contain_text("The perturbation moved the pose")
        expect(previous).to_contain_text("body 40.0 mm, floor 8.0")
        expect(page.locator("#defense-effect")).to_contain_text("removed 94%")
        expect(page.locator("#body-tile")).to_contain_text("10.0mmmean 10.0")  # excludes the previous stretch
        expect(pending).to_have_count(0)

        page.get_by_label("goal").select_option("open-mouth")
        submit_text(page, "bitrate", "800k")
        expect(page.get_by_label("bitrate")).to_have_value("0.8M")
        page.get_by_label("defense").select_option("broken")
        expect(page.get_by_role("alert")).to_contain_text("That defence needs a file.")
        expect(page.get_by_label("defense")).to_have_value("jpeg")
        submit_text(page, "psnr", "null")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"^\s*psnr needs a value"))
        controls_box = page.locator(".controls").bounding_box()
        assert page.get_by_role("alert").bounding_box()["y"] >= controls_box["y"] + controls_box["height"]
        expect(page.get_by_label("psnr")).to_have_value("47.15")

        canvas = page.locator("#control")
        box = canvas.bounding_box()
        canvas.click(position={"x": box["width"] / 2, "y": 1})  # in the letterbox, so it is ignored
        canvas.click(position={"x": box["width"] / 4, "y": box["height"] / 2})
        expect(page.get_by_label("person")).to_have_value("0.25,0.50")
        wait_until(page, lambda: len(changes) == 4)
    assert dict(changes) == {"defense": "jpeg", "goal": "open-mouth", "bitrate": 800_000, "person": "0.25,0.50"}


def test_defense_result_outlasts_the_next_change_and_a_new_comparison_is_offered(browser):
    changes = []
    with (
        start_monitor(choices=CHOICES, on_change=lambda *change: changes.append(change)) as server,
        open_page(browser, server.url) as page,
    ):
        server.add_frames(30, create_stream_poses(40))
        page.get_by_label("defense").select_option("jpeg")
        wait_until(page, lambda: changes)
        server.start_stretch(defense="jpeg")
        server.add_frames(30, create_stream_poses(10))
        expect(page.locator("#defense-effect")).to_contain_text("removed 94%")
        expect(page.get_by_role("button")).to_have_count(0)
        server.start_stretch(seed=1)
        server.add_frames(30, create_stream_poses(24))
        expect(page.locator(".earlier-defense-effect")).to_contain_text(re.compile(r"Earlier, 0:00 to .*removed 94%"))
        page.get_by_role("button", name="Compare these settings with defense: none").click()
        wait_until(page, lambda: changes[1:] == [("defense", "none")])
        server.start_stretch(defense="none")
        server.add_frames(30, create_stream_poses(40))
        expect(page.locator("#defense-effect")).to_contain_text("removed 50%")
        expect(page.locator(".earlier-defense-effect")).to_contain_text("removed 94%")


def test_refusals_of_the_camera_and_of_a_whip_offer_are_displayed(browser):
    def answer_offer(offer):
        if "AV1" in offer:
            raise UserError("Choose an H.264 encoder.")
        return "v=0"

    deny_camera_script = "navigator.mediaDevices.getUserMedia = () => Promise.reject({ name: 'NotAllowedError' });"
    with (
        start_monitor(offer_handlers={"whip": answer_offer, "camera": answer_offer}) as server,
        open_page(browser, server.url, script=DISABLE_WEBGL_SCRIPT + deny_camera_script) as page,
    ):
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text(re.compile('no permission.*press "Send my camera"'))
        expect(page.get_by_role("button", name="Send my camera")).to_be_visible()
        page.request.post(server.whip_url, data="v=0 AV1", headers={"Content-Type": "application/sdp"})
        expect(alert).to_contain_text("A WHIP publisher was refused. Choose an H.264 encoder.")
        page.request.post(server.whip_url, data="v=0 H264", headers={"Content-Type": "application/sdp"})
        expect(alert).to_have_count(0)


def test_text_never_overflows_and_change_labels_align_with_their_stretches(browser):
    parts = {"hands": np.random.default_rng(0).normal(0, 0.05, (2, 21, 3)), "face": np.ones((68, 3))}
    poses = create_stream_poses(
        control=create_pose(**parts), perturbed=create_pose(40, **parts), floor=create_pose(8, **parts)
    )
    with start_monitor(choices=CHOICES, title=LONG_SOURCE_PATH) as server, open_page(browser, server.url) as page:
        server.update_stretch(
            parts=("body", "hands", "face"), aimed=("body", "hands", "face"), access="transfer", live=True
        )
        server.update_stretch(surrogates_share_family=True)
        server.set_notice("The camera has stopped sending. Reconnecting, as often as it takes. " * 2)
        for frame_count, change in ((150, {"psnr": 40}), (3, {"attack": "uba"}), (57, {"defense": "jpeg"}), (91, {})):
            server.add_frames(
                frame_count,
                poses,
                error_control_mm=150,
                error_perturbed_mm=1750,
                latency_ms={"total": 1234, "avatar": 987},
            )
            if change:
                server.start_stretch(**change)
        wait_until(page, lambda: len(read_chart_series(page)) > 301)
        expect(page.locator("#defense-effect")).to_be_visible()
        expect(page.locator("[data-stage=avatar]")).to_contain_text(re.compile(r"avatar 9\d\d"))
        for width in (1280, 901, 470, 360):
            page.set_viewport_size({"width": width, "height": 720})
            # The chart is resized on the next animation frame.
            page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == [], width
            assert [span.evaluate(IS_TRUNCATED_SCRIPT) for span in page.locator(".source span").all()] == [True, False]
            if width == 360:  # too narrow for all of "defense: jpeg"
                name, value = page.locator(".changes span:last-child i > *").all()
                assert (value.inner_text(), value.evaluate(IS_TRUNCATED_SCRIPT)) == ("jpeg", False)
                assert name.evaluate(IS_TRUNCATED_SCRIPT)
            for figure in page.locator(".close-ups figure").all():
                viewport, caption = (figure.locator(selector).bounding_box() for selector in (".viewport", "p"))
                assert caption["y"] >= viewport["y"] + viewport["height"] - 0.1
            label_row = page.locator(".changes").bounding_box()
            labels = [label.bounding_box() for label in page.locator(".changes span").all()]
            starts = [10 * (label["x"] - label_row["x"]) / label_row["width"] for label in labels]
            assert starts == pytest.approx([5, 5.1, 7], abs=0.02)
            assert all(left["x"] + left["width"] <= right["x"] + 0.1 for left, right in pairwise(labels))


def test_hidden_tab_receives_the_final_metrics_and_the_run_directory(browser, tmp_path):
    with start_monitor(Settings(max_drift=20), choices=CHOICES) as server, open_page(browser, server.url) as page:
        server.add_frames(30, create_stream_poses(10))
        expect(page.locator("#current-stretch")).to_contain_text("near the floor")
        page.evaluate(HIDE_TAB_SCRIPT)
        wait_until(page, lambda: not server.has_active_client)
        server.add_frames(30, create_stream_poses(70))
        server.summarizer.complete = False
        server.set_result(tmp_path / HTML_INJECTION, server.summarizer.compute_summary(), "Add --loop.")
        server.close()
        wait_until(page, lambda: page.get_by_role("status").inner_text() == "The run has ended")
        assert "mean drift was 40.0 mm" in page.locator("#current-stretch").inner_text()
        result_text = page.locator("#result").inner_text()
        assert all(
            text in result_text
            for text in ("Failed --max-drift", "incomplete", "--loop", str(tmp_path / HTML_INJECTION))
        )
        assert not page.locator("select:enabled, .controls input:enabled").count()


def test_2d_estimator_displays_skeletons_and_pixel_units(browser):
    def create_2d_pose(drift_mm):
        pose = create_pose(drift_mm)
        return replace(pose, joints=np.c_[pose.pixels, np.zeros(12)])

    with start_monitor() as server, open_page(browser, server.url) as page:
        server.update_stretch(unit="px")
        server.add_frames(
            30, create_stream_poses(control=create_2d_pose(0), perturbed=create_2d_pose(40), floor=create_2d_pose(8))
        )
        expect(page.locator("#body-tile")).to_contain_text("10.0px")
        assert "mm" not in page.locator(".monitor").inner_text() and not page.locator(".avatars").count()
        png = page.locator("#skeletons").screenshot()
        image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)
        control, perturbed = (np.argwhere((image == rgb).all(-1)) for rgb in ((76, 201, 240), (255, 138, 92)))
        assert len(perturbed) > 2000 and len(control) > 100
        assert control[:, 1].min() > image.shape[1] / 2  # visible only at the left forearm, which was moved
