import time
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest

from streamer.cli.models import verify_models
from streamer.errors import UserError
from streamer.estimators.wholebody import variants
from streamer.runtime import weights

GRAPH = bytes(range(256)) * 64
DATA = b"weights" * 99


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path))
    monkeypatch.setattr(weights, "list_model_directories", lambda: [tmp_path])
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)


class CountingBuilder:
    count = 0

    def __call__(self, path):
        self.count += 1
        time.sleep(0.05)
        path.write_bytes(GRAPH)
        path.with_suffix(".data").write_bytes(DATA)


CORRUPTIONS = {
    "zeroed": lambda path: path.write_bytes(GRAPH[:4096] + bytes(4096) + GRAPH[8192:]),
    "truncated": lambda path: path.write_bytes(GRAPH[:100]),
    "removed": lambda path: path.unlink(),
    "sibling file": lambda path: path.with_suffix(".data").write_bytes(b""),
    "manifest": lambda path: path.with_suffix(".onnx.sums").write_bytes(bytes(50)),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_derived_file_fails_verification_and_is_rebuilt(corruption):
    build = CountingBuilder()
    path = weights.get_or_build_cached_file("onnx/net.onnx", build)
    assert (weights.get_or_build_cached_file("onnx/net.onnx", build), build.count) == (path, 1)
    verify_models()
    CORRUPTIONS[corruption](path)
    with pytest.raises(UserError, match=r"Damaged.*net\.onnx"):
        verify_models()
    assert weights.get_or_build_cached_file("onnx/net.onnx", build).read_bytes() == GRAPH
    assert (path.with_suffix(".data").read_bytes(), build.count) == (DATA, 2)
    verify_models()


def test_a_file_that_was_cached_without_a_checksum_is_not_trusted(tmp_path):
    (tmp_path / "net.onnx").write_bytes(b"unknown")
    assert weights.get_or_build_cached_file("net.onnx", CountingBuilder()).read_bytes() == GRAPH


def test_concurrent_requests_build_once():
    build = CountingBuilder()
    with ThreadPoolExecutor(4) as pool:
        contents = set(
            pool.map(lambda _: weights.get_or_build_cached_file("onnx/net.onnx", build).read_bytes(), range(4))
        )
    assert (contents, build.count) == ({GRAPH}, 1)


def test_a_checkpoint_that_the_hub_has_replaced_is_refused(tmp_path, monkeypatch):
    (served := tmp_path / "served").write_bytes(DATA)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: str(served))
    with pytest.raises(UserError, match=r"replaced it.*smpler-x-s:PATH"):
        variants.fetch_checkpoint("smpler-x-s")
    monkeypatch.setitem(variants.CHECKSUMS, "smpler-x-s", weights.compute_sha256(served))
    assert variants.fetch_checkpoint("smpler-x-s") == served
