"""The charts, their files and the page."""

import shutil
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streamer.errors import UserError
from streamer.evaluation.report.drawing import render_inline_svg
from streamer.evaluation.report_command import is_evaluation_directory, write_evaluation_report
from tests.browser import launch_chromium, open_page
from tests.evaluation.synthetic_results import make_evaluation, make_result

DRAWS_CHARTS = True
STORED = Path(__file__).parents[1] / "stored"
DRIFTS = [40, 44, 46, 50]


def build_charts(results):
    (section,) = make_evaluation(results).build_sections()
    return section.charts


def read_chart_text(results):
    (chart,) = build_charts(results)
    return "\n".join(element.text for element in ElementTree.fromstring(render_inline_svg(chart)).iter("text"))


def test_a_swept_number_gives_curves_instead_of_18_bars():
    grid = product(("none", "jpeg", "guard"), (False, True), (50, 44, 47.15))
    (chart,) = build_charts(
        [
            make_result([100 - psnr] * 4, defense=defense, adaptive=adaptive, psnr=psnr)
            for defense, adaptive, psnr in grid
        ]
    )
    assert chart.name == "drift_mm-by-psnr"
    assert len({series.label for series in chart.series}) == 6
    for series in chart.series:
        assert [(point.x, point.estimate.value) for point in series.points] == [(44, 56), (47.15, 52.85), (50, 50)]


def test_rows_on_no_curve_get_bars_beside_the_curves_default_row():
    results = [make_result(DRIFTS, attack="pgd"), *(make_result(DRIFTS, attack="uba", eta=eta) for eta in (0.05, 0.1))]
    labels = {chart.name: [series.label for series in chart.series] for chart in build_charts(results)}
    assert labels == {"drift_mm": ["pgd", "uba"], "drift_mm-by-eta": ["uba"]}


def test_bars_show_each_value_and_literal_labels_but_no_untargeted_drift():
    untargeted = make_result([0.3] * 4, estimator="顔")
    untargeted.targeted_parts = ()
    text = read_chart_text([make_result(DRIFTS, estimator="<b>$a$\x1b"), untargeted]).splitlines()
    assert {"Body drift (mm)", "<b>$a$\\x1b, stream", "45.0", "顔, stream: not tested"} <= set(text)
    assert "0.3" not in text


@pytest.mark.parametrize(("drifts", "is_clipped"), [(DRIFTS, False), ([10, 20, 30, 180], True)])
def test_a_clipped_interval_ends_in_an_arrow(drifts, is_clipped, monkeypatch):
    from matplotlib.axes import Axes

    markers = []
    monkeypatch.setattr(Axes, "plot", lambda *_, marker=None, **__: markers.append(marker))
    assert ("clipped" in read_chart_text([make_result(drifts)])) == is_clipped
    assert markers == ([None, "<", ">"] if is_clipped else [None, "|", "|"])


def test_figures_are_saved_as_pdf_and_svg_and_only_own_figures_are_replaced(tmp_path):
    bars = make_evaluation([make_result(DRIFTS)])
    bars.save(tmp_path)
    figures = tmp_path / "figures"
    assert (figures / "received-drift_mm.pdf").read_bytes().startswith(b"%PDF")
    assert "Body drift (mm)" in ElementTree.parse(figures / "received-drift_mm.svg").getroot().itertext()
    (figures / "received-mine.svg").write_text("<svg/>")
    (own_figure := figures / "received-drift_mm-by-psnr.pdf").write_text("%PDF mine")
    curves = make_evaluation([make_result(DRIFTS), make_result(DRIFTS, psnr=44)])
    with pytest.raises(UserError, match=r"by-psnr\.pdf"):
        curves.save(tmp_path)
    own_figure.unlink()
    curves.save(tmp_path)
    assert {path.stem for path in figures.iterdir()} == {"received-drift_mm-by-psnr", "received-mine"}


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_report_opens_a_stored_evaluation_and_spares_another_page(tmp_path, name):
    directory = shutil.copytree(STORED / name, tmp_path / name)
    assert is_evaluation_directory(directory) and not is_evaluation_directory(tmp_path)
    (directory / "report.html").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        write_evaluation_report([directory])
    with pytest.raises(UserError, match="alone"):
        write_evaluation_report([directory, tmp_path])
    path, findings = write_evaluation_report([directory], overwrite=True)
    assert "<svg" in path.read_text()
    assert name == "format-1" or findings == ["Largest body drift, way received: 51.4 mm, floor 4.0 mm (fgsm)."]


def test_page_fits_a_phone_and_a_desktop(tmp_path):
    results = [make_result(DRIFTS, estimator="<img src=x>" + "long" * 40, psnr=psnr) for psnr in (44, 50)]
    (path := tmp_path / "report.html").write_text(make_evaluation(results).html(), encoding="utf-8")
    with launch_chromium() as browser, open_page(browser, path.as_uri()) as page:
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("figure svg").bounding_box()["width"] > 300
        assert page.locator("img").count() == 0
