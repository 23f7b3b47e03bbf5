"""Measures one stream's latency between two processes, over the relay or stock aiortc at the same bitrate."""

import asyncio
import multiprocessing
import time
from fractions import Fraction
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Literal

import av
import cv2
import numpy as np
from aiortc import MediaStreamTrack
from aiortc.codecs import h264
from aiortc.mediastreams import MediaStreamError

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.geometry import Size
from streamer.relay.peer import LOOPBACK, Peer
from streamer.relay.receiver import Pair, Receiver
from streamer.relay.sender import RTP_CLOCK_HZ, Sender, add_h264_track

FPS = 30
WARM_UP_FRAMES = 15
TIMEOUT_S = 60


def measure_link_latency(
    size: Size, bitrate: int, frame_count: int, link: Literal["loopback", "network", "stock"]
) -> list[float]:
    """Measure the latency from an RGB frame being ready to its being decoded.

    A frame is rendered when it is due or, if the encoder is late, when the encoder requests it, so queueing time is
    excluded.

    Args:
        size: The frame's (height, width).
        bitrate: In bits per second.
        frame_count: The number of frames to measure, after `WARM_UP_FRAMES`.
        link: The relay with large packets (`loopback`) or MTU-sized ones (`network`), or `stock` aiortc.

    Returns:
        Each frame's latency in milliseconds.
    """
    context = multiprocessing.get_context("spawn")
    signalling, remote_signalling = context.Pipe()
    total_count = WARM_UP_FRAMES + frame_count
    result_pipes = [context.Pipe(duplex=False) for _ in range(2)]
    targets = (
        (_run_stock_sender, _run_stock_receiver)
        if link == "stock"
        else (partial(_run_relay_sender, link == "loopback"), _run_relay_receiver)
    )
    processes = [
        context.Process(
            target=targets[0], args=(signalling, result_pipes[0][1], size, bitrate, total_count), daemon=True
        ),
        context.Process(target=targets[1], args=(remote_signalling, result_pipes[1][1], total_count), daemon=True),
    ]
    for process in processes:
        process.start()
    try:
        ready_at, decoded_at = (_receive_with_timeout(reader, TIMEOUT_S + total_count) for reader, _ in result_pipes)
    finally:
        for process in processes:
            process.terminate()
            process.join()
    return [1000 * (decoded_at[index] - ready_at[index]) for index in sorted(decoded_at) if index >= WARM_UP_FRAMES]


def _receive_with_timeout(pipe: Connection, timeout_s: float = TIMEOUT_S) -> Any:
    if not pipe.poll(timeout_s):
        raise UserError(f"The relay benchmark timed out after {timeout_s} s. Run it again on a less busy machine.")
    return pipe.recv()


class PanningTexture:
    """A panning texture with detail at several scales, paced like a camera."""

    def __init__(self, size: Size) -> None:
        self._height, self._width = size
        rng = np.random.default_rng(0)
        canvas = (2 * self._width, self._height)
        layers = (
            rng.normal(0, deviation, (self._height // cell + 1, 2 * self._width // cell + 1, 3))
            for cell, deviation in ((64, 40), (16, 16), (4, 6))
        )
        texture = sum(cv2.resize(layer.astype(np.float32), canvas, interpolation=cv2.INTER_CUBIC) for layer in layers)
        self._texture = np.clip(128 + texture, 0, 255).astype(np.uint8)
        self._due_at = 0.0
        self.ready_at: dict[int, float] = {}

    def schedule_next_frame(self) -> float:
        """Advance the schedule by one frame, and return the seconds until that frame is due."""
        now = time.perf_counter()
        self._due_at = max(self._due_at + 1 / FPS, now)
        return self._due_at - now

    def render_frame(self, index: int) -> Rgb:
        """Return the frame at `index`, and record in `ready_at` when it was ready."""
        left = abs(3 * index % (2 * self._width) - self._width)
        rgb: Rgb = self._texture[:, left : left + self._width].copy()
        self.ready_at[index] = time.perf_counter()
        return rgb


def _run_relay_sender(
    large_packets: bool, signalling: Connection, result: Connection, size: Size, bitrate: int, total_count: int
) -> None:
    scene = PanningTexture(size)
    sender = Sender(bitrate=bitrate, fps=FPS, streams=("perturbed",), large_packets=large_packets)
    signalling.send(sender.offer())
    sender.connect(_receive_with_timeout(signalling))
    for index in range(total_count):
        time.sleep(scene.schedule_next_frame())
        rgb = scene.render_frame(index)
        sender.send(index, rgb, rgb)
    result.send(scene.ready_at)
    time.sleep(TIMEOUT_S)


def _run_relay_receiver(signalling: Connection, result: Connection, total_count: int) -> None:
    decoded_at = {}

    def record_decode_time(pair: Pair) -> None:
        decoded_at[pair.frame_id] = time.perf_counter()
        if pair.frame_id == total_count - 1:
            result.send(decoded_at)

    signalling.send(Receiver(on_pair=record_decode_time).answer(_receive_with_timeout(signalling)))
    time.sleep(TIMEOUT_S + total_count)


class TextureTrack(MediaStreamTrack):
    """Feeds `scene` to stock aiortc, and sends its `ready_at` times to `result` after the last frame."""

    kind = "video"

    def __init__(self, scene: PanningTexture, total_count: int, result: Connection) -> None:
        super().__init__()
        self._scene = scene
        self._indices = iter(range(total_count))
        self._result = result

    async def recv(self) -> av.VideoFrame:
        await asyncio.sleep(self._scene.schedule_next_frame())
        index = next(self._indices, None)
        if index is None:
            self._result.send(self._scene.ready_at)
            raise MediaStreamError
        frame = av.VideoFrame.from_ndarray(self._scene.render_frame(index), format="rgb24")
        frame.pts = index * RTP_CLOCK_HZ // FPS
        frame.time_base = Fraction(1, RTP_CLOCK_HZ)
        return frame


def _run_stock_sender(signalling: Connection, result: Connection, size: Size, bitrate: int, total_count: int) -> None:
    h264.DEFAULT_BITRATE = h264.MIN_BITRATE = h264.MAX_BITRATE = bitrate  # aiortc has no per-connection option
    peer = Peer(LOOPBACK)

    async def create_offer() -> str:
        add_h264_track(peer.connection, TextureTrack(PanningTexture(size), total_count, result))
        return await peer.create_local_description()

    signalling.send(peer.run(create_offer()))
    peer.run(peer.accept_remote_description(_receive_with_timeout(signalling), "answer"))
    time.sleep(TIMEOUT_S + total_count)


def _run_stock_receiver(signalling: Connection, result: Connection, total_count: int) -> None:
    peer = Peer(LOOPBACK)
    peer.run(peer.accept_remote_description(_receive_with_timeout(signalling), "offer"))
    signalling.send(peer.run(peer.create_local_description()))

    async def receive_frames() -> dict[int, float]:
        track = peer.connection.getReceivers()[0].track
        decoded_at = dict[int, float]()
        while total_count - 1 not in decoded_at:
            frame = await track.recv()
            assert isinstance(frame, av.VideoFrame) and frame.time is not None
            decoded_at[round(frame.time * FPS)] = time.perf_counter()
        return decoded_at

    result.send(peer.run(receive_frames()))
