"""Formats the labels and cells that several tables share."""

from collections.abc import Collection
from dataclasses import replace

from streamer.evaluation.options import DEFAULT_SETTINGS, SettingValue
from streamer.evaluation.records import PRIMARY_SETTINGS
from streamer.evaluation.report.table import MISSING
from streamer.evaluation.result import ConditionResult, Estimate
from streamer.evaluation.seed_pooling import PooledEstimate
from streamer.evaluation.text import sanitize_text

NOT_TESTED = "not tested"
ATTACK_LABELS = {"none": "clean", "noise": "noise (floor)"}
SETTING_TEMPLATES = {
    "psnr": "{:g} dB",
    "queries": "t={}",
    "eta": "eta={:g}",
    "penalty": "lambda={:g}",
    "fps": "{:g} fps",
}
COUNT_LABELS = {
    "lost_perturbed": "lost",
    "swapped": "swapped",
    "lost_control": "lost in control",
    "nobody": "nobody",
    "unsure": "unsure",
    "unmatched": "not annotated",
    "failed_steps": "failed steps",
}


def format_setting(name: str, value: SettingValue) -> str:
    """Return a setting as a label shows it, such as "44 dB", "no alarm" or "goal fist"."""
    label = name.replace("_", " ")
    if isinstance(value, bool):
        return label if value else f"no {label}"
    if name == "bitrate" and isinstance(value, int):
        return f"{value / 1e6:g} Mb/s"
    if name in SETTING_TEMPLATES and value is not None:
        return SETTING_TEMPLATES[name].format(value)
    return f"{label} {value}"


def format_label(result: ConditionResult, varied: Collection[str], swept_setting: str = "") -> str:
    """Return the attack's name with the settings that distinguish `result` from a default condition.

    Args:
        result: The row to label.
        varied: The settings that were given several values. These and `PRIMARY_SETTINGS` are shown if they differ
            from the default. A varied seed is always shown.
        swept_setting: A setting to show even if it has its default value.
    """
    hidden = {"estimator", "attack", "access", *(("seed", "psnr") if result.attack == "none" else ())}
    if result.seed_count > 1:
        hidden.add("seed")
    always_shown = {swept_setting, *(("seed",) if "seed" in varied else ())}
    settings = (
        format_setting(name, value)
        for name, value in result.settings.items()
        if name not in hidden
        if name in always_shown or (value != DEFAULT_SETTINGS[name] and name in (*PRIMARY_SETTINGS, *varied))
    )
    return ", ".join([ATTACK_LABELS.get(result.attack, result.attack), *settings])


def format_row_label(result: ConditionResult, varied: Collection[str], omitted_setting: str = "") -> str:
    """Return `format_label` without `omitted_setting`, and with the estimator and the access if they vary."""
    settings = {name: value for name, value in result.settings.items() if name != omitted_setting}
    estimator = [result.estimator] if "estimator" in varied else []
    access = [result.access] if "access" in varied else []
    return sanitize_text(", ".join([*estimator, format_label(replace(result, settings=settings), varied), *access]))


def format_key_cells(result: ConditionResult, varied: Collection[str], swept_setting: str = "") -> list[str]:
    """Return the cells under `KEY_HEADERS`. The arguments are those of `format_label`."""
    return [result.estimator, format_label(result, varied, swept_setting), result.access]


def format_estimate(estimate: Estimate | None, format_spec: str) -> str:
    """Return text such as "12.3 ± 4.0", "12.3 (0.0 to 40.1)" for a clipped interval, or "12.3 (clips 4.1, 20.5)".

    The worst of several seeds follows, as in "12.3 ± 4.0 (worst 14.1)".
    """
    if estimate is None or estimate.value is None:
        return MISSING
    text = format(estimate.value, format_spec) + _format_interval(estimate, format_spec)
    if isinstance(estimate, PooledEstimate) and estimate.clip_values:
        text += f" (clips {', '.join(format(value, format_spec) for value in estimate.clip_values)})"
    if isinstance(estimate, PooledEstimate) and estimate.worst is not None:
        text += f" (worst {estimate.worst:{format_spec}})"
    return text


def _format_interval(estimate: Estimate, format_spec: str) -> str:
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return ""
    if estimate.margin is None or estimate.low > estimate.value - estimate.margin:
        return f" ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"
    return f" ± {estimate.margin:{format_spec.lstrip('+z')}}"


def format_number(value: float | None, format_spec: str) -> str:
    """Return `value` formatted, or `MISSING` for None."""
    return MISSING if value is None else format(value, format_spec)


def format_memory(memory_gb: float | None) -> str:
    """Return text such as "1.25 GB", or `MISSING` for None."""
    return MISSING if memory_gb is None else f"{memory_gb:.2f} GB"


def format_sample_counts(result: ConditionResult) -> str:
    """Return text such as "4 of 6, 1 lost, 1 swapped"."""
    counts = result.counts
    exceptions = (f"{counts[name]} {label}" for name, label in COUNT_LABELS.items() if counts[name])
    seeds = [f"{result.seed_count} seeds"] if result.seed_count > 1 else []
    return ", ".join([f"{counts['ok']} of {counts['samples']}", *exceptions, *seeds])
