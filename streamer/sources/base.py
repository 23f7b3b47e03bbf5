"""The interface of a frame source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from streamer.arrays import Rgb
from streamer.pose import GroundTruth


@dataclass(frozen=True)
class Frame:
    rgb: Rgb  # (H, W, 3), upright and contiguous; from `open_source`, H and W are even and constant
    time_s: float  # source timestamp: starts at 0 and increases strictly, also across loops and reconnections
    truth: tuple[GroundTruth, ...] = ()  # one for each annotated person


class Source(ABC):
    name: str  # safe to print: credentials are redacted
    fps: float  # nominal frame rate; `Frame.time_s` is authoritative
    live: bool = False  # True if frames arrive in real time; otherwise the scheduler paces them
    notice: str = ""  # current status message for the user, such as a reconnection or a truncated file
    # Maps a route of the monitor's server to a function from an SDP offer to its answer.
    offer_handlers: Mapping[str, Callable[[str], str]] = MappingProxyType({})

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Yield the frames in order, from the first. A live source stops only when it is closed."""

    def end_session(self) -> None:  # noqa: B027
        """Close the WebRTC session of the most recently answered offer, if there is one."""

    def close(self) -> None:  # noqa: B027
        """Release the source and stop `frames` promptly. Thread-safe."""
