"""Writes the HTML and JSON reports, which cover every part that has been hardened into the output directory."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import TypeAdapter, ValidationError

from streamer.hardening.result import MIN_REMOVED_FRACTION, AttackTrial, HardeningResult
from streamer.metrics.frame_record import Unit
from streamer.metrics.limits import format_metric_value
from streamer.runtime.files import check_output_path, write_text_atomically

HTML_FILENAME = "report.html"
JSON_FILENAME = "hardening.json"
RESULTS_ADAPTER = TypeAdapter(dict[str, HardeningResult])
SIGNATURES = {
    HTML_FILENAME: rb"<title>posedrift: hardened networks</title>",
    JSON_FILENAME: rb'\A\{\s*"[^"]+": \{\s*"part": "(face|hands|body)"',
}


def check_report_paths(output_directory: Path, *, overwrite: bool) -> None:
    """Raise `UserError` if `write_report` would replace a file that it did not write."""
    for name, signature in SIGNATURES.items():
        check_output_path(output_directory / name, overwrite=overwrite, signature=signature)


def read_results(output_directory: Path) -> dict[str, HardeningResult]:
    """Return the results stored in `output_directory` by file name, or none if it has no valid hardening.json."""
    try:
        return RESULTS_ADAPTER.validate_json((output_directory / JSON_FILENAME).read_bytes())
    except OSError, ValidationError:
        return {}


def write_report(output_directory: Path, result: HardeningResult) -> None:
    """Merge `result` into both reports in `output_directory`, dropping results whose model file is gone."""
    previous_results = read_results(output_directory)
    results = {file: previous for file, previous in previous_results.items() if (output_directory / file).exists()} | {
        result.file: result
    }
    write_text_atomically(
        output_directory / JSON_FILENAME, json.dumps(RESULTS_ADAPTER.dump_python(results), indent=2) + "\n"
    )
    environment = Environment(loader=PackageLoader("streamer", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["format_value"] = lambda value, format_spec: (
        "not tested" if value is None else format(value, format_spec)
    )
    environment.filters["format_metric"] = _format_metric
    page = environment.get_template("hardening/report.html").render(
        results=sorted(results.values(), key=lambda entry: entry is not result),
        min_removed_fraction=MIN_REMOVED_FRACTION,
    )
    write_text_atomically(output_directory / HTML_FILENAME, page)


def _format_metric(value: float | None, trial: AttackTrial, default_unit: Unit) -> str:
    if value is None:
        return "not tested"
    unit = default_unit if trial.unit is None else trial.unit
    return format_metric_value(trial.metric or "", unit, value)
