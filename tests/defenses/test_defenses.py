from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.defenses.crop_mosaic import CropMosaic
from streamer.defenses.filters import Coring
from streamer.defenses.registry import DEFENSES, load_defense
from streamer.estimators.registry import load_estimator
from streamer.metrics.distances import compute_mean_distance
from streamer.metrics.landmarks import extract_landmarks
from streamer.metrics.limbs import compute_limb_distance_mm


@pytest.fixture(scope="module")
def first_frame(mediapipe, demo_frames):
    return demo_frames[0].rgb, mediapipe.tracker()(demo_frames[0].rgb, 0)


def track_video(name, estimator, video):
    track = load_defense(name, 0).tracker(estimator)
    return [track(rgb, index / 30) for index, rgb in enumerate(video)]


def compute_part_distances(a, b, unit="mm"):
    return {
        part: compute_mean_distance(points, extract_landmarks(b, unit).get(part))
        for part, points in extract_landmarks(a, unit).items()
    }


@pytest.mark.parametrize("name", DEFENSES)
def test_seeded_defense_is_deterministic_and_preserves_clean_accuracy(name, mediapipe, demo_frames):
    video = [frame.rgb for frame in demo_frames[:2]]
    first, second = (track_video(name, mediapipe, video)[-1] for _ in range(2))
    assert compute_limb_distance_mm(first, second) == 0
    assert compute_limb_distance_mm(first, demo_frames[1].truth[0]) < 120


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_defenses_accept_any_frame_size_and_coring_is_bounded(height, width, seed):
    rng = np.random.default_rng(seed)
    rgb = rng.integers(0, 256, (height, width, 3), np.uint8)
    for name in DEFENSES:
        preprocessed = load_defense(name).preprocess_frame(rgb, rng)
        assert (preprocessed.shape, preprocessed.dtype) == (rgb.shape, rgb.dtype)
    assert np.abs(Coring().filter(rgb).astype(int) - rgb).max() <= Coring().levels


@pytest.mark.parametrize(
    ("name", "frames", "max_drift_ratios"), [("best", 2, (1 / 3, 0.5, 0.5)), ("guard", 6, (1 / 3, 0.5, 0.7))]
)
def test_defense_reduces_the_drift_of_every_part(name, frames, max_drift_ratios, mediapipe, videos):
    def measure_drift(name):
        poses = (track_video(name, mediapipe, videos[attack][-frames:])[1:] for attack in ("none", "stream"))
        distances = [compute_part_distances(*pair) for pair in zip(*poses, strict=True)]
        return np.nanmean(np.array([[row[part] for part in ("body", "hands", "face")] for row in distances], float), 0)

    assert (measure_drift(name) < measure_drift("none") * max_drift_ratios).all()


def test_crop_mosaic_returns_every_part_in_frame_axes(mediapipe, first_frame):
    rgb, pose = first_frame
    rotated = [crop._replace(angle=crop.angle + 0.3) for crop in (pose.crop, pose.face_crop, *pose.hand_crops)]
    reference = replace(pose, crop=rotated[0], face_crop=rotated[1], hand_crops=tuple(rotated[2:]))
    distances = compute_part_distances(
        mediapipe.estimate_like(rgb, reference), CropMosaic(rgb, reference).estimate(mediapipe)
    )
    assert distances["body"] < 1 and distances["hands"] < 5 and distances["face"] < 1


def test_crop_mosaic_maps_a_mirrored_2d_estimate_to_frame_pixels(clips, demo_frames):
    movenet = load_estimator(str(clips.parent / "models" / "movenet_single_pose_lightning_ptq.tflite"), "cpu")
    pose = movenet.tracker()(rgb := demo_frames[0].rgb, 0)
    mirrored = replace(pose, crop=pose.crop._replace(width=-pose.crop.width, angle=0.1))
    assert compute_part_distances(pose, CropMosaic(rgb, mirrored).estimate(movenet), "px")["body"] < 10
