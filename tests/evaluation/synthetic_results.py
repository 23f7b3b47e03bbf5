"""Evaluations with chosen drifts, for tests of what is derived from results."""

from collections import Counter
from statistics import fmean

from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.options import DEFAULT_SETTINGS
from streamer.evaluation.result import ConditionResult, Estimate, GroupMean
from streamer.evaluation.seed_pooling import compute_group_interval


def make_result(drifts, way="received", **settings):
    """Return a result that targeted the body, with one of `drifts` per clip, a floor of 2 mm and a face drift."""
    settings = DEFAULT_SETTINGS | settings
    result = ConditionResult(settings["estimator"], way, settings["attack"], settings, "white", "mm", ("body",))
    result.counts = Counter(samples=10 * len(drifts), ok=10 * len(drifts))
    for index, drift in enumerate(drifts):
        result.clip_means[f"clip{index}"] = {"drift_mm": drift, "floor_mm": 2, "face_drift_mm": 0.7}
    for metric in ("drift_mm", "floor_mm", "face_drift_mm"):
        groups = {clip: GroupMean(means[metric], 10) for clip, means in result.clip_means.items()}
        result.group_means[metric] = groups
        margin = compute_group_interval(groups).margin
        result.metrics[metric] = Estimate.from_margin(metric, fmean(mean for mean, _ in groups.values()), margin)
    return result


def make_evaluation(results):
    varied = [name for name in DEFAULT_SETTINGS if len({result.settings[name] for result in results}) > 1]
    return Evaluation("videos", [], results, varied, {"options": {}})


def get_table_rows(evaluation, query):
    """Return the rows of the first table that matches `query`, without the estimator and the access."""
    table = next(table for section in evaluation.build_sections() for table in section.tables if table.matches(query))
    return [[label, *cells] for _, label, _, *cells in table.cells.to_numpy().tolist()]
