import pytest

from tests.browser import launch_chromium


@pytest.fixture(autouse=True)
def disable_browser_launch(monkeypatch):
    """Stop each monitor from opening a tab on the developer's desktop."""
    monkeypatch.setenv("SSH_CONNECTION", "test")


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser
