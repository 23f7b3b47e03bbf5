# /// script
# requires-python = ">=3.11,<3.13"  # MediaPipe 0.10.21 has no wheel for a later Python
# dependencies = ["av>=19.2,<20", "mediapipe==0.10.21", "numpy<2", "opencv-python-headless"]
#
# [tool.uv]
# exclude-dependencies = ["jax", "jaxlib", "opencv-contrib-python", "sentencepiece"]  # Holistic needs none of them
# ///
"""Score a recorded run with Google's stock MediaPipe Holistic, and print one JSON object.

    uv run scripts/score_run.py RUN_DIRECTORY
    posedrift eval CLIP... --judge 'uv run scripts/score_run.py'

The script imports nothing from posedrift, so its figures are an independent check. Each compares perturbed.mkv with
control.mkv, and is null if no frame has that part in both. docs/evaluation.md lists the keys.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

VIDEO_FILENAMES = ("control.mkv", "perturbed.mkv")
LIMB_INDICES = [11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]  # shoulders, elbows, wrists, hips, knees, ankles
HIP_INDICES = [23, 24]
MIN_VISIBILITY = 0.5
FINGERTIP_PAIRS = [(0, 8), (0, 12), (0, 16), (0, 20)]  # the wrist and each fingertip but the thumb's
LIP_PAIRS = [(13, 14)]
LID_PAIRS = [(159, 145), (386, 374)]
# Holistic gives hands and face only in image coordinates. These distances convert them to millimeters.
PALM_PAIRS = [(0, 9)]  # the wrist and the middle knuckle
PALM_LENGTH_MM = 90
EYE_CORNER_PAIRS = [(33, 263)]
EYE_CORNER_DISTANCE_MM = 90
METRIC_NAMES = (
    *("drift_mm", "body_lost"),
    *("hands_drift_mm", "reach_mm", "hands_lost"),
    *("face_drift_mm", "mouth_mm", "eyes_mm", "face_lost"),
)
Samples = Iterator[tuple[str, float]]  # a name from `METRIC_NAMES`, and its value in one frame


class Landmarks(NamedTuple):
    """Holistic's output for one frame. A part that was not detected is None."""

    body: np.ndarray | None  # (33, 4): x, y and z in meters, and the visibility
    left_hand: np.ndarray | None  # (21, 3), in pixels
    right_hand: np.ndarray | None
    face: np.ndarray | None  # (468, 3), in pixels


def convert_landmarks(landmark_list: Any, scale: tuple[float, ...]) -> np.ndarray | None:
    """Return (N, len(scale)): the first of each landmark's x, y, z and visibility, multiplied by `scale`."""
    if landmark_list is None:
        return None
    values = np.array([(point.x, point.y, point.z, point.visibility) for point in landmark_list.landmark])
    return values[:, : len(scale)] * scale


def track_video(path: Path) -> Iterator[Landmarks]:
    """Yield the landmarks of each frame of the video at `path`, from a new Holistic tracker without smoothing."""
    from mediapipe.python.solutions.holistic import Holistic

    with av.open(str(path.absolute())) as container, Holistic(smooth_landmarks=False) as holistic:
        for frame in container.decode(video=0):
            result = holistic.process(frame.to_ndarray(format="rgb24"))
            pixel_scale = (frame.width, frame.height, frame.width)
            yield Landmarks(
                convert_landmarks(result.pose_world_landmarks, (1, 1, 1, 1)),
                convert_landmarks(result.left_hand_landmarks, pixel_scale),
                convert_landmarks(result.right_hand_landmarks, pixel_scale),
                convert_landmarks(result.face_landmarks, pixel_scale),
            )


def compute_mean_norm(vectors: np.ndarray) -> float:
    """Return the mean Euclidean norm of `vectors`, (N, 3)."""
    return float(np.linalg.norm(vectors, axis=1).mean())


def compute_pair_distance(points: np.ndarray, pairs: list[tuple[int, int]]) -> float:
    """Return the mean distance between the rows of `points`, (N, 3), that each of `pairs` indexes."""
    return compute_mean_norm(np.array([points[first] - points[second] for first, second in pairs]))


def compute_pair_change(control: np.ndarray, perturbed: np.ndarray, pairs: list[tuple[int, int]]) -> float:
    """Return the signed change of `compute_pair_distance` from `control` to `perturbed`."""
    return compute_pair_distance(perturbed, pairs) - compute_pair_distance(control, pairs)


def score_body(control: np.ndarray, perturbed: np.ndarray) -> Samples:
    """Yield the drift of the hip-centered limb joints that are visible in `control`."""
    offsets = perturbed[:, :3] - control[:, :3]
    offsets -= offsets[HIP_INDICES].mean(0)
    if visible_indices := [index for index in LIMB_INDICES if control[index, 3] > MIN_VISIBILITY]:
        yield "drift_mm", 1000 * compute_mean_norm(offsets[visible_indices])


def score_hand(control: np.ndarray, perturbed: np.ndarray) -> Samples:
    """Yield the drift relative to the wrist and the change in reach, both at the scale of the `control` hand."""
    mm_per_pixel = PALM_LENGTH_MM / compute_pair_distance(control, PALM_PAIRS)
    offsets = perturbed - control
    yield "hands_drift_mm", mm_per_pixel * compute_mean_norm(offsets - offsets[0])
    yield "reach_mm", mm_per_pixel * compute_pair_change(control, perturbed, FINGERTIP_PAIRS)


def score_face(control: np.ndarray, perturbed: np.ndarray) -> Samples:
    """Yield the drift of the centered mesh and the changes in the lip and lid gaps, at the scale of `control`."""
    mm_per_pixel = EYE_CORNER_DISTANCE_MM / compute_pair_distance(control, EYE_CORNER_PAIRS)
    offsets = perturbed - control
    yield "face_drift_mm", mm_per_pixel * compute_mean_norm(offsets - offsets.mean(0))
    yield "mouth_mm", mm_per_pixel * compute_pair_change(control, perturbed, LIP_PAIRS)
    yield "eyes_mm", mm_per_pixel * compute_pair_change(control, perturbed, LID_PAIRS)


def score_frame(control: Landmarks, perturbed: Landmarks) -> Samples:
    """Yield the samples of each part in `control`. A part that `perturbed` lacks is lost, and has no drift."""
    scorers = [("body", score_body), ("hands", score_hand), ("hands", score_hand), ("face", score_face)]
    for (part, score_part), control_points, perturbed_points in zip(scorers, control, perturbed, strict=True):
        if control_points is None:
            continue
        yield f"{part}_lost", perturbed_points is None
        if perturbed_points is not None:
            yield from score_part(control_points, perturbed_points)


def score_run(run_directory: Path) -> dict[str, float | None]:
    """Return the number of frames, and the mean of each of `METRIC_NAMES`.

    A killed run may have one more frame in one video than in the other. That frame is ignored.
    """
    samples: dict[str, list[float]] = {name: [] for name in METRIC_NAMES}
    frame_count = 0
    for control, perturbed in zip(*(track_video(run_directory / name) for name in VIDEO_FILENAMES), strict=False):
        frame_count += 1
        for name, value in score_frame(control, perturbed):
            samples[name].append(value)
    means = {name: round(float(np.mean(values)), 3) if values else None for name, values in samples.items()}
    return {"frames": frame_count} | means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run_directory", type=Path, help="the directory of a run with --record")
    run_directory = parser.parse_args().run_directory
    if missing_names := [name for name in VIDEO_FILENAMES if not (run_directory / name).is_file()]:
        parser.error(f"{run_directory} has no {' or '.join(missing_names)}. Repeat the run with --record.")
    try:
        print(json.dumps(score_run(run_directory)))
    except av.FFmpegError as error:
        parser.error(f"Cannot decode a video in {run_directory}: {error}")


if __name__ == "__main__":
    main()
