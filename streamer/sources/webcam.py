"""A local camera, read through V4L2, AVFoundation or DirectShow."""

import re
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from streamer.errors import UserError
from streamer.sources.camera import CameraSource

INPUT_FORMAT = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
HD = {"video_size": "1280x720"}
VGA = {"video_size": "640x480"}
FPS_30 = {"framerate": "30"}
MACOS_FRAME_RATES = ("30", "29.97", "25", "60", "59.94", "50", "24", "20", "15")
# Tried in order. USB carries 720p at 30 fps only as MJPEG.
# AVFoundation has no default mode: the frame rate must match one that the camera supports.
CAPTURE_MODES = {
    "v4l2": [HD | FPS_30 | {"input_format": "mjpeg"}, VGA | FPS_30, {}],
    "avfoundation": [size | {"framerate": rate} for rate in MACOS_FRAME_RATES for size in (HD, VGA, {})],
    "dshow": [HD | FPS_30, VGA | FPS_30, {}],
}
SCREEN_NAME_PATTERN = re.compile(r"Capture screen \d+")  # AVFoundation numbers the screens after the cameras


class Camera(NamedTuple):
    number: int  # the N of webcam:N
    name: str
    device: str  # FFmpeg's input name


def list_cameras() -> list[Camera]:
    """Return the local video capture devices, excluding screens, ordered by number."""
    devices = []
    with suppress(av.FFmpegError, ValueError):
        devices = [
            device
            for device in av.enumerate_input_devices(INPUT_FORMAT)
            if "video" in (device.media_types or ["video"])
        ]
    if INPUT_FORMAT == "v4l2":
        return sorted(
            Camera(int(number), device.description, device.name)
            for device in devices
            if (number := device.name.removeprefix("/dev/video")).isdecimal()
        )
    return [
        Camera(number, device.description, f"video={device.name}" if INPUT_FORMAT == "dshow" else f"{number}:none")
        for number, device in enumerate(devices)
        if not SCREEN_NAME_PATTERN.fullmatch(device.description)
    ]


def find_camera(number: int | None) -> Camera:
    """Return camera `number`, or the first camera if `number` is None. Raise `UserError` if there is none.

    On Linux an existing but unlisted device is also returned: opening it either works or reports the cause.
    """
    cameras = list_cameras()
    for camera in cameras:
        if number in (None, camera.number):
            return camera
    if INPUT_FORMAT == "v4l2" and Path(device := f"/dev/video{number or 0}").exists():
        return Camera(number or 0, device, device)
    camera_list = ", ".join(f"webcam:{camera.number} ({camera.name})" for camera in cameras)
    hint = (
        f"This machine has {camera_list}." if camera_list else "Plug one in, or use `browser` or `demo` as the source."
    )
    raise UserError(f"No camera was found{'' if number is None else f' at webcam:{number}'}. {hint}")


class WebcamSource(CameraSource):
    def __init__(self, number: int | None = None) -> None:
        self._camera = find_camera(number)
        super().__init__("webcam" if number is None else f"webcam:{number}")

    def _connect(self) -> InputContainer:
        camera = self._locate_camera()
        *preferred_modes, fallback_mode = CAPTURE_MODES[INPUT_FORMAT]
        for mode in preferred_modes:
            with suppress(av.FFmpegError):
                return self._open_device(camera, mode)
        return self._open_device(camera, fallback_mode)

    def _open_device(self, camera: Camera, mode: dict[str, str]) -> InputContainer:
        with ExitStack() as on_failure:
            container = on_failure.enter_context(av.open(camera.device, format=INPUT_FORMAT, options=mode))
            if self._locate_camera() != camera:
                raise UserError("The device list changed while the camera was being opened.")
            on_failure.pop_all()
        # AVFoundation reports no frame rate.
        self._requested_fps = float(mode["framerate"]) if INPUT_FORMAT == "avfoundation" else None
        return container

    def _locate_camera(self) -> Camera:
        """Return the camera's current device. macOS reassigns an unplugged camera's number, possibly to a screen."""
        if INPUT_FORMAT != "avfoundation":
            return self._camera
        same_name_cameras = [camera for camera in list_cameras() if camera.name == self._camera.name]
        if not same_name_cameras:
            raise UserError(f"The camera {self._camera.name} is disconnected. Plug it in again.")
        return self._camera if self._camera in same_name_cameras else same_name_cameras[0]

    def _format_error(self, error: Exception | None) -> str:
        cause = getattr(error, "strerror", "it sends no video")
        hint = {
            "v4l2": "and join the `video` group.",
            "dshow": "and allow desktop apps to use the camera, in Windows' privacy settings.",
            "avfoundation": "and allow this terminal to use the camera, in Privacy & Security. "
            f"A camera that has none of the rates {', '.join(MACOS_FRAME_RATES)} fps works as the source `browser`.",
        }[INPUT_FORMAT]
        return f"Cannot read the camera {self.name}: {cause}. Close other programs that use it, {hint}"
