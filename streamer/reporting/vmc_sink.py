"""Forwards a run's poses to avatar programs."""

from streamer.body.vmc import VmcSender
from streamer.metrics.frame_record import FrameRecord, StreamPoses


class VmcSink(VmcSender):
    """A sink that sends the perturbed stream's pose to the first address, and the control stream's to the second."""

    def add(self, record: FrameRecord, poses: StreamPoses | None = None) -> None:
        if poses is not None:
            self.send_poses((poses.perturbed, poses.control))
