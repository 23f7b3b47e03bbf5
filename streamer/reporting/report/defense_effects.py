"""Pairs the runs of a comparison that show the effect of a defense, and explains why the others do not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from streamer.metrics.defense_comparison import describe_defense_effect, explain_incomparability
from streamer.reporting.report.run_data import NamedRun, RunData

FILE_SETTINGS = ("source", "estimator", "goal", "attack")  # those that may name a file


class _Outcome(NamedTuple):
    is_compared: bool
    text: str


def describe_defense_effects(runs: Sequence[NamedRun]) -> Iterator[str]:
    """Yield a sentence for each run but the baselines: the effect of its defense, or why it is not compared.

    A defended run is compared with the first undefended run that matches it.
    """
    ordered_runs = sorted(runs, key=lambda run: _get_defense(run.data) != "none")
    outcomes: dict[int, _Outcome] = {}
    baseline_indices = set()
    for index, run in enumerate(ordered_runs[1:], 1):
        candidates = [_compare_pair(baseline, run) for baseline in ordered_runs[:index]]
        baseline_index = next((number for number, outcome in enumerate(candidates) if outcome.is_compared), 0)
        outcomes[index] = candidates[baseline_index]
        if outcomes[index].is_compared:
            baseline_indices.add(baseline_index)
    remaining = [outcome for index, outcome in outcomes.items() if index not in baseline_indices]
    yield from (outcome.text for outcome in sorted(remaining, key=lambda outcome: outcome.is_compared))


def _get_defense(run: RunData) -> str:
    stretch = run.summary.deciding_stretch
    return stretch.defense if stretch else "none"


def _compare_pair(baseline_run: NamedRun, run: NamedRun) -> _Outcome:
    def reject(reason: str) -> _Outcome:
        return _Outcome(False, f"{run.name} is not compared with {baseline_run.name}: {reason}.")

    baseline = baseline_run.data.summary.deciding_stretch
    defended = run.data.summary.deciding_stretch
    if not (baseline and baseline.verdict.parts):
        return reject(f"{baseline_run.name} has no verdict")
    if not (defended and defended.verdict.parts):
        return reject(f"{run.name} has no verdict")
    if baseline_run.data.stored.format != run.data.stored.format:
        return reject("they were stored in different formats, whose floors differ")
    settings = dict(defended.settings)
    for key in FILE_SETTINGS:
        old_identity = _get_content_identity(baseline_run.data, key)
        new_identity = _get_content_identity(run.data, key)
        if old_identity and old_identity == new_identity:
            settings[key] = baseline.settings.get(key)
        elif old_identity and new_identity and settings.get(key) == baseline.settings.get(key):
            return reject(f"their {key} has the same name, but another content")
    defended = replace(defended, settings=settings)
    if reason := explain_incomparability(baseline, defended):
        return reject(reason)
    if baseline.defense != "none":
        return reject("both have a defence, so add a run with none")
    if effect := describe_defense_effect(baseline, defended, run.data.stored.config.get("max_drift")):
        return _Outcome(True, f"{run.name} against {baseline_run.name}: {effect}")
    return reject(f"the attack did not raise the drift or the losses of {baseline_run.name} above its floor")


def _get_content_identity(run: RunData, key: str) -> tuple[str, ...] | None:
    """Return a value that identifies the files of the setting `key` wherever they are. None: no checksum is stored."""
    config = run.stored.config
    stretch = run.summary.deciding_stretch
    spec = str(config.get(key))
    if stretch is None or not spec.endswith(str(stretch.settings.get(key, spec))):  # changed during the run
        return None
    input_checksums = config["provenance"].get("input_checksums")
    weight_checksums = config["provenance"].get("checksums")
    checksums = [input_checksums[key]] if isinstance(input_checksums, dict) and key in input_checksums else []
    if key == "estimator" and isinstance(weight_checksums, dict):
        checksums += weight_checksums.values()
    if not checksums:
        return None
    name = "" if key == "source" else PurePath(spec).name  # it selects the class in FILE.py:Name
    return name, *sorted(map(str, checksums))
