import zipfile

import pytest

from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.registry import load_estimator


@pytest.fixture(scope="session")
def write_bundle():
    def write(path, **members):
        """Write a .task file. Each value of `members` is a stock network's name, or the member's content."""
        with zipfile.ZipFile(path, "w") as archive:
            for name, source in members.items():
                content = source if isinstance(source, bytes) else fetch(source)[0].read_bytes()
                archive.writestr(f"{name}.tflite", content)
        return path

    return write


@pytest.fixture(scope="session")
def face_task(clips):
    return clips.parent / "models" / "face_landmarker.task"


@pytest.fixture(scope="session")
def face_landmarker(face_task):
    return load_estimator(str(face_task), "cpu")
