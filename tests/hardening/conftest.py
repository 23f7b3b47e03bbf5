import pytest

from streamer.hardening.dataset import read_clip
from tests.sources.clips import write_clip


@pytest.fixture(scope="session")
def demo_videos(tmp_path_factory, demo_frames):
    """Two short videos of the demo."""
    directory = tmp_path_factory.mktemp("takes")
    images = [frame.rgb for frame in demo_frames]
    return write_clip(directory / "first.mp4", images[:8]), write_clip(directory / "<second>.mp4", images[32:])


@pytest.fixture(scope="session")
def face_clip(demo_videos, mediapipe):
    return read_clip(demo_videos[0], mediapipe, "face", 50)


@pytest.fixture
def small_dataset_limits(monkeypatch):
    monkeypatch.setattr("streamer.hardening.dataset.MIN_TRAINING_SAMPLES", 5)
    monkeypatch.setattr("streamer.hardening.dataset.MIN_HELD_OUT_SAMPLES", 5)
    monkeypatch.setattr("streamer.hardening.training.CALIBRATION_CROP_COUNT", 4)
    monkeypatch.setattr("streamer.hardening.training.TEST_BATCH_COUNT", 1)
