from pathlib import Path

import pytest

from streamer.estimators.registry import load_estimator
from streamer.runtime.devices import diagnose_cuda


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark every test in this directory `gpu`, and skip it if torch cannot use one."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.gpu)
            if problem := diagnose_cuda():
                item.add_marker(pytest.mark.skip(reason=f"needs a CUDA GPU: {problem}"))


@pytest.fixture(scope="session")
def cuda_mediapipe():
    return load_estimator("mediapipe", "cuda")
