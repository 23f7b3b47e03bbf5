"""The metadata that accompanies each frame, and the records of dropped frames that follow from it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from streamer.attacks.stats import AttackStats
from streamer.errors import UserError
from streamer.geometry import Box
from streamer.metrics.frame_record import FrameRecord, SenderSection, Stretch
from streamer.metrics.link_quality import LUMA_SAMPLE_COUNT
from streamer.pose import HIPS, LIMBS, GroundTruth

MAX_PEOPLE = 4
MAX_GAP_FRAMES = 100_000  # about an hour


class CompactTruth(BaseModel):
    """A person's ground truth, reduced to the joints that are scored."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    limbs: Annotated[dict[str, tuple[float, float, float]], Field(min_length=len(HIPS))]
    box: tuple[float, float, float, float]
    person: int = 0

    @classmethod
    def from_truth(cls, truth: GroundTruth) -> Self:
        joints = zip(truth.joint_names, truth.joints.astype(float).round(7).tolist(), strict=True)
        return cls(limbs={name: point for name, point in joints if name in LIMBS}, box=truth.box, person=truth.person)

    def to_truth(self) -> GroundTruth:
        return GroundTruth(tuple(self.limbs), np.array(list(self.limbs.values())), Box(*self.box), person=self.person)


class FrameMetadata(BaseModel):
    """Used only for scoring: the estimator, the defense and the alarm never see it."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    sent: SenderSection
    read_at: float  # on the sender's `time.perf_counter()`, as are the other timestamps
    hold_s: float = 0  # spent in the delay buffer, between `read_at` and `perturb_started_at`
    perturb_started_at: float
    perturb_ended_at: float
    ready_at: float  # when `SenderStage` finished
    fps: float = Field(gt=0, le=1000)
    stretch_start: int = 0  # the index of the stretch's first frame
    previous_totals: AttackStats = AttackStats()  # over all earlier frames, so that a dropped frame keeps its counts
    source_luma: bytes = Field(min_length=LUMA_SAMPLE_COUNT, max_length=LUMA_SAMPLE_COUNT)
    people: list[CompactTruth] = []  # only over WebRTC; the other transports pass the ground truth on in full

    def compute_totals(self) -> AttackStats:
        """Return the attack's counts up to and including this frame."""
        counts = {name: getattr(self.sent, name) for name in vars(self.previous_totals)}
        return self.previous_totals + AttackStats(**counts)

    def with_stretch(self, stretch: Stretch) -> Self:
        return self.model_copy(update={"sent": self.sent.model_copy(update={"stretch": stretch})})


def create_dropped_records(
    previous: FrameMetadata | None, current: FrameMetadata, *, warm_up: bool = False
) -> Iterator[FrameRecord]:
    """Yield a record for each frame between two received frames.

    Args:
        previous: The metadata of the last frame before the gap. None at the start of the stream.
        current: That of the first frame after it.
        warm_up: The records' `warm_up`.

    Yields:
        Records with evenly spaced times, among which the attack's counts during the gap are divided evenly.
    """
    end = current.sent
    start = previous.sent if previous else SenderSection(frame=-1, time_s=0, wall_s=0, stretch=end.stretch)
    frame_indices = range(start.frame + 1, end.frame)
    if len(frame_indices) > MAX_GAP_FRAMES:
        raise UserError(f"More than {MAX_GAP_FRAMES} frames in a row were lost. Check the link, and run again.")
    if not frame_indices:
        return
    old_totals = asdict(previous.compute_totals() if previous else AttackStats())
    new_totals = asdict(current.previous_totals)
    old_part_steps = old_totals.pop("part_steps")
    new_part_steps = new_totals.pop("part_steps")
    origin = max(start.frame, 0)
    for offset, frame_index in enumerate(frame_indices):
        fraction = (frame_index - origin) / (end.frame - origin)
        yield FrameRecord(
            frame=frame_index,
            time_s=start.time_s + fraction * (end.time_s - start.time_s),
            wall_s=start.wall_s + fraction * (end.wall_s - start.wall_s),
            status="dropped",
            warm_up=warm_up,
            stretch=end.stretch if frame_index >= current.stretch_start else start.stretch,
            part_steps=_divide_increase(old_part_steps, new_part_steps, offset, len(frame_indices)),
            **_divide_increase(old_totals, new_totals, offset, len(frame_indices)),
        )


def _divide_increase(old: dict[Any, int], new: dict[Any, int], index: int, count: int) -> dict[Any, Any]:
    """Return part `index` of `count` nearly equal integer parts of each total's increase."""
    return {name: (total - old.get(name, 0) + index) // count for name, total in new.items()}
