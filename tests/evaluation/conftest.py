import pytest

from tests.datasets.conftest import body_files, body_folder, demo_3dpw, no_body_files, threedpw  # noqa: F401


@pytest.fixture(autouse=True, scope="module")
def skip_charts(request):
    """Drawing takes longer than a fake estimator's whole evaluation, so only modules with `DRAWS_CHARTS` do it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not getattr(request.module, "DRAWS_CHARTS", False):
            monkeypatch.setattr("streamer.evaluation.report.section.build_charts", lambda *_: [])
        yield
