import shutil
from contextlib import closing
from itertools import islice

import pytest

from streamer.errors import UserError
from streamer.sources.registry import open_source
from tests.relay.frames import wait_until
from tests.relay.namespace import Namespace

CREATE_OFFER_SCRIPT = """async hasPermission => {
    const canvas = Object.assign(document.createElement("canvas"), {width: 1280, height: 720});
    const context = Object.assign(canvas.getContext("2d"), {fillStyle: "green"});
    if (!hasPermission) setInterval(() => context.fillRect(0, 0, 1280, 720), 100);
    const constraints = {video: {width: 1280, height: 720}};
    const camera = hasPermission ? await navigator.mediaDevices.getUserMedia(constraints) : canvas.captureStream();
    window.connection = new RTCPeerConnection();
    connection.addTransceiver(camera.getVideoTracks()[0], {direction: "sendonly"});
    await connection.setLocalDescription();
    while (connection.iceGatheringState !== "complete") await new Promise(resolve => setTimeout(resolve, 20));
    return connection.localDescription.sdp;
}"""
SET_ANSWER_SCRIPT = "sdp => connection.setRemoteDescription({type: 'answer', sdp})"


def check_camera_sessions(chromium, page_file):
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--use-fake-device-for-media-stream"]
    with closing(open_source("browser")) as source, playwright.sync_playwright() as driver:
        assert source.live
        assert "Waiting for the browser" in source.notice
        page = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.goto(page_file.as_uri())
        frames = source.frames()
        times_s = []
        for has_permission in (False, True):  # the second session replaces the first
            if has_permission:
                page.context.grant_permissions(["camera"])
            page.reload()
            offer = page.evaluate(CREATE_OFFER_SCRIPT, has_permission)
            assert (".local" in offer) != has_permission  # without it, Chromium uses an mDNS name
            page.evaluate(SET_ANSWER_SCRIPT, source.offer_handlers["camera"](offer))
            with pytest.raises(UserError, match="offer"):
                source.offer_handlers["camera"]("m=video nonsense")
            source.source.notice = "not yet"
            wait_until(lambda: not source.notice)
            for frame in islice(frames, 5):
                assert frame.rgb.shape == (720, 1280, 3)
                assert frame.rgb[..., 1].mean() > frame.rgb[..., 0].mean() + 50  # the fake camera is green
                times_s.append(frame.time_s)
        assert times_s == sorted(set(times_s))


def test_chromium_camera_is_received_on_loopback(tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium")
    (tmp_path / "page.html").touch()
    with Namespace() as host:  # a machine with one ordinary interface; the browser's mDNS stays inside it
        host.run("ip link add lan type veth peer name other")
        host.run("ip address add 192.0.2.1/24 dev lan")
        host.run("ip link set lan up")
        host.run("ip link set other up")
        host.run("ip route add default dev lan")
        host.call(check_camera_sessions, chromium, tmp_path / "page.html")


def test_closed_source_yields_no_frames_and_rejects_offers():
    source = open_source("browser")
    source.close()
    assert list(source.frames()) == []
    with pytest.raises(UserError, match="ended"):
        source.offer_handlers["camera"]("")
