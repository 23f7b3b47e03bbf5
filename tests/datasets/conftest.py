import pytest

from tests.datasets import trees


@pytest.fixture(scope="session")
def threedpw(tmp_path_factory):
    return trees.write_3dpw(tmp_path_factory.mktemp("3dpw"))


@pytest.fixture(scope="session")
def demo_3dpw(tmp_path_factory):
    return trees.write_demo(tmp_path_factory.mktemp("demo"), 6)


@pytest.fixture(scope="session")
def body_folder(tmp_path_factory):
    pytest.importorskip("smplx")
    directory = tmp_path_factory.mktemp("models")
    trees.write_smplx_files(directory)
    trees.write_smpl(directory)
    return directory


@pytest.fixture
def body_files(body_folder, monkeypatch):
    monkeypatch.setenv("POSEDRIFT_MODELS", str(body_folder))
    return body_folder


@pytest.fixture
def no_body_files(tmp_path, monkeypatch):
    monkeypatch.delenv("POSEDRIFT_MODELS", raising=False)
    monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
