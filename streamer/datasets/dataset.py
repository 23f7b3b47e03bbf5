"""The common representation of all datasets: recordings with per-frame annotations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from streamer.arrays import Rgb
from streamer.datasets.threedpw_sequence import read_image
from streamer.geometry import Box
from streamer.pose import GroundTruth, Pose


class AnnotatedPerson(Protocol):
    """One annotated person in one frame."""

    @property
    def identity(self) -> int: ...

    @property
    def box(self) -> Box: ...

    def get_ground_truth(self) -> GroundTruth:
        """Return the ground-truth joints and bounding box."""

    def compute_errors(self, pose: Pose, control: Pose) -> dict[str, float | None]:
        """Measure `pose` against the ground truth.

        Args:
            pose: The estimate to score.
            control: The control stream's estimate. Only the limb joints visible in it count.

        Returns:
            Errors in mm by metric name; None if no point of that metric's part is in the frame.
        """


Annotations = dict[int, Sequence[AnnotatedPerson]]  # by frame index, in ascending order


class FrameReader(Protocol):
    """Reads a recording's frames by index."""

    @property
    def fps(self) -> float: ...

    def read(self, indices: Sequence[int]) -> Iterator[tuple[int, Rgb]]:
        """Yield (index, RGB image) for each of `indices` that exists."""

    def list_files(self, indices: Sequence[int]) -> list[Path]:
        """Return the files from which the frames at `indices` are read."""


@dataclass(frozen=True)
class ImageFiles:
    """A `FrameReader` for numbered image files, such as image_00000.jpg."""

    directory: Path
    prefix: str
    digits: int
    suffix: str
    fps: float = 30.0

    def get_path(self, index: int) -> Path:
        return self.directory / f"{self.prefix}{index:0{self.digits}}{self.suffix}"

    def list_files(self, indices: Sequence[int]) -> list[Path]:
        return list(map(self.get_path, indices))

    def read(self, indices: Sequence[int]) -> Iterator[tuple[int, Rgb]]:
        for index in indices:
            if self.get_path(index).is_file():
                yield index, read_image(self.get_path(index))


@dataclass(frozen=True)
class Recording:
    """One continuous video and its annotations."""

    name: str
    group: str  # recordings in the same group are not statistically independent
    frame_reader: FrameReader
    annotations: Annotations  # an entry for each scorable frame; the entries are empty without ground truth
    scored_indices: list[int] = field(default_factory=list)  # indices of the frames selected for scoring


@dataclass
class Dataset:
    """A dataset's recordings, and a record of how they were read."""

    name: str  # demo, 3dpw, ubody or videos
    truth: str  # description of the ground truth's origin, shown in reports
    stride: int
    recordings: list[Recording] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # number of excluded annotations, by reason
    notes: list[str] = field(default_factory=list)
    model_files: list[Path] = field(default_factory=list)  # the body models used to compute the ground truth
