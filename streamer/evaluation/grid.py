"""Expands the options of an evaluation into its conditions: the settings of each row of its tables."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from streamer.attacks.registry import check_attack_name, get_attack_options
from streamer.config.settings import AttackSettings, Settings
from streamer.errors import UserError
from streamer.evaluation.options import DEFAULT_SETTINGS, GRID_SETTINGS, EvaluationOptions, Grid, Way
from streamer.evaluation.result import BASELINE_ATTACKS

DEFAULT_ATTACKS = ("fgsm", "pgd", "uba", "stream")
ABLATION_ATTACKS = ("uba-a", "uba-b", "uba-c")
DIFFUSION_STEP_COUNTS = {"aca": 10, "diffattack": 30}  # as published; each step is one query
PAPER_ETAS = (0.05, 0.1, 0.15, 0.2, 0.25)
PAPER_QUERY_COUNTS = (1, 3, 5, 7, 9)
MAX_CONDITION_COUNT = 10_000
RECEIVED_ONLY_SETTINGS = {"defense", "adaptive", "alarm", "bitrate", "person"}  # `--way paper` does not read them


class Condition(NamedTuple):
    way: Way
    settings: Settings


def list_conditions(options: EvaluationOptions) -> list[Condition]:
    """Return the distinct conditions, including the baselines, in the order of the tables."""
    grids = _list_grids(options)
    # The paper compares attacks on an undefended estimator. These options concern the pipeline of `run` instead.
    uses_run_options = bool(options.judge or options.first) or any(
        {"goal", "defense", "adaptive"} & grid.keys() for grid in grids
    )
    ways: list[Way] = options.way or (["received"] if uses_run_options and not options.table else ["paper", "received"])
    if "received" not in ways and (options.judge or options.record or any("defense" in grid for grid in grids)):
        raise UserError("The paper's way has no receiver to defend, record or judge. Add --way received.")
    if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_CONDITION_COUNT:
        raise UserError(f"These lists make over {MAX_CONDITION_COUNT:,} combinations, the limit. Split the evaluation.")
    attack_grids = [(baseline, grid) for baseline in BASELINE_ATTACKS for grid in grids]
    for grid in grids:
        attack_grids += _expand_attacks(grid, set(options.table), ("stream",) if uses_run_options else DEFAULT_ATTACKS)
    conditions = dict.fromkeys(
        Condition(way, settings)
        for way in dict.fromkeys(ways)
        for attack, grid in attack_grids
        for settings in _expand_grid(grid, attack, way)
    )
    for attack in {condition.settings.attack for condition in conditions} - options.objects.keys():
        check_attack_name(attack)
    estimators = list(dict.fromkeys(condition.settings.estimator for condition in conditions))
    return sorted(conditions, key=lambda condition: estimators.index(condition.settings.estimator))


def list_varied_settings(options: EvaluationOptions) -> list[str]:
    """Return the names of the settings that were given several values."""
    grids = _list_grids(options)
    return [
        name
        for name in GRID_SETTINGS
        if len({value for grid in grids for value in grid.get(name, [DEFAULT_SETTINGS[name]])}) > 1
    ]


def _list_grids(options: EvaluationOptions) -> list[Grid]:
    return [options.grid | row for row in options.rows or [{}]]


def _expand_attacks(grid: Grid, tables: set[int], default_attacks: tuple[str, ...]) -> Iterator[tuple[str, Grid]]:
    """Yield each attack with its grid: `grid`, plus any values that one of the paper's `tables` sweeps."""
    attacks = [str(attack) for attack in grid.get("attack") or (() if tables else default_attacks)]
    if tables & {1, 2, 8}:
        attacks += ["fgsm", "pgd", *(DIFFUSION_STEP_COUNTS if any(grid.get("diffusion_model", ())) else ()), "uba"]
    if 3 in tables:
        attacks += [*ABLATION_ATTACKS, "uba"]
    for attack in attacks:
        yield attack, grid
    if tables & {4, 5}:
        yield "uba", {**grid, "eta": list(PAPER_ETAS)}
    if tables & {6, 7}:
        yield "uba", {**grid, "queries": list(PAPER_QUERY_COUNTS)}


def _expand_grid(grid: Grid, attack: str, way: Way) -> Iterator[Settings]:
    """Yield each combination of the settings that `attack` and `way` read, so that the others add no duplicate row."""
    ignored = AttackSettings.model_fields.keys() - get_attack_options(attack)
    if way == "paper":
        ignored |= RECEIVED_ONLY_SETTINGS
    axes = {name: grid[name] for name in GRID_SETTINGS if name in grid and name not in ignored}
    axes["attack"] = [attack]
    if attack == "none":  # with the first seed and PSNR, it shares its floor stream with other conditions
        axes.pop("seed", None)
        axes |= {name: grid[name][:1] for name in ("seed", "psnr") if name in grid and way == "received"}
    if attack in DIFFUSION_STEP_COUNTS:
        axes = {"queries": [DIFFUSION_STEP_COUNTS[attack]], **axes, "unbounded": axes.get("unbounded", [True, False])}
    axes["seed"] = axes.pop("seed", [0])  # moved last, so that rows that differ only in the seed are adjacent
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        if values.get("unbounded"):
            values.pop("psnr", None)
        if values.get("defense", "none") == "none" and not values.get("alarm"):  # nothing to adapt to
            values.pop("adaptive", None)
        yield Settings.model_validate(values)
