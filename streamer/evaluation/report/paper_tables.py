"""The tables of the UBA paper, with its published values below the measured ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from streamer.evaluation.grid import ABLATION_ATTACKS
from streamer.evaluation.published import PAPER_ETA, PAPER_QUERY_COUNT
from streamer.evaluation.records import group_results
from streamer.evaluation.report.cells import (
    NOT_TESTED,
    format_estimate,
    format_key_cells,
    format_memory,
    format_sample_counts,
)
from streamer.evaluation.report.table import MISSING, Table
from streamer.evaluation.result import BASELINE_ATTACKS, ConditionResult, Estimate

# Column headers, by metric.
ERROR_HEADERS = {
    **{f"pa_mpvpe_{part}": f"PA-MPVPE {part}" for part in ("all", "hands", "face")},
    **{f"mpvpe_{part}": f"MPVPE {part}" for part in ("all", "hands", "face")},
    **{"mpjpe": "MPJPE body", "pa_mpjpe": "PA-MPJPE body", "pa_mpjpe_hands": "PA-MPJPE hands"},
    **{"mpjpe_limbs": "MPJPE limbs", "pa_mpjpe_limbs": "PA-MPJPE limbs"},
}
DRIFT_HEADERS = {"drift_mm": "Drift", "drift_px": "Drift (px)"}
VISIBILITY_HEADERS = {
    "psnr_db": "PSNR (dB)",
    "window_psnr_db": "Worst window (dB)",
    "ssim": "SSIM",
    "lpips": "LPIPS",
    "fid": "FID",
}
SWEEP_TITLES = {"eta": "Latent noise (Tables 4 and 5)", "queries": "Queries (Tables 6 and 7)"}
SWEEP_DEFAULTS = {"eta": PAPER_ETA, "queries": PAPER_QUERY_COUNT}


def build_paper_tables(results: Sequence[ConditionResult], varied: Collection[str] = ()) -> Iterator[Table]:
    """Yield those of the paper's tables for which there are results. Every result appears in at least one.

    Args:
        results: Results that were all scored the same way.
        varied: The settings that were given several values.
    """
    headers = ERROR_HEADERS | DRIFT_HEADERS
    sweeps = {setting: select_sweep(results, setting) for setting in SWEEP_TITLES}
    sweep_only_ids = {
        id(result)
        for setting, sweep in sweeps.items()
        for result in sweep
        if result.settings[setting] != SWEEP_DEFAULTS[setting]
    }
    remaining = [result for result in results if id(result) not in sweep_only_ids]
    attacks = [result for result in remaining if result.attack not in ABLATION_ATTACKS]
    if any(result.attack not in BASELINE_ATTACKS for result in attacks) or len(attacks) == len(results):
        yield _build_table("Attacks (Tables 1 and 2)", attacks, varied, headers)
    if len(attacks) < len(remaining):
        ablation = [result for result in remaining if result.attack in (*BASELINE_ATTACKS, *ABLATION_ATTACKS, "uba")]
        yield _build_table("Ablation (Table 3)", ablation, varied, headers, show_memory=True)
    for setting, sweep in sweeps.items():
        if sweep:
            yield _build_table(SWEEP_TITLES[setting], sweep, varied, headers, swept_setting=setting)
    perturbed = [result for result in results if result.attack != "none"]
    yield _build_table("Visibility (Table 8)", perturbed, varied, VISIBILITY_HEADERS)


def select_sweep(results: Sequence[ConditionResult], setting: str) -> list[ConditionResult]:
    """Return the results that differ from another only in the numeric `setting`, and the baselines.

    Each group is sorted by `setting`. The list is empty if no two results differ only in it.
    """
    groups = group_results(results, [setting])
    if all(len(group) == 1 for group in groups):
        return []
    return [
        result
        for group in groups
        if len(group) > 1 or group[0].attack in BASELINE_ATTACKS
        for result in sorted(group, key=lambda result: float(result.settings[setting] or 0))
    ]


def _build_table(
    title: str,
    results: Sequence[ConditionResult],
    varied: Collection[str],
    headers: Mapping[str, str],
    *,
    swept_setting: str = "",
    show_memory: bool = False,
) -> Table:
    metrics = [metric for metric in headers if any(metric in result.metrics for result in results)]
    rows = []
    for result in results:
        labeled_setting = "" if result.attack in BASELINE_ATTACKS else swept_setting
        estimator, label, access = format_key_cells(result, varied, labeled_setting)
        if result.settings:
            cells = [_format_measured(result, metric) for metric in metrics]
            memory = [format_memory(result.memory_gb)] if show_memory else []
            rows.append([estimator, label, access, *cells, *memory, format_sample_counts(result)])
        published = [_format_published(result.metrics.get(metric)) for metric in metrics]
        if any(cell != MISSING for cell in published):
            memory = [format_memory(result.published_memory_gb)] if show_memory else []
            rows.append([estimator, f"{label}, published", MISSING, *published, *memory, MISSING])
    memory_header = ["Peak memory"] if show_memory else []
    return Table.from_rows(title, [*(headers[metric] for metric in metrics), *memory_header, "Scored"], rows)


def _format_measured(result: ConditionResult, metric: str) -> str:
    estimate = result.metrics.get(metric)
    if metric in DRIFT_HEADERS and estimate and result.is_untested("body"):
        return NOT_TESTED
    text = format_estimate(estimate, ".4f" if metric in ("ssim", "lpips") else ".2f")
    if estimate is None or estimate.growth_pct is None:
        return text
    margin = "" if estimate.growth_margin_pct is None else f" ± {estimate.growth_margin_pct:.1f}"
    return f"{text} ({estimate.growth_pct:+z.1f}{margin}%)"


def _format_published(estimate: Estimate | None) -> str:
    if estimate is None or estimate.published is None:
        return MISSING
    growth = "" if estimate.published_growth_pct is None else f" ({estimate.published_growth_pct:+.1f}%)"
    return f"{estimate.published:.2f}{growth}"
