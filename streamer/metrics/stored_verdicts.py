"""Keeps the verdicts that a run stored under earlier rules, since its records lack what the current rules read."""

from dataclasses import replace

from streamer.metrics.stretch_metrics import ScoreMetrics, get_field_values
from streamer.metrics.summary import RunSummary, SummaryJson
from streamer.metrics.verdict import RULES_VERSION, Verdict


def restore_stored_verdicts(summary: RunSummary, stored_summary: SummaryJson | None) -> tuple[RunSummary, str | None]:
    """Replace the recomputed verdicts by the stored ones, if an earlier `RULES_VERSION` computed those.

    Args:
        summary: Recomputed from the run's records.
        stored_summary: The content of its summary.json, if it has one.

    Returns:
        The summary, and a note for the reader if its verdicts were replaced.
    """
    if stored_summary is None:
        return summary, None
    try:
        verdict = Verdict.model_validate(stored_summary["verdict"])
        stretches = tuple(
            replace(stretch, verdict=Verdict.model_validate(entry["verdict"]))
            for stretch, entry in zip(summary.stretches, stored_summary["stretches"], strict=True)
        )
    except KeyError, TypeError, ValueError:  # format 1 stored no verdict
        return summary, None
    deciding_stretch = next((stretch for stretch in stretches if stretch.index == verdict.stretch), None)
    if verdict.rules >= RULES_VERSION or deciding_stretch is None:
        return summary, None
    note = "This verdict was stored under the looser rules of an earlier version. Repeat the run for the current ones."
    current = summary.verdict
    if (current.level, current.passed) != (verdict.level, verdict.passed):
        outcome = f"{current.headline}. {current.outcome or current.reason}"
        note = f"{note} On the stored frames they give: {outcome}"
    scores = get_field_values(deciding_stretch, ScoreMetrics)
    return replace(summary, **scores, verdict=verdict, stretches=stretches), note
