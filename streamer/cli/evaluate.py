"""`posedrift eval`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from streamer.cli.options import create_option, create_parameter, set_signature
from streamer.config.settings import Settings
from streamer.config.trust import TRUST_CONFIG_HELP
from streamer.errors import UserError
from streamer.evaluation.options import GRID_SETTINGS, EvaluationOptions, parse_evaluation_options

GRID_PANEL = "Rows (repeat an option, or use commas)"
PANELS = {
    GRID_PANEL: (*GRID_SETTINGS, "table", "way"),
    "Samples": ("frames", "first", "stride", "lead_in"),
    "Results": ("drift_limit", "baseline", "judge", "record", "perceptual"),
    "Files": ("out", "fresh", "overwrite", "config", "trust_config", "open"),
    "Machine": ("vae_cache", "device", "threads", "ray", "workers"),
}
FIELDS = {
    **Settings.model_fields,
    **EvaluationOptions.model_fields,
    "config": FieldInfo(default=None, description="Options from a file, or from an earlier evaluation's directory."),
    "trust_config": FieldInfo(annotation=bool, default=False, description=TRUST_CONFIG_HELP),
    "overwrite": FieldInfo(
        annotation=bool, default=False, description="Replace other files and other evaluations' results in --out."
    ),
    "open": FieldInfo(
        default=None, description="Show stored results, and score nothing. With --out, write all their files there."
    ),
}
OPTION_OVERRIDES = {
    "attack": {"help": "As for `run`, or aca, diffattack. Default: fgsm,pgd,uba,stream; stream with --goal."},
    "config": {"metavar": "FILE.yaml"},
    "open": {"metavar": "DIR"},
    "drift_limit": {"metavar": "LIMITS"},
    "baseline": {"metavar": "ROW"},
}
BOOLEAN_SETTINGS = [name for name in GRID_SETTINGS if FIELDS[name].annotation is bool]
BOOLEAN_LIST_PATTERN = re.compile(r"((true|false|yes|no|on|off|0|1)\s*(,\s*|$))+", re.IGNORECASE)


class EvalCommand(TyperCommand):
    """Lets a boolean setting take a list, as in `--adaptive false,true`, or no value, as it does for `run`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        arguments = []
        for argument, next_argument in zip(args, [*args[1:], ""], strict=False):
            is_negated = argument.startswith("--no-")
            name = argument.removeprefix("--no-" if is_negated else "--")
            has_value = not is_negated and BOOLEAN_LIST_PATTERN.fullmatch(next_argument)
            if argument.startswith("--") and name in BOOLEAN_SETTINGS and not has_value:
                argument = f"--{name}={not is_negated}"
            arguments.append(argument)
        return super().parse_args(ctx, arguments)


def evaluate(**arguments: Any) -> None:
    """Score every combination of settings on videos or a data set, and write a page, figures and tables."""
    from streamer.evaluation.evaluation import Evaluation
    from streamer.evaluation.pairing import check_baseline
    from streamer.evaluation.terminal import print_evaluation, show_progress

    config = _parse_single_path("config", arguments.pop("config"))
    stored_directory = _parse_single_path("open", arguments.pop("open"))
    overwrite = bool(arguments.pop("overwrite"))
    trust_config = bool(arguments.pop("trust_config"))
    options = parse_evaluation_options(arguments, config, trust_config=trust_config)
    if stored_directory:
        if config or any(value for name, value in arguments.items() if name not in ("out", "baseline")):
            raise UserError(
                "--open takes only --out and --baseline. To score with stored options, give --config DIRECTORY."
            )
        evaluation = Evaluation.open(stored_directory)
        if options.baseline:
            check_baseline((result.settings for result in evaluation.results), options.baseline)
            evaluation.baseline = options.baseline
        if options.out:
            evaluation.save(options.out, overwrite=overwrite)
    else:
        from streamer.evaluation.api import run_evaluation

        with show_progress() as report_progress:
            evaluation = run_evaluation(options, report_progress, overwrite=overwrite)
    print_evaluation(evaluation)


def _parse_single_path(name: str, values: list[str] | None) -> Path | None:
    if values and len(values) > 1:
        raise UserError(f"--{name} takes one value, and got {len(values)}.")
    return Path(values[0]) if values else None


def _build_annotations() -> Iterator[tuple[str, object]]:
    """Yield each parameter's name and annotation. Values are lists, so that a repeated option loses none of them."""
    dataset_help = "demo (default), demo:webcam, 3dpw:ROOT, ubody:ROOT, or videos."
    dataset_argument = typer.Argument(metavar="DATASET", help=dataset_help, show_default=False)
    yield "dataset", Annotated[list[str] | None, dataset_argument]
    for panel, names in PANELS.items():
        for name in names:
            field = FIELDS[name]
            if name in BOOLEAN_SETTINGS:
                yield name, Annotated[list[str] | None, create_option(name, field, panel, metavar="[YES,NO]")]
            elif field.annotation is bool:
                option = create_option(name, field, panel, metavar=None, help=field.description)
                yield name, Annotated[bool | None, option]
            else:
                option = create_option(name, field, panel, **OPTION_OVERRIDES.get(name, {}))
                yield name, Annotated[list[str] | None, option]


set_signature(evaluate, (create_parameter(name, annotation) for name, annotation in _build_annotations()))
