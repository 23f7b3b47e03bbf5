"""Renders an evaluation as one self-contained HTML page, in the theme of a run's report."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from streamer.evaluation.report.drawing import render_inline_svg
from streamer.evaluation.report.section import Section
from streamer.evaluation.report.table import Table
from streamer.evaluation.text import sanitize_text
from streamer.reporting.report.settings_table import format_settings


def render_page(
    dataset: str, sections: Sequence[Section], cost_table: Table, notes: Sequence[str], provenance: Mapping[str, Any]
) -> str:
    """Return the text of report.html. `notes` are sentences, and `provenance` holds JSON values."""
    loader = ChoiceLoader([PackageLoader("streamer.evaluation.report"), PackageLoader("streamer.reporting")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("evaluation.html").render(
        dataset=sanitize_text(dataset),
        sections=sections,
        cost_table=cost_table,
        notes=notes,
        provenance=format_settings(_convert_to_text(provenance)),
        render_inline_svg=render_inline_svg,
    )


def _convert_to_text(value: Any) -> Any:
    """Return nested mappings of printable text. An option may hold a list, where a run's setting is one value."""
    if isinstance(value, Mapping):
        return {sanitize_text(str(key)).replace("_", " "): _convert_to_text(item) for key, item in value.items()}
    if value is None or value is False:
        return None
    return [sanitize_text(str(item)) for item in (value if isinstance(value, list) else [value])]
