"""Exports one stream of a stored run as BVH."""

from dataclasses import replace
from pathlib import Path

from streamer.body.bvh import write_bvh
from streamer.errors import UserError
from streamer.pose import Pose
from streamer.reporting.export.frame_clock import FrameClock
from streamer.runtime.files import write_atomically
from streamer.storage.poses import StoredFrame
from streamer.storage.run_reader import StoredRun


def export_bvh(run: StoredRun, stream: str, path: Path) -> str:
    """Write the motion of the "control" or "perturbed" `stream` to `path`, and return a description of the file."""
    if path.resolve().parent == run.path.resolve() and path.exists() and path.suffix.lower() != ".bvh":
        raise UserError(f"{path} belongs to the run. Give --bvh a name that ends in .bvh.")
    clock = FrameClock(record.time_s for record in run.read_records())
    frame_indices = []
    detection_count = 0
    for frame in run.read_poses():
        frame_indices.append(clock.get_frame_index(frame.time_s))
        detection_count += frame.poses[stream] is not None
    if not detection_count:
        raise UserError(f"Nobody was detected in the {stream} stream of {run.path}, so it has no motion to export.")
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="ascii") as file:
        poses = (_get_pose_with_jaw(frame, stream) for frame in run.read_poses())
        write_bvh(file, frame_indices, clock.frame_time_s, poses)
    length = f"{frame_indices[-1] + 1:,} frames" if frame_indices[-1] else "1 frame"
    return f"{length} of the {stream} stream at {1 / clock.frame_time_s:.4g} fps"


def _get_pose_with_jaw(frame: StoredFrame, stream: str) -> Pose | None:
    """Return the pose with the stored jaw weight as a blendshape, since the face mesh is not stored by default."""
    pose = frame.poses[stream]
    return pose and replace(pose, blendshapes={"jawOpen": frame.expressions[stream].get("jaw", 0.0)})
