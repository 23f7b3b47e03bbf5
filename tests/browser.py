"""Headless browsers for tests. Each has a fake camera. A script error or a request to another host fails the test."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from websockets.sync.client import connect

TIMEOUT_MS = 90_000
CHROMIUM_EXECUTABLES = "chromium", "chromium-browser", "google-chrome"
# The same engine without the browser's own UI, which takes seconds of CPU time for each context.
HEADLESS_SHELL_EXECUTABLE = "chromium-headless-shell"
CHROMIUM_FLAGS = [
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
    "--allow-loopback-in-peer-connection",  # for a machine with no other interface
    "--enable-unsafe-swiftshader",  # WebGL without a GPU
    # Only WebGL runs on the emulated GPU. Chromium's own software renderer draws the rest with far less CPU time.
    "--disable-gpu-compositing",
    "--disable-gpu-rasterization",
    "--disable-accelerated-2d-canvas",
]
DISABLE_WEBGL_SCRIPT = """
    const { getContext } = HTMLCanvasElement.prototype;
    HTMLCanvasElement.prototype.getContext = function (kind, options) {
        return kind === "2d" ? getContext.call(this, kind, options) : null;
    };"""
FIREFOX_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "permissions.default.camera": 1,
    "network.proxy.type": 0,
}


@contextmanager
def launch_chromium(*flags, allow_headless_shell=True):
    playwright = pytest.importorskip("playwright.sync_api")
    names = (HEADLESS_SHELL_EXECUTABLE, *CHROMIUM_EXECUTABLES) if allow_headless_shell else CHROMIUM_EXECUTABLES
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        pytest.skip("needs Chromium or Chrome on the PATH")
    playwright.expect.set_options(timeout=TIMEOUT_MS)
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=executable, args=[*CHROMIUM_FLAGS, *flags]) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, url, size=(1366, 768), script=DISABLE_WEBGL_SCRIPT):
    """Open `url`, running `script` before the page's scripts. The default disables WebGL, to save CPU time."""
    errors = []
    requested_urls = []
    with browser.new_context(viewport={"width": size[0], "height": size[1]}) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("websocket", lambda socket: requested_urls.append(socket.url))
        page.add_init_script(script)
        page.goto(url)
        yield page
    assert not errors
    assert {urlsplit(request_url).netloc for request_url in requested_urls} <= {urlsplit(url).netloc, ""}


class FirefoxPage:
    """A tab of the system's Firefox, driven by WebDriver BiDi. Playwright drives only its own patched build."""

    def __init__(self, socket):
        self._socket = socket
        self.errors = []
        self._send_command("session.new", capabilities={})
        self._send_command("session.subscribe", events=["log.entryAdded"])
        self._context_id = self._send_command("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._send_command(
            "browsingContext.setViewport", context=self._context_id, viewport={"width": 1366, "height": 768}
        )
        self._send_command("browsingContext.navigate", context=self._context_id, url=url, wait="complete")

    def evaluate(self, expression):
        code = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        response = self._send_command(
            "script.evaluate", expression=code, target={"context": self._context_id}, awaitPromise=True
        )
        assert response["type"] == "success", response
        return json.loads(response["result"]["value"])

    def wait_for_text(self, text):
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while text not in (page_text := self.evaluate("document.body.innerText")):
            assert time.monotonic() < deadline, page_text
            time.sleep(0.2)

    def _send_command(self, method, **parameters):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(TIMEOUT_MS / 1000)))["type"] == "event":
            if message["params"]["type"] == "javascript" and "ICE failed" not in message["params"]["text"]:
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def open_firefox_page(profile_directory, url):
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("needs Firefox on the PATH")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in FIREFOX_PREFERENCES.items())
    (profile_directory / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            endpoint_url = next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
            with connect(f"{endpoint_url}/session", proxy=None, max_size=None) as socket:
                page = FirefoxPage(socket)
                page.goto(url)
                yield page
        finally:
            process.terminate()
    assert not page.errors


def read_chart_series(page, series_id="body"):
    """Return the values of a series of the monitor's chart, such as "body" or "body-floor". None is a gap."""
    return page.evaluate(
        """async (seriesId) => {
        const { echarts } = await import("nicegui-echart");
        const { series } = echarts.getInstanceByDom(document.getElementById("drift-chart")).getOption() ?? {};
        return series?.find(({ id }) => id === seriesId)?.data.map(([time, value]) => value) ?? [];
    }""",
        series_id,
    )


def wait_until(page, condition):
    deadline = time.monotonic() + 2 * TIMEOUT_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, page.locator("body").inner_text()
        page.wait_for_timeout(100)
