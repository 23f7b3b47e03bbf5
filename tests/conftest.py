import sys
import threading
from functools import cache
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import settings

from streamer.cli.main import main
from streamer.estimators.mediapipe import networks
from streamer.estimators.registry import load_estimator
from streamer.sources.registry import open_source
from tests.relay.namespace import LOCAL_ADDRESS, REMOTE_ADDRESS, Namespace

CLIPS = Path(__file__).parents[2] / "shared" / "clips"

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def share_mediapipe_sessions():
    """Open each of MediaPipe's converted graphs once. A session has no state, and its path identifies the weights."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(networks, "OnnxSession", cache(networks.OnnxSession))
        yield


@pytest.fixture
def run_cli(monkeypatch, capfd, tmp_path):
    """Return a function that runs the command in this process, and returns its status, stdout and stderr."""

    def invoke_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["posedrift", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.chdir(tmp_path)
    return invoke_main


@pytest.fixture(scope="session")
def clips():
    if not CLIPS.is_dir():
        pytest.skip("needs the real clips in ../shared/clips")
    return CLIPS


@pytest.fixture(scope="session")
def mediapipe():
    return load_estimator("mediapipe", "cpu")


@pytest.fixture(scope="session")
def demo_frames():
    return list(islice(open_source("demo").frames(), 40))


@pytest.fixture
def hosts():
    with Namespace() as near, Namespace() as far:
        near.run(f"ip link add near type veth peer name far netns {far.call(threading.get_native_id)}")
        for host, name, address in ((near, "near", LOCAL_ADDRESS), (far, "far", REMOTE_ADDRESS)):
            host.run(f"ip address add {address}/24 dev {name}")
            host.run(f"ip link set {name} up")
        yield near, far
