"""Debounces whether a person is in view: in an empty room, an estimator's output changes from frame to frame."""

from collections import Counter, deque
from dataclasses import replace

from streamer.metrics.frame_record import FrameRecord, StreamPoses

DEBOUNCE_WINDOW_S = 1.0  # in wall time, since in lockstep a second of the source can take a minute
MIN_STATE_FRACTION = 0.25  # of the window's frames, below which the current state is replaced
NO_PERSON_STATUSES = ("nobody", "lost_control", "unsure")  # the page displays all of them as "nobody"


class PresenceFilter:
    """`status` is "ok", "nobody", "lost_perturbed" or "swapped", or None before the first scored frame."""

    def __init__(self) -> None:
        self.status: str | None = None
        self.preview_poses: StreamPoses | None = None  # the newest frame with JPEGs, without low-confidence poses
        self.avatar_poses: StreamPoses | None = None  # keeps the last confident poses through a brief dropout
        self.is_full_body = True  # False while no knee is visible, as at a desk
        self._status_debouncer: _Debouncer[str] = _Debouncer()
        self._knee_debouncer: _Debouncer[bool] = _Debouncer()

    def add_frame(self, record: FrameRecord, poses: StreamPoses | None) -> None:
        """Update all attributes from one scored frame."""
        frame_status = "nobody" if record.status in NO_PERSON_STATUSES else record.status
        self.status = self._status_debouncer.filter_value(record.wall_s, frame_status)
        if poses is None:
            return
        if "nobody" in (frame_status, self.status):
            poses = replace(poses, control=None, perturbed=None)
        elif pose := poses.control:
            joints = zip(pose.joint_names, pose.visible, strict=True)
            is_knee_visible = any(is_visible and name.endswith("_knee") for name, is_visible in joints)
            self.is_full_body = self._knee_debouncer.filter_value(record.wall_s, is_knee_visible)
        if poses.jpegs:
            self.preview_poses = poses
        if poses.control or self.status == "nobody":
            self.avatar_poses = poses


class _Debouncer[Value]:
    """Keeps its output until that falls below MIN_STATE_FRACTION of the window, then outputs the window's mode."""

    def __init__(self) -> None:
        self._window: deque[tuple[float, Value]] = deque(maxlen=1000)

    def filter_value(self, time_s: float, value: Value) -> Value:
        if not self._window:
            self._output = value
        self._window.append((time_s, value))
        while self._window[0][0] < time_s - DEBOUNCE_WINDOW_S:
            self._window.popleft()
        counts = Counter(sample for _, sample in self._window)
        if counts[self._output] < MIN_STATE_FRACTION * len(self._window):
            self._output = counts.most_common(1)[0][0]
        return self._output
