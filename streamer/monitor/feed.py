"""Stores the latest state of a run, and sends each WebSocket client the updates that it has not received.

A client requests a message only after it has rendered the previous one, so nothing is queued for a slow client. Poses
are retargeted only for the request "poses", which a client sends when its avatars are ready for an update.
"""

import asyncio
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect

from streamer.metrics.frame_record import SCORED, FrameRecord, StreamPoses, Stretch
from streamer.metrics.summary import Summarizer
from streamer.monitor.avatars import AvatarRetargeter
from streamer.monitor.controls import Controls
from streamer.monitor.messages import FinalResult, serialize_chart_sample, serialize_preview, serialize_run
from streamer.monitor.presence import PresenceFilter

MAX_SAMPLE_COUNT = 3600  # the chart's window of one minute, at 60 fps
MIN_MESSAGE_INTERVAL_S = 1 / 15
METRICS_INTERVAL_S = 1.0
IDLE_TIMEOUT_S = 3.0  # after which a run without records is waiting, and a client without requests is inactive
POSES_REQUEST = "poses"
DEFAULT_REQUEST = "next"
STATUS_LEVELS_AND_TEXTS = {
    "ok": ("steady", "Running"),
    "nobody": ("unclear", "Nobody is clearly in view"),
    "lost_perturbed": ("lost", "The perturbed stream has lost the person"),
    "swapped": ("lost", "The two streams follow different people"),
}


@dataclass
class _ClientState:
    """What has been sent to one client."""

    sample_count: int = 0
    stretch_index: int = 0
    next_metrics_time_s: float = 0.0
    preview_poses: StreamPoses | None = None
    avatar_poses: StreamPoses | None = None


class Feed:
    """The run's thread calls `add_frame` and sets the attributes. The server's event loop calls `serve_client`."""

    def __init__(self, summarizer: Summarizer, controls: Controls) -> None:
        self.notice = ""
        self.refusal = ""  # why the latest WHIP offer was refused
        self.run_info: dict[str, str] = {}
        self.result: FinalResult | None = None
        self.has_ended = False
        self.client_count = 0
        self._summarizer = summarizer
        self._controls = controls
        self._presence = PresenceFilter()
        self._stretch = Stretch()
        self._lock = threading.Lock()
        self._samples: deque[dict[str, object]] = deque(maxlen=MAX_SAMPLE_COUNT)
        self._total_sample_count = 0  # including those that `_samples` has evicted
        self._last_record_time_s = -IDLE_TIMEOUT_S
        self._last_request_time_s = -IDLE_TIMEOUT_S

    def add_frame(self, record: FrameRecord, poses: StreamPoses | None) -> None:
        self._last_record_time_s = time.monotonic()
        self._stretch = record.stretch
        if record.status in SCORED:
            self._presence.add_frame(record, poses)
            with self._lock:
                self._samples.append(serialize_chart_sample(record))
                self._total_sample_count += 1

    @property
    def has_active_client(self) -> bool:
        return self.client_count > 0 and time.monotonic() - self._last_request_time_s < IDLE_TIMEOUT_S

    async def serve_client(self, retargeter: AvatarRetargeter, socket: WebSocket) -> None:
        """Answer the requests on `socket` until the client disconnects or the run ends."""
        await socket.accept()
        self.client_count += 1
        try:
            with suppress(WebSocketDisconnect):
                await self._answer_requests(retargeter, socket)
        finally:
            self.client_count -= 1

    async def _answer_requests(self, retargeter: AvatarRetargeter, socket: WebSocket) -> None:
        client = _ClientState()
        while request := await self._receive_request(socket):
            self._last_request_time_s = time.monotonic()
            await asyncio.sleep(MIN_MESSAGE_INTERVAL_S)
            while not self._has_update(client):
                await asyncio.sleep(MIN_MESSAGE_INTERVAL_S / 2)
            has_ended = self.has_ended
            include_poses = has_ended or request == POSES_REQUEST
            await socket.send_bytes(self._build_message(client, has_ended, retargeter if include_poses else None))
            if has_ended:
                await socket.close()
                return

    def _has_update(self, client: _ClientState) -> bool:
        has_new_samples = client.sample_count != self._total_sample_count
        return has_new_samples or time.monotonic() >= client.next_metrics_time_s or self.has_ended

    async def _receive_request(self, socket: WebSocket) -> str | None:
        """Return the next request, or None if the client disconnected.

        A hidden tab sends no requests, so the end of the run counts as one.
        """
        receive_task = asyncio.ensure_future(socket.receive())
        try:
            while not (await asyncio.wait([receive_task], timeout=0.2))[0]:
                if self.has_ended:
                    return DEFAULT_REQUEST
        finally:
            receive_task.cancel()
        message = receive_task.result()
        return message.get("text") or DEFAULT_REQUEST if message["type"] == "websocket.receive" else None

    def _build_message(self, client: _ClientState, has_ended: bool, retargeter: AvatarRetargeter | None) -> bytes:
        """Return one line of JSON followed by the JPEGs that it lists, and record in `client` what was included."""
        presence = self._presence
        stretch = self._stretch
        with self._lock:
            samples = list(islice(reversed(self._samples), self._total_sample_count - client.sample_count))[::-1]
            client.sample_count = self._total_sample_count
        message: dict[str, object] = {"samples": samples, "status": self._serialize_status(has_ended)}
        if has_ended or client.stretch_index != stretch.index or time.monotonic() >= client.next_metrics_time_s:
            client.stretch_index = stretch.index
            client.next_metrics_time_s = time.monotonic() + METRICS_INTERVAL_S
            result = self.result
            summary = result.summary if result else self._summarizer.compute_summary()
            message["run"] = serialize_run(summary, self.run_info, result)
        message["controls"] = self._controls.serialize_controls(stretch.settings)
        jpegs = {}
        if (poses := presence.preview_poses) and poses is not client.preview_poses:
            message["preview"] = serialize_preview(poses)
            jpegs = poses.jpegs
            client.preview_poses = poses
        poses = presence.avatar_poses
        if retargeter and stretch.unit == "mm" and poses and poses is not client.avatar_poses:
            message["avatars"] = retargeter.retarget_poses(poses) | {"is_full_body": presence.is_full_body}
            client.avatar_poses = poses
        return b"".join([to_json(message, inf_nan_mode="null"), b"\n", *jpegs.values()])

    def _serialize_status(self, has_ended: bool) -> dict[str, object]:
        is_receiving = time.monotonic() - self._last_record_time_s < IDLE_TIMEOUT_S
        if has_ended:
            level, text = "unclear", "The run has ended"
        elif self.notice:
            level, text = "waiting", self.notice
        elif is_receiving and self._presence.status:
            level, text = STATUS_LEVELS_AND_TEXTS[self._presence.status]
        else:
            level, text = "waiting", "Waiting for frames"
        return {
            "level": level,
            "text": text,
            "refusal": self.refusal,
            "is_receiving": is_receiving,
            "is_preparing": bool(self.notice) and not has_ended and self._presence.status is None,
            "has_ended": has_ended,
        }
