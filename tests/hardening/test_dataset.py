from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamer.audit.expressions import LID_CONTOURS, close_eye, open_mouth
from streamer.errors import UserError
from streamer.hardening.augment import apply_synthetic_warp
from streamer.hardening.dataset import MAX_SAMPLE_COUNT, Clip, DatasetSplit, load_dataset, read_clip
from streamer.metrics.measures import compute_lid_gap, compute_lip_gap


def test_too_few_samples_are_rejected_with_requirements(demo_videos, mediapipe):
    with pytest.raises(UserError, match=r"8 in first.mp4.*needs 100 images"):
        load_dataset(demo_videos, [], mediapipe, "body")
    with pytest.raises(UserError, match="two clips or more"):
        load_dataset(
            [demo_videos[0], demo_videos[0].parent / ".." / demo_videos[0].parent.name / "first.mp4"],
            [],
            mediapipe,
            "body",
        )
    with pytest.raises(UserError, match=r"no video or directory of photos 'typo.mp4'"):
        load_dataset([Path("typo.mp4"), *demo_videos], [], mediapipe, "body")


def test_whole_clips_are_held_out_even_if_also_listed_for_training(demo_videos, mediapipe, small_dataset_limits):
    for hold_out, expected in (([], demo_videos), ([demo_videos[0]], demo_videos[::-1])):
        split = load_dataset(demo_videos, hold_out, mediapipe, "body")
        assert [[clip.path for clip in clips] for clips in (split.training, split.held_out)] == [
            [path] for path in expected
        ]


def test_video_is_subsampled_evenly_and_photos_are_tracked_independently(demo_videos, mediapipe, demo_frames, tmp_path):
    assert len(read_clip(demo_videos[0], mediapipe, "body", 3).samples) == 2  # frames 0 and 4
    for index, rgb in enumerate([demo_frames[0].rgb, demo_frames[0].rgb[:, ::-1], 0 * demo_frames[0].rgb]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), rgb[..., ::-1])
    photos = read_clip(tmp_path, mediapipe, "hands", 50)
    assert len(photos.samples) == len(photos.measures["reach"]) == 4 and not photos.is_video


def test_photos_get_capacity_unused_by_videos(demo_videos, mediapipe, small_dataset_limits, tmp_path, monkeypatch):
    requested_counts = {}

    def record_read(path, estimator, part, max_sample_count):
        requested_counts[path] = max_sample_count
        return Clip(path, [None] * 10, 0, {})

    monkeypatch.setattr("streamer.hardening.dataset.read_clip", record_read)
    assert [clip.path for clip in load_dataset([tmp_path, *demo_videos], [], mediapipe, "face").training] == [
        tmp_path,
        demo_videos[0],
    ]
    assert requested_counts[tmp_path] == MAX_SAMPLE_COUNT - 20


def test_frame_without_detected_hands_gives_no_hand_sample(demo_videos, mediapipe, monkeypatch):
    monkeypatch.setattr("streamer.estimators.mediapipe.parts.estimate_hand", lambda *_: None)
    assert not read_clip(demo_videos[0], mediapipe, "hands", 50).samples


def test_coverage_gaps_are_listed():
    def list_gaps(mouth, eyes, count):
        clip = Clip(Path("a.mp4"), [None], 0, {"mouth": mouth, "eyes": eyes})
        return DatasetSplit([clip] * count + [Clip(Path("room.mp4"), [], 0, {})], []).list_coverage_gaps("face", "mm")

    assert list_gaps([0.001, 0.02], [0.008, 0.008, 0.004], 5) == ["any face in room.mp4"]
    assert [gap[:7] for gap in list_gaps([0.001], [0.008], 1)[1:]] == ["open mo", "shut ey", "variety"]


def test_original_network_detects_synthetic_expressions(face_clip, mediapipe):
    sample = face_clip.samples[0]
    network = mediapipe.networks()["face"]
    inverse = cv2.invertAffineTransform(sample.crop.compute_affine_matrix(network.size))
    original = sample.crop.cut(sample.rgb, network.size, repeat_edge=True)
    mesh = sample.landmarks @ inverse[:, :2].T + inverse[:, 2]
    eyes_closed = close_eye(close_eye(original, mesh, LID_CONTOURS[0], 1), mesh, LID_CONTOURS[1], 1)
    crops = np.stack([original, open_mouth(original, mesh, 25, np.random.default_rng(0)), eyes_closed])
    faces = network(torch.from_numpy(crops).permute(0, 3, 1, 2) / 255).face
    assert compute_lip_gap(faces[1]) > compute_lip_gap(faces[0]) + 0.01
    assert compute_lid_gap(faces[2]) < 0.95 * compute_lid_gap(faces[0])
    assert (crops[1:, :20] == original[:20]).all()


@given(st.sampled_from([21, 68, 468, 478]), st.sampled_from([0, 1, 40, 400]), st.integers(0, 99))
def test_warps_accept_any_landmarks(count, spread, seed):
    random = np.random.default_rng(seed)
    rgb = random.integers(0, 256, (48, 64, 3), np.uint8)
    with np.errstate(invalid="raise", divide="raise"):
        warped = apply_synthetic_warp(rgb, random.normal(30, spread, (count, 2)), random)
    assert (warped.shape, warped.dtype) == (rgb.shape, rgb.dtype)


@pytest.mark.parametrize(
    ("sample_counts", "expected_training_count"), [([60, 60, 60], 2), ([200, 60], 2), ([40, 40, 60], 3)]
)
def test_validation_video_leaves_training_only_if_enough_remains(
    sample_counts, expected_training_count, tmp_path, monkeypatch
):
    monkeypatch.setattr("streamer.hardening.dataset.MIN_TRAINING_SAMPLES", 100)
    clips = [Clip(tmp_path / f"{index}.mp4", [None] * count, 0, {}) for index, count in enumerate(sample_counts)]
    split = DatasetSplit(clips, []).reserve_validation_clips()
    assert split.validation == clips[-1:] and split.training == clips[:expected_training_count]
    assert split.validates_on_training_clips == (expected_training_count == len(clips))
