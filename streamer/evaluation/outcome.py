"""What a job returns for one condition on one clip, in a form that can be stored and sent between machines."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from streamer.metrics.frame_record import FrameRecord, Stretch

TIMING_FIELDS = {"wall_s", "warm_up", "estimate_cpu_ms", "latency_ms", "started_ms"}  # not deterministic, so not stored


class Sample(NamedTuple):
    """One scored person in one frame."""

    record: FrameRecord
    is_unmatched: bool  # the frame has annotations, but none of the tracked person
    metrics: dict[str, float]  # those that `record` lacks: the errors against ground truth in mm, and LPIPS
    control_errors: dict[str, float]  # the same errors in the control stream


class ClipOutcome(BaseModel):
    """The samples and costs of one condition on one clip."""

    stretch: Stretch
    serialized_samples: list[str] = []  # as JSON text, a sample takes a fifth of the memory
    fid_features: list[tuple[list[float], list[float]]] = []  # of each sample's clean and perturbed person box
    judge_metrics: dict[str, float] = {}
    seconds: float = 0.0
    memory_gb: float = 0.0

    def add_sample(self, sample: Sample) -> None:
        """Append `sample`, without its record's `TIMING_FIELDS`."""
        fields = sample.record.model_dump(mode="json", exclude={"stretch", *TIMING_FIELDS}, exclude_defaults=True)
        self.serialized_samples.append(json.dumps([fields, *sample[1:]], separators=(",", ":")))

    def iterate_samples(self) -> Iterator[Sample]:
        """Yield the samples in the order in which they were added."""
        for fields, *other_values in map(json.loads, self.serialized_samples):
            yield Sample(FrameRecord.model_validate(fields | {"stretch": self.stretch, "wall_s": 0}), *other_values)
