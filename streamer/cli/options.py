"""Derives typer options from the fields of pydantic models, so that each option is declared once.

Values stay text, which `streamer.config.parsing` parses exactly as it parses those of a config file.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from streamer.config.loading import load_settings
from streamer.config.parsing import format_flag
from streamer.config.settings import AttackSettings, Settings
from streamer.config.trust import TRUST_CONFIG_HELP

SOURCE_HELP = (
    "demo (default), demo:webcam, webcam[:N], browser, whip, rtsp://..., rtmp://..., a video, a directory of images, "
    "or 3dpw:ROOT/SEQUENCE."
)
METAVARS = {
    "bitrate": "RATE",
    "psnr": "DB",
    "out": "DIR",
    "vae_cache": "DIR",
    "vae_size": "HxW",
    "max_drift": "MM",
    "avatar": "FILE.vrm",
    "person": "WHO",
    "surrogates": "NAMES",
    "diffusion_model": "NAME",
    "way": "WAY",
    "judge": "PROGRAM",
    "ray": "ADDRESS",
    "tls_ca": "FILE",
}
EVAL_ONLY_SETTINGS = {"diffusion_model", "unbounded"}
Command = Callable[..., None]
TrustConfigOption = Annotated[bool, typer.Option("--trust-config", help=TRUST_CONFIG_HELP)]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that this command did not write.")]


def with_settings(*, only: Collection[str] = (), without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Return a decorator that gives a command one option per `Settings` field, `--config` and `--trust-config`.

    The command's first parameter receives the `Settings`, and a parameter named `config` the path of `--config`. Its
    other parameters remain its own options.

    Args:
        only: The fields to expose. Default: all.
        without: The fields to omit.
    """
    excluded = {*without, *EVAL_ONLY_SETTINGS}
    names = [name for name in Settings.model_fields if (not only or name in only) and name not in excluded]
    unused_names = Settings.model_fields.keys() - names

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters

        def invoke_command(config: Path | None, trust_config: bool, **arguments: Any) -> None:
            overrides = {name: arguments.pop(name) for name in names}
            settings = load_settings(config, overrides, trust_config=trust_config, unused_names=unused_names)
            command(settings, **arguments, **({"config": config} if "config" in declared else {}))

        config_option = typer.Option(metavar="FILE.yaml", help="Settings, or a run directory to replay.")
        set_signature(
            invoke_command,
            [
                *[parameter for name, parameter in declared.items() if name != "config"][1:],
                *(create_parameter(name, _build_setting_annotation(name)) for name in names),
                create_parameter("config", Annotated[Path | None, config_option]),
                create_parameter("trust_config", TrustConfigOption).replace(default=False),
            ],
        )
        invoke_command.__name__ = command.__name__
        invoke_command.__doc__ = command.__doc__
        return invoke_command

    return decorate


def create_option(name: str, field: FieldInfo, panel: str, **overrides: Any) -> Any:
    """Return the `typer.Option` for a field that takes a value.

    Args:
        name: The field's name.
        field: Provides the help text and the default that the help shows.
        panel: The section of `--help`.
        **overrides: Arguments of `typer.Option` that replace the derived ones.
    """
    default_help = "" if field.default in (None, (), []) else f" Default: {field.default}."
    derived: dict[str, Any] = {
        "help": f"{field.description}{default_help}",
        "metavar": METAVARS.get(name, "NAME" if isinstance(field.default, str) else "N"),
    }
    return typer.Option(format_flag(name), rich_help_panel=panel, show_default=False, **derived | overrides)


def create_parameter(name: str, annotation: object) -> inspect.Parameter:
    """Return a keyword-only parameter whose default, None, means that the option was not given."""
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def set_signature(command: Command, parameters: Iterable[inspect.Parameter]) -> None:
    """Replace the signature from which typer derives the options of `command`."""
    signature = inspect.Signature(list(parameters))
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}


def _build_setting_annotation(name: str) -> object:
    field = Settings.model_fields[name]
    panel = "Attack" if name in AttackSettings.model_fields else "Run"
    if name == "source":
        return Annotated[str | None, typer.Argument(help=SOURCE_HELP, show_default=False)]
    if name == "vmc":
        return Annotated[list[str] | None, create_option(name, field, panel, metavar="HOST:PORT")]
    if field.annotation is bool:
        flags = f"{format_flag(name)}/{format_flag(f'no_{name}')}"
        option = typer.Option(flags, metavar="", help=field.description, rich_help_panel=panel, show_default=False)
        return Annotated[bool | None, option]
    return Annotated[str | None, create_option(name, field, panel)]
