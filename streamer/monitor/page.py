"""The monitor's page, and every use of NiceGUI's internals. The client's code is in web/."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from nicegui import Client, app, core, ui
from nicegui.elements.echart import EChart  # noqa: F401 (registers the ECharts bundle that charts.js imports)
from nicegui.elements.scene import Scene  # noqa: F401 (registers the three.js bundle that the avatars import)
from nicegui.events import GenericEventArguments
from starlette.types import ASGIApp

from streamer.errors import UserError
from streamer.monitor.controls import Controls
from streamer.reporting.figures import THEME_PATH

WEB_DIRECTORY = Path(__file__).parent / "web"
STYLESHEET_PATHS = (THEME_PATH, WEB_DIRECTORY / "monitor.css")
ROOT_COMPONENT = WEB_DIRECTORY / "dashboard.js"
JS_MODULES = tuple(path for path in sorted(WEB_DIRECTORY.glob("*.js")) if path != ROOT_COMPONENT)
FAVICON_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect width="16" height="16" rx="3" fill="#0f141b"/>'
    '<path d="M2 12h4l3-7 5-1" fill="none" stroke="#ff8a5c" stroke-width="2"/></svg>'
)


class Dashboard(ui.element, component=ROOT_COMPONENT, dependencies=JS_MODULES):
    """The root element of one client. It receives the feed over a separate WebSocket."""

    def __init__(self, props: dict[str, object], controls: Controls) -> None:
        super().__init__()
        self._controls = controls
        self.props.update(props)
        self.on("setting", self._handle_setting_event)

    async def _handle_setting_event(self, event: GenericEventArguments) -> None:
        name, text = map(str, event.args)
        error_message = ""
        try:
            await asyncio.to_thread(self._controls.apply_change, name, text)
        except UserError as error:
            error_message = str(error)
        self.run_method("handleChangeResult", name, text, error_message)


@asynccontextmanager
async def run_page_app(props: dict[str, object], controls: Controls) -> AsyncIterator[ASGIApp]:
    """Start NiceGUI and yield its ASGI app, whose root page is a `Dashboard` with `props` and `controls`.

    NiceGUI has one app per process, so only one page can run at a time. Its own startup routine is bypassed, because
    that creates a process pool and scans the whole heap.
    """
    if not app.config.has_run_config:
        ui.run_with(
            FastAPI(),
            title="posedrift",
            favicon=FAVICON_SVG,
            dark=True,
            language="en-US",
            tailwind=False,
            binding_refresh_interval=None,
            reconnect_timeout=30,
            message_history_length=50,
            gzip_middleware_factory=None,
        )

    @ui.page("/")
    def build_page() -> None:
        for path in STYLESHEET_PATHS:
            ui.add_css(path)
        Dashboard(props, controls)

    core.loop = asyncio.get_running_loop()
    app.start()
    try:
        yield app
    finally:
        for client in list(Client.instances.values()):
            client.delete()
        await app.stop()
