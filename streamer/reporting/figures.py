"""Creates matplotlib figures in the pages' theme, and renders them as inline SVG.

matplotlib is imported on first use. pyplot is never imported, so a notebook's backend and figures are unaffected.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THEME_PATH = Path(__file__).parent / "templates" / "theme.css"
SVG_UNITS_PER_INCH = 72  # matplotlib writes points; the pages show one point as one CSS pixel
FONT_SIZE_PX = 12


@cache
def get_theme_colors() -> dict[str, str]:
    """Return the hex colors of theme.css by variable name, such as "perturbed", "floor", "panel" and "text"."""
    return dict(re.findall(r"--(\w+): (#[0-9a-f]{6});", THEME_PATH.read_text(encoding="utf-8")))


@contextmanager
def create_figure(width_px: float, height_px: float) -> Iterator[Figure]:
    """Yield an empty figure. Draw and render it inside the block, where the theme's rcParams apply.

    Args:
        width_px: Width in CSS pixels.
        height_px: Height in CSS pixels.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    colors = get_theme_colors()
    parameters: dict[str, Any] = {
        "svg.fonttype": "none",  # text stays text, in the page's font
        "svg.hashsalt": "posedrift",  # element ids are otherwise random
        "text.parse_math": False,  # labels hold user-supplied names
        "path.simplify": False,  # it would drop the zero-length lines that show lone points
        "font.size": FONT_SIZE_PX,
        "figure.facecolor": "none",
        "axes.facecolor": "none",
        "axes.axisbelow": True,
        "legend.frameon": False,
        "text.color": colors["text"],
        **dict.fromkeys(("axes.edgecolor", "grid.color"), colors["line"]),
        **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), colors["muted"]),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
        **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    }
    with style.context(["default", parameters]):  # "default" discards the user's matplotlibrc
        yield Figure(figsize=(width_px / SVG_UNITS_PER_INCH, height_px / SVG_UNITS_PER_INCH))


def render_svg(figure: Figure, label: str, *, fluid: bool = False) -> str:
    """Return the figure as an `<svg>` element for an HTML page. Equal figures give equal text.

    Args:
        figure: A figure from `create_figure`, whose block is still open.
        label: The accessible name.
        fluid: If False, the figure keeps its aspect ratio and shrinks to fit its container. If True, it keeps its
            height and fills the container's width, while text size and line widths stay constant, so that one chart
            is legible on a phone and on a desktop. Text must then be horizontal, and it may overflow the element.
    """
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    root = ElementTree.fromstring(buffer.getvalue())
    _strip_document_markup(root)
    view_box = root.attrib["viewBox"]
    width, height = map(float, view_box.split()[2:])
    if fluid:
        root.attrib = {"viewBox": view_box, "preserveAspectRatio": "none", "overflow": "visible"}
        root = _separate_text(root, width)
        root.attrib = {"width": "100%", "height": f"{height:g}", "overflow": "visible"}
    else:
        root.attrib = {"viewBox": view_box, "width": f"{width:g}", "style": "max-width: 100%"}
    root.attrib |= {"role": "img", "aria-label": label, "stroke-linejoin": "round"}
    return ElementTree.tostring(root, encoding="unicode")


def _strip_document_markup(root: ElementTree.Element) -> None:
    """Remove namespaces, group ids, font names and the global style sheet, which would affect the enclosing page."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        element.tail = None
        if element.tag == "text":
            element.set("style", re.sub(r"font-family: [^;]*;? ?", "", element.get("style", "")))
        else:
            element.text = None
        if element.tag == "g":
            element.attrib.pop("id", None)
        if path_data := element.get("d"):  # a tenth of a pixel suffices, and halves the page's size
            element.set("d", re.sub(r"(\.\d)\d+", r"\1", " ".join(path_data.split())))
    for definitions in root.findall("defs[style]"):
        root.remove(definitions)


def _separate_text(graphics: ElementTree.Element, width: float) -> ElementTree.Element:
    """Return an outer `<svg>` with `graphics` and, outside its scaling, its text at percentages of `width`."""
    outer = ElementTree.Element("svg")
    outer.append(graphics)
    for parent in list(graphics.iter()):
        for text in parent.findall("text"):
            parent.remove(text)
            text.attrib.pop("transform", None)
            text.set("x", f"{100 * float(text.attrib['x']) / width:.2f}%")
            outer.append(text)
    for path in graphics.iter("path"):
        path.set("vector-effect", "non-scaling-stroke")
    return outer
