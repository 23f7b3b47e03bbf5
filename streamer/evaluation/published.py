"""The values in Tables 1 to 8 of the UBA paper (arXiv 2505.12009), and the conditions that they correspond to."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from streamer.evaluation.grid import DIFFUSION_STEP_COUNTS
from streamer.evaluation.options import DEFAULT_SETTINGS, SettingValue
from streamer.evaluation.result import ConditionResult, Estimate

PAPER_ETA = 0.05
PAPER_QUERY_COUNT = 3
# The paper's update needs the estimator's gradients, so its values correspond to white-box access.
PAPER_SETTINGS = {"access": "white", "penalty": 0.5, "psnr": 47.15, "goal": DEFAULT_SETTINGS["goal"]}
COMPARED_ATTACKS = ("fgsm", "pgd", "aca", "diffattack", "tba", "uba")  # the rows of Tables 1, 2 and 8


class PublishedKey(NamedTuple):
    """Identifies a line of published.csv. Table 8 names no estimator, so its lines have an empty `estimator`."""

    dataset: str
    estimator: str
    attack: str
    eta: SettingValue = PAPER_ETA
    queries: SettingValue = PAPER_QUERY_COUNT


@cache
def load_published_table() -> dict[PublishedKey, dict[str, float]]:
    """Return the values of each line of published.csv, by metric."""
    import pandas as pd

    with (files(__package__) / "published.csv").open() as file:
        table = pd.read_csv(file)
    table = table.fillna({"estimator": "", "eta": PAPER_ETA, "queries": PAPER_QUERY_COUNT})
    key_columns = list(PublishedKey._fields)
    keys = map(PublishedKey._make, table[key_columns].itertuples(index=False, name=None))
    lines = table.drop(columns=key_columns).iterrows()
    return {
        key: {str(metric): float(value) for metric, value in line.dropna().items()}
        for key, (_, line) in zip(keys, lines, strict=True)
    }


def get_published_values(key: PublishedKey) -> dict[str, float]:
    """Return the paper's values by metric, with those of Table 8 for each of its six estimators. May be empty."""
    table = load_published_table()
    errors = table.get(key, {})
    return errors and errors | table.get(key._replace(estimator=""), {})


def add_published_values(results: list[ConditionResult], dataset: str, estimator: str) -> None:
    """Add the paper's values to `results` in place, and append a row for each compared attack that did not run.

    Args:
        results: The results of one estimator, scored the paper's way.
        dataset: The data set's name.
        estimator: The estimator's name in the paper.
    """
    clean_values = get_published_values(PublishedKey(dataset, estimator, "none"))
    if clean_values:
        measured_attacks = {result.attack for result in results}
        missing_attacks = [attack for attack in COMPARED_ATTACKS if attack not in measured_attacks]
        results += [ConditionResult(results[0].estimator, "paper", attack) for attack in missing_attacks]
    for result in results:
        key = _find_published_key(result, dataset, estimator)
        values = dict(get_published_values(key)) if key else {}
        result.published_memory_gb = values.pop("memory_gb", None)
        for metric, value in values.items():
            estimate = result.metrics.setdefault(metric, Estimate())
            estimate.published = value
            # Recomputed, since a few of the paper's growth rates are inconsistent with its errors.
            if metric in clean_values and result.attack != "none":
                estimate.published_growth_pct = 100 * (value / clean_values[metric] - 1)


def _find_published_key(result: ConditionResult, dataset: str, estimator: str) -> PublishedKey | None:
    """Return None if the settings of `result` are not the paper's."""
    key = PublishedKey(dataset, estimator, result.attack)
    settings = result.settings
    if not settings or result.attack == "none":
        return key
    if any(settings[name] != value for name, value in PAPER_SETTINGS.items()):
        return None
    if result.attack in DIFFUSION_STEP_COUNTS:
        return key if settings["unbounded"] and settings["queries"] == DIFFUSION_STEP_COUNTS[result.attack] else None
    return key._replace(eta=settings["eta"], queries=settings["queries"])
