"""The types that carry one frame from the source to its record. Timestamps named `*_at` are on the sender's
`time.perf_counter()`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from streamer.arrays import Rgb
from streamer.attacks.frames import PerturbedFrame
from streamer.metrics.frame_record import FrameRecord, StreamPoses, Stretch
from streamer.pipeline.metadata import FrameMetadata
from streamer.pose import GroundTruth
from streamer.sources.base import Frame

Stream = Literal["control", "floor", "perturbed"]
STREAMS: tuple[Stream, ...] = ("control", "floor", "perturbed")


def list_distinct_streams(stretch: Stretch) -> tuple[Stream, ...]:
    """Return `STREAMS`, less the floor under `--attack noise`, where it equals the perturbed stream."""
    return ("control", "perturbed") if stretch.settings.get("attack") == "noise" else STREAMS


class CapturedFrame(NamedTuple):
    """The input of `SenderStage`."""

    frame: Frame
    frame_index: int
    read_at: float
    wall_s: float  # as in `FrameRecord`


class OutgoingFrames(NamedTuple):
    """The output of `SenderStage`, and the input of a transport."""

    images: dict[Stream, Rgb]
    metadata: FrameMetadata
    source: Frame
    perturbed: PerturbedFrame


class Delivery(NamedTuple):
    """A frame's metadata as received, with the transport's timestamps."""

    metadata: FrameMetadata
    sent_at: float
    decoded_at: float


class ReceivedFrames(NamedTuple):
    """The output of a transport, and the input of `ReceiverStage`."""

    images: dict[Stream, Rgb]
    delivery: Delivery
    truth: Sequence[GroundTruth]


class ProcessedFrame(NamedTuple):
    """One frame's record with the data behind it, from a pipeline that runs in one process."""

    record: FrameRecord
    poses: StreamPoses
    frame: Frame
    sent: PerturbedFrame
    received: dict[Stream, Rgb]  # under `--attack noise`, without the floor
