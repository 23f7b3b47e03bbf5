import pytest

from streamer.estimators.wholebody.variants import VARIANTS


@pytest.fixture
def small_osx(monkeypatch):
    """Replace osx-decoder's ViT-L by an encoder of width 64 and depth 2. The decoders keep their size."""
    monkeypatch.setitem(VARIANTS, "osx-decoder", VARIANTS["osx-decoder"]._replace(vit=(64, 2, 2)))
