import hashlib
import shutil
import zipfile

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.estimators.mediapipe import bundles
from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.registry import load_estimator
from streamer.runtime import weights

POSE_MEMBERS = {"pose_detector": "pose_detection", "pose_landmarks_detector": "pose_landmark_full"}


def test_a_directory_overrides_the_networks_that_it_contains(mediapipe, demo_frames, tmp_path):
    lite, checksum = fetch("hand_landmark_lite")
    shutil.copy(lite, tmp_path / "hand_landmark_full.tflite")
    estimator = load_estimator(str(tmp_path), "cpu")
    assert estimator.checksums == mediapipe.checksums | {"hand_landmark_full.tflite": checksum}
    assert estimator.networks()["hands"].path.parent == tmp_path
    pose, stock = (model.tracker()(demo_frames[0].rgb, 0) for model in (estimator, mediapipe))
    assert np.array_equal(pose.joints, stock.joints) and np.array_equal(pose.face, stock.face)
    assert 1e-4 < np.abs(pose.hands - stock.hands).mean() < 0.02


def test_file_names_in_a_directory_select_the_variant(tmp_path):
    shutil.copy(fetch("hand_landmark_lite")[0], tmp_path)
    assert {"hand_landmark_lite.tflite", "pose_landmark_full.tflite"} <= set(
        load_estimator(f"{tmp_path}", "cpu").checksums
    )


def test_a_directory_may_contain_one_bundle(write_bundle, tmp_path):
    path = write_bundle(tmp_path / "pose.task", **POSE_MEMBERS)
    estimator = load_estimator(str(tmp_path), "cpu")
    assert estimator.checksums["pose.task"] == hashlib.sha256(path.read_bytes()).hexdigest()
    shutil.copy(fetch("face_landmark")[0], tmp_path)
    with pytest.raises(UserError, match=r"several estimators: pose.task, face_landmark.tflite"):
        load_estimator(str(tmp_path), "cpu")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("mine.tflite", lambda: b"", "no network under one of MediaPipe's file names"),
        ("face_landmark.tflite", lambda: b"<html>", "face_landmark.tflite in .* is not MediaPipe's network"),
        ("face_landmark.tflite", lambda: fetch("face_landmark")[0].read_bytes()[:9000], "is not MediaPipe's network"),
        ("face_landmark.tflite", lambda: fetch("hand_landmark_lite")[0].read_bytes(), "is not MediaPipe's network"),
        ("hand_recrop.tflite", lambda: fetch("pose_landmark_full")[0].read_bytes(), r"\[195\] values, not \[4\]"),
        ("face.task", lambda: b"<html>", "no MediaPipe .task bundle"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(UserError, match=cause):
        load_estimator(str(tmp_path), "cpu")


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"gesture": b""}, "not a Face, Hand or Pose Landmarker bundle. It holds 'gesture.tflite'"),
        ({"face_detector": b"", "pose_detector": b""}, "not a Face, Hand or Pose Landmarker bundle"),
        ({"hand_detector": b""}, "lacks hand_landmarks_detector.tflite"),
        (POSE_MEMBERS | {"pose_detector": b"?"}, r"pose_detector.tflite in .*my.task is not MediaPipe's network"),
    ],
)
def test_a_wrong_bundle_is_refused_with_the_cause(members, cause, write_bundle, tmp_path):
    with pytest.raises(UserError, match=cause):
        load_estimator(str(write_bundle(tmp_path / "my.task", **members)), "cpu")


@pytest.mark.parametrize("spec", ["missing.task", "~nobody-here/a.task:raw", "a" * 5000 + ".task"])
def test_a_missing_bundle_is_reported(spec):
    with pytest.raises(UserError, match="Cannot read"):
        load_estimator(spec, "cpu")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_oversized_bundle_is_rejected_before_extraction(compression, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BUNDLE_MB", 1)
    monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "large.task", "w", compression) as archive:
        for name in POSE_MEMBERS:
            archive.writestr(f"{name}.tflite", bytes(1 << 20))
    with pytest.raises(UserError, match=r"holds 2 MB. A .task bundle may have 1 MB"):
        bundles.unpack_bundle(tmp_path / "large.task")
    assert not weights.get_cache_directory().exists()


def test_a_bundle_is_unpacked_only_into_the_cache(write_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path / "a" / "cache"))
    members = dict.fromkeys([*POSE_MEMBERS, "../../../stray", str(tmp_path / "stray")], b"?")
    bundle = bundles.unpack_bundle(write_bundle(tmp_path / "my.task", **members))
    assert set(tmp_path.rglob("*.tflite")) == set(bundle.networks.values())
    assert all(path.is_relative_to(weights.get_cache_directory()) for path in bundle.networks.values())
