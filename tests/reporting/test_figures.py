import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl

from streamer.reporting.figures import create_figure, render_svg

LABEL = "<b>$1 & $2</b>"


def render_example(**options):
    with create_figure(400, 200) as figure:
        axes = figure.add_subplot()
        axes.plot([0, 1], [0, 1], marker="o")
        axes.set_title(LABEL)
        return render_svg(figure, LABEL, **options)


def test_svg_is_deterministic_and_independent_of_the_users_rcparams():
    expected = render_example()
    with mpl.rc_context({"lines.linewidth": 9, "svg.fonttype": "path"}):
        assert render_example() == expected
        assert mpl.rcParams["lines.linewidth"] == 9


def test_svg_escapes_labels_and_has_no_global_style_sheet():
    root = ElementTree.fromstring(render_example())
    assert root.get("aria-label") == LABEL
    assert LABEL in [text.text for text in root.iter("text")]
    assert not list(root.iter("style"))


def test_fluid_svg_positions_its_text_in_percent_outside_the_scaled_graphics():
    root = ElementTree.fromstring(render_example(fluid=True))
    assert root.findall("text") and not root.findall("svg//text")
    assert all(text.get("x").endswith("%") for text in root.findall("text"))


def test_importing_the_report_does_not_import_matplotlib():
    script = "import sys, streamer.reporting.report.page; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
