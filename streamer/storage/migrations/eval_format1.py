"""Converts the results.json of an evaluation from format 1 (version 0.1.0) to format 2."""

from typing import Any

type JsonObject = dict[str, Any]


def migrate_evaluation(document: JsonObject) -> JsonObject:
    """Return `document` with the keys that format 2 added. `format` stays 1, to identify the figures' origin."""
    return document | {"varied": [], "results": [_migrate_result(result) for result in document["results"]]}


def _migrate_result(result: JsonObject) -> JsonObject:
    """In format 1 every attack targeted the body, and every length was in mm."""
    has_settings = result["psnr"] is not None  # otherwise the row has published values only
    return result | {
        "asked_access": result["access"].partition(",")[0] if has_settings else None,
        "unit": "mm",
        "aimed": ["body"] if has_settings else [],
        "metrics": {name: _add_interval_bounds(name, estimate) for name, estimate in result["metrics"].items()},
    }


def _add_interval_bounds(metric: str, estimate: JsonObject) -> JsonObject:
    """Every metric of format 1 is non-negative, and SSIM is at most 1."""
    value = estimate["value"]
    margin = estimate["margin"]
    if value is None or margin is None:
        return estimate
    high = min(value + margin, 1.0) if metric == "ssim" else value + margin
    return estimate | {"low": max(value - margin, 0.0), "high": high}
