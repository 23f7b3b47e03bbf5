"""Builds the training and held-out sets from the crops that an estimator takes of one part in videos and photos."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.geometry import Box, Crop
from streamer.metrics.frame_record import Unit
from streamer.metrics.landmarks import extract_landmarks
from streamer.metrics.measures import MEASURES
from streamer.metrics.sizes import estimate_px_per_mm
from streamer.pose import Part, Pose
from streamer.sources.registry import open_source

CONTEXT_SCALE = 1.5  # a sample's side, relative to its crop's
MAX_CROP_SIDE_PX = 384  # larger crops are downscaled
MAX_TRACKING_GAP_S = 0.25  # after a longer gap, the tracker is reset
MAX_SAMPLE_COUNT = 2000  # under 2 GB
MIN_TRAINING_SAMPLES = 100
MIN_HELD_OUT_SAMPLES = 20
REQUIREMENTS_MESSAGE = (
    f"Training needs {MIN_TRAINING_SAMPLES} images of the part (4 s of video, or as many photos in a directory), and "
    f"the "
    f"test {MIN_HELD_OUT_SAMPLES} in another video. A minute each of five people is a good start."
)
MIN_VIDEO_COUNT_FOR_VALIDATION = 3  # in the training set, from which some are set aside to choose the blend
MIN_RECORDING_COUNT = 5  # videos and photos
MIN_COVERAGE_FRACTION = 0.02  # of the training samples
COVERAGE_CHECKS: list[tuple[str, str, Callable[[Array], Array]]] = [
    ("mouth", "open mouths", lambda gaps: gaps > 0.012),
    ("eyes", "shut eyes", lambda gaps: gaps < 0.8 * np.median(gaps)),
    ("reach", "fists", lambda reach: reach < 0.09),
    ("reach", "open hands", lambda reach: reach > 0.14),
    ("left_wrist", "a raised left hand", lambda height: height > 0.5),
    ("right_wrist", "a raised right hand", lambda height: height > 0.5),
]


class TrainingSample(NamedTuple):
    """One crop, with the surrounding image that augmentation needs."""

    rgb: Rgb
    crop: Crop
    landmarks: Array | None  # (N, 2), in the pixels of `rgb`


class Clip(NamedTuple):
    """The samples of a video, or of a directory of photos."""

    path: Path
    samples: list[TrainingSample]
    start_s: float  # when the part is first in view
    measures: dict[str, list[float]]  # by the keys of `MEASURES`, in metres
    px_per_mm: float = 1  # the mean image scale at the part

    @property
    def is_video(self) -> bool:
        return not self.path.is_dir()


class DatasetSplit(NamedTuple):
    training: list[Clip]
    held_out: list[Clip]
    validation: Sequence[Clip] = ()  # to choose the blend on; disjoint from `held_out`

    @property
    def validates_on_training_clips(self) -> bool:
        return bool({clip.path for clip in self.validation} & {clip.path for clip in self.training})

    def reserve_validation_clips(self) -> DatasetSplit:
        """Return the split with the last fifth of the training videos, or else the photos, as `validation`.

        They leave `training` if it has `MIN_VIDEO_COUNT_FOR_VALIDATION` videos and keeps `MIN_TRAINING_SAMPLES`.
        """
        videos = [clip for clip in self.training if clip.is_video and len(clip.samples) >= MIN_HELD_OUT_SAMPLES]
        validation = videos[-max(len(videos) // 5, 1) :] or [clip for clip in self.training if clip.samples]
        remaining = [clip for clip in self.training if all(clip is not other for other in validation)]
        can_reserve = (
            len(videos) >= MIN_VIDEO_COUNT_FOR_VALIDATION
            and sum(len(clip.samples) for clip in remaining) >= MIN_TRAINING_SAMPLES
        )
        return DatasetSplit(remaining if can_reserve else self.training, self.held_out, validation)

    def list_coverage_gaps(self, part: Part, unit: Unit) -> list[str]:
        """Describe the poses and variety that the training clips lack, and that the result may track poorly."""
        coverage_gaps = [f"any {part} in {clip.path.name}" for clip in self.training if not clip.samples]
        for name, description, predicate in COVERAGE_CHECKS if unit == "mm" else ():
            values = [np.array(clip.measures[name]) for clip in self.training if clip.measures.get(name)]
            if values and np.concatenate([*map(predicate, values)]).mean() < MIN_COVERAGE_FRACTION:
                coverage_gaps.append(description)
        recording_count = sum(bool(clip.samples) if clip.is_video else len(clip.samples) for clip in self.training)
        return coverage_gaps + [
            f"variety: it is {recording_count} take(s), so other people and rooms may fare worse"
        ] * (recording_count < MIN_RECORDING_COUNT)


def load_dataset(clips: Sequence[Path], hold_out: Sequence[Path], estimator: Estimator, part: Part) -> DatasetSplit:
    """Read the clips and split them, never within a clip.

    Args:
        clips: Videos and directories of photos.
        hold_out: Videos to test on. If empty, the last fifth of the videos that show the part.
        estimator: The original estimator, whose tracker chooses the crops.
        part: The part to crop.

    Raises:
        UserError: If a path is missing, or either set has too few samples.
    """
    held_out_paths = {path.resolve(): path for path in hold_out}
    paths = [*({path.resolve(): path for path in clips} | held_out_paths).values()]
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"There is no video or directory of photos '{missing[0]}'.")
    if len(paths) < 2 or all(map(Path.is_dir, paths)) or any(map(Path.is_dir, hold_out)):
        raise UserError(f"Give two clips or more, since a whole video is held out to test on. {REQUIREMENTS_MESSAGE}")
    clips_by_path: dict[Path, Clip] = {}
    for path in sorted(paths, key=Path.is_dir):  # photos vary most, so they get the capacity that videos leave
        remaining_capacity = MAX_SAMPLE_COUNT - sum(len(clip.samples) for clip in clips_by_path.values())
        clips_by_path[path] = read_clip(
            path, estimator, part, max(remaining_capacity // (len(paths) - len(clips_by_path)), 50)
        )
    loaded_clips = [clips_by_path[path] for path in paths]
    videos = [clip for clip in loaded_clips if clip.is_video and len(clip.samples) >= MIN_HELD_OUT_SAMPLES]
    held_out = [clip for clip in loaded_clips if clip.path.resolve() in held_out_paths] or videos[
        -max(len(videos) // 5, 1) :
    ]
    split = DatasetSplit(
        [clip for clip in loaded_clips if all(clip is not held_out_clip for held_out_clip in held_out)], held_out
    )
    training_count = sum(len(clip.samples) for clip in split.training)
    if (
        training_count < MIN_TRAINING_SAMPLES
        or min((len(clip.samples) for clip in held_out), default=0) < MIN_HELD_OUT_SAMPLES
    ):
        counts = ", ".join(f"{len(clip.samples)} in {clip.path.name}" for clip in loaded_clips)
        raise UserError(f"Too few samples. Images of the {part}: {counts}. {REQUIREMENTS_MESSAGE}")
    return split


def read_clip(path: Path, estimator: Estimator, part: Part, max_sample_count: int) -> Clip:
    """Extract at most `max_sample_count` samples of `part`, evenly spaced over a clip of any length."""
    is_photo_directory = path.is_dir()
    stride = 1
    last_s = -math.inf
    kept_frames: dict[int, tuple[float, Pose | None, list[TrainingSample]]] = {}  # by frame
    with closing(open_source(str(path.absolute()))) as source:
        for frame_index, frame in enumerate(source.frames()):
            if frame_index % stride:
                continue
            if is_photo_directory or frame.time_s - last_s > MAX_TRACKING_GAP_S:
                track = estimator.tracker(body_only=part == "body")
            pose = track(frame.rgb, frame.time_s)
            last_s = frame.time_s
            kept_frames[frame_index] = (
                last_s,
                pose,
                [_extract_sample(frame.rgb, *entry) for entry in _iterate_crops(pose, part)] if pose else [],
            )
            if sum(max(len(samples), 1) for *_, samples in kept_frames.values()) > max_sample_count:
                stride *= 2
                kept_frames = {
                    frame_index: entry for frame_index, entry in kept_frames.items() if frame_index % stride == 0
                }
    detections = [(time_s, pose, samples) for time_s, pose, samples in kept_frames.values() if pose and samples]
    readings = {
        name: [measure.read(pose) for _, pose, _ in detections]
        for name, measure in MEASURES.items()
        if measure.part == part
    }
    measures = {
        name: [value for reading in values if reading is not None for value in reading.tolist() if math.isfinite(value)]
        for name, values in readings.items()
    }
    return Clip(
        path,
        [sample for *_, samples in detections for sample in samples],
        detections[0][0] if detections else 0,
        measures,
        fmean([scale for _, pose, _ in detections if (scale := estimate_px_per_mm(pose, part))] or [1]),
    )


def _iterate_crops(pose: Pose, part: Part) -> Iterator[tuple[Crop, Array | None]]:
    if part == "face" and pose.face_crop:
        yield pose.face_crop, pose.face_px
    elif part == "hands" and pose.hands_px is not None and any(pose.hand_crops):
        yield from ((crop, pixels) for crop, pixels in zip(pose.hand_crops, pose.hands_px, strict=True) if crop)
    elif pose.sure and part in extract_landmarks(pose, "px"):
        yield pose.crop, None  # the body crop, or that of a whole-body network


def _extract_sample(rgb: Rgb, crop: Crop, landmarks: Array | None) -> TrainingSample:
    side = max(crop.width, crop.height)
    half_side = CONTEXT_SCALE * side / 2
    box = Box(crop.x - half_side, crop.y - half_side, crop.x + half_side, crop.y + half_side).clip_to_frame(
        (rgb.shape[0], rgb.shape[1])
    )
    box = box if box.area else Box(0, 0, rgb.shape[1], rgb.shape[0])
    scale = min(MAX_CROP_SIDE_PX / side, 1)
    corner = np.array(box[:2])
    size = max(round(scale * box.width), 1), max(round(scale * box.height), 1)
    x, y = (scale * (np.array(crop[:2]) - corner)).tolist()
    return TrainingSample(
        cv2.resize(rgb[box.slices], size, interpolation=cv2.INTER_AREA),
        Crop(x, y, scale * crop.width, scale * crop.height, crop.angle),
        None if landmarks is None else scale * (landmarks - corner),
    )
