import functools
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamer.errors import UserError
from streamer.estimators.mediapipe import files

NAME = "pose_landmark_lite"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """A network file on a local server that replaces Google's, with an empty cache and no npm."""
    directory = tmp_path / "server"
    directory.mkdir()
    shutil.copy(files.fetch(NAME)[0], directory)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(files, "ASSETS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(shutil, "which", lambda _: None)
        monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path / "cache"))
        yield directory / f"{NAME}.tflite"
        server.shutdown()


def test_a_truncated_download_is_rejected_and_a_retry_succeeds(served_file):
    content = served_file.read_bytes()
    served_file.write_bytes(content[:1000])
    with pytest.raises(UserError, match="wrong checksum"):
        files.fetch(NAME)
    served_file.write_bytes(content)
    assert files.fetch(NAME)[0].read_bytes() == content


def test_a_failed_download_names_the_cause(served_file):
    served_file.unlink()
    with pytest.raises(UserError, match="404"):
        files.fetch(NAME)


def test_the_model_directory_takes_precedence_and_a_corrupt_file_in_it_is_reported(served_file, monkeypatch):
    monkeypatch.setenv("POSEDRIFT_MODELS", str(served_file.parent))
    assert files.fetch(NAME)[0] == served_file
    served_file.write_bytes(b"not a network")
    with pytest.raises(UserError, match="damaged"):
        files.fetch(NAME)


def test_concurrent_fetches_download_once(served_file, capsys):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(files.fetch, [NAME] * 2)
    assert first == second and capsys.readouterr().err.count("Fetching") == 1
