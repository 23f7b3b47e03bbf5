"""Opens the data set that the user specified, and reads the frames of its clips."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from streamer.arrays import Rgb
from streamer.datasets import ubody
from streamer.datasets.dataset import Annotations, Dataset, Recording
from streamer.datasets.joint_annotation import JointAnnotation
from streamer.datasets.threedpw import read_threedpw
from streamer.errors import UserError
from streamer.relay.urls import redact_urls
from streamer.sources.base import Frame, Source
from streamer.sources.demo import CLIP_DIRECTORY
from streamer.sources.normalized import NormalizedSource
from streamer.sources.registry import is_demo, open_source

DATASET_SYNTAX = "demo, 3dpw:ROOT, ubody:ROOT, demo:webcam, or video files"
VIDEO_DATASETS = ("demo", "videos")  # their frames depend on --max-side and --fps


@dataclass(frozen=True)
class VideoFrames:
    """The frames of a finite source of `run`, scaled and subsampled as `run` does."""

    source: str
    max_side: int
    max_fps: float | None
    fps: float

    def iterate_frames(self, indices: Sequence[int]) -> Iterator[tuple[int, Frame]]:
        """Yield (index, frame) for each of the ascending `indices`."""
        requested = set(indices)
        with closing(open_source(self.source, max_side=self.max_side, fps=self.max_fps)) as source:
            frames = islice(enumerate(source.frames()), indices[-1] + 1)
            yield from ((index, frame) for index, frame in frames if index in requested)

    def read(self, indices: Sequence[int], /) -> Iterator[tuple[int, Rgb]]:
        return ((index, frame.rgb) for index, frame in self.iterate_frames(indices))

    def list_files(self, indices: Sequence[int], /) -> list[Path]:
        return [CLIP_DIRECTORY if is_demo(self.source) else Path(self.source)]


def open_dataset(
    specs: Sequence[str], stride: int | None, max_side: int, fps: float | None = None, first: int | None = None
) -> Dataset:
    """Open a data set, and mark the frames that can be scored.

    Args:
        specs: One of demo, demo:webcam, 3dpw:ROOT and ubody:ROOT, or any number of videos and image directories.
        stride: Only every `stride`th frame can be scored. None selects the data set's default.
        max_side: For videos, the maximum side length in pixels.
        fps: For videos, the maximum frame rate.
        first: Truncate each recording after this many frames.
    """
    scheme, _, location = specs[0].strip().partition(":")
    if len(specs) == 1 and scheme.lower() in ("3dpw", "ubody") and location:
        if fps:
            raise UserError("--fps is for videos. To score fewer frames of a data set, give --stride.")
        root = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111
        is_ubody = scheme.lower() == "ubody"
        dataset = ubody.read_ubody(root, stride or ubody.STRIDE) if is_ubody else read_threedpw(root, stride or 1)
    elif len(specs) == 1 and is_demo(specs[0]):
        name = specs[0].strip().lower()
        dataset = Dataset("demo", "the rendered body's joints", stride or 1)
        _add_video(dataset, name, name, max_side, fps, first)
    else:
        dataset = Dataset("videos", "none, so drift stands in for error", stride or 1)
        paths = list(dict.fromkeys(map(_resolve_existing_path, specs)))
        name_counts = Counter(path.name for path in paths)
        for path in paths:
            name = os.fsencode(path.name if name_counts[path.name] == 1 else path).decode(errors="replace")
            _add_video(dataset, name, str(path), max_side, fps, first)
    _apply_stride(dataset, first)
    if not dataset.recordings:
        skipped = ", ".join(f"{count} {reason}" for reason, count in dataset.skipped.items()) or "nothing"
        raise UserError(f"{specs[0]} has nothing to score (skipped: {skipped}). Check its layout in docs/paper.md.")
    return dataset


def _resolve_existing_path(spec: str) -> Path:
    path = os.path.expanduser(spec)  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        raise UserError(f"There is no file {redact_urls(spec)!r:.200}. A data set is one of {DATASET_SYNTAX}.")
    return Path(path).resolve()


def _add_video(dataset: Dataset, name: str, spec: str, max_side: int, fps: float | None, first: int | None) -> None:
    with closing(open_source(spec, max_side=max_side, fps=fps)) as source:
        annotations: Annotations = {
            index: [JointAnnotation(*person) for person in enumerate(frame.truth)]
            for index, frame in enumerate(islice(source.frames(), first))
        }
        if source.notice:
            dataset.notes.append(f"{name}: {source.notice}.")
        dataset.recordings.append(Recording(name, name, VideoFrames(spec, max_side, fps, source.fps), annotations))


def _apply_stride(dataset: Dataset, first: int | None) -> None:
    """Set each recording's `scored` to the multiples of the stride, and drop the recordings that have none."""
    stride = 1 if dataset.name == "ubody" else dataset.stride  # UBody's reader has already applied it
    recordings = []
    for recording in dataset.recordings:
        indices = list(recording.annotations)[:first]
        skipped_count = sum(len(recording.annotations[index]) or 1 for index in indices if index % stride)
        dataset.skipped += Counter({"between strides": skipped_count})
        if scored := [index for index in indices if index % stride == 0]:
            recordings.append(replace(recording, scored_indices=scored))
    dataset.recordings = recordings


def iterate_clip_frames(clip: Recording, lead_in: int, max_side: int) -> Iterator[tuple[int, Frame]]:
    """Yield (index, frame) for each frame of `get_frame_range(clip, lead_in)`, scaled to `max_side` as `run` does."""
    indices = get_frame_range(clip, lead_in)
    if isinstance(clip.frame_reader, VideoFrames):
        return clip.frame_reader.iterate_frames(indices)
    source = _AnnotatedImageSource(clip, indices)
    fitted = NormalizedSource(source, max_side=max_side, fps=None, loop=False)
    return ((source.current_index, frame) for frame in fitted.frames())


def get_frame_range(clip: Recording, lead_in: int) -> range:
    """Return the frame indices from `lead_in` frames before the clip's first scored frame to its last."""
    return range(max(clip.scored_indices[0] - lead_in, 0), clip.scored_indices[-1] + 1)


class _AnnotatedImageSource(Source):
    def __init__(self, clip: Recording, indices: range) -> None:
        self.name = clip.name
        self.fps = clip.frame_reader.fps
        self.current_index = -1  # of the frame yielded last
        self._clip = clip
        self._indices = indices

    def frames(self) -> Iterator[Frame]:
        for index, rgb in self._clip.frame_reader.read(self._indices):
            self.current_index = index
            people = self._clip.annotations.get(index, ())
            yield Frame(rgb, index / self.fps, tuple(person.get_ground_truth() for person in people))
