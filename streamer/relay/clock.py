"""Another machine's `time.perf_counter()`, estimated from round trips."""

import time
from collections import deque

MAX_SAMPLE_COUNT = 30


class RemoteClock:
    """Estimates the offset from the fastest recent round trip. The error is at most half of that trip."""

    def __init__(self) -> None:
        self.offset_s = 0.0
        self.samples: deque[tuple[float, float]] = deque(
            maxlen=MAX_SAMPLE_COUNT
        )  # (round-trip time, offset) in seconds

    def add_sample(self, request_time_s: float, remote_time_s: float, response_time_s: float) -> None:
        """Add a round trip. `remote_time_s` is on the remote clock, and the other two times on the local one."""
        self.samples.append((response_time_s - request_time_s, remote_time_s - (request_time_s + response_time_s) / 2))
        round_trip_s, offset_s = min(self.samples)
        # An offset within the error bound is taken as zero, so that it is exact between processes of one machine.
        self.offset_s = 0.0 if abs(offset_s) <= round_trip_s / 2 else offset_s

    def get_time(self) -> float:
        """Return the current time on the remote clock, in seconds."""
        return time.perf_counter() + self.offset_s
