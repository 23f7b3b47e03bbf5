"""`posedrift models`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from streamer.errors import UserError
from streamer.runtime.weights import find_model_file, get_cache_directory, list_manifests, verify_manifest

models_app = typer.Typer(help="List, fetch and verify weights.")
DEFAULT_WEIGHTS = ["mediapipe", "vae"]


class WeightsEntry(NamedTuple):
    find: Callable[[], object]  # returns the local path or None, without network access
    fetch: Callable[[], object]  # downloads if absent, and verifies
    purpose: str
    downloads: bool = True  # if False, `fetch` raises an error that gives the download page


def build_catalog() -> dict[str, WeightsEntry]:
    """Return the weights that `posedrift models` manages, by name."""
    from streamer.attacks.vae_files import fetch_vae, find_vae
    from streamer.body.smplx_file import find_smplx_file, require_smplx_file
    from streamer.estimators.mediapipe import files
    from streamer.estimators.mediapipe.estimator import VARIANTS, MediaPipe
    from streamer.estimators.wholebody import variants

    def find_mediapipe(variant: str) -> Path | None:
        verified = files.find_verified_file(f"pose_landmark_{variant}")
        return verified[0] if verified else None

    return {
        **{
            name: WeightsEntry(
                partial(find_mediapipe, variant), partial(MediaPipe, name, "cpu"), "estimator, surrogate"
            )
            for name, variant in VARIANTS.items()
        },
        "vae": WeightsEntry(find_vae, fetch_vae, "the attacks' seed"),
        **{
            name: WeightsEntry(
                partial(variants.find_checkpoint, name),
                partial(variants.fetch_checkpoint, name),
                "estimator",
                variants.HUB_REPOSITORY in variant.page,
            )
            for name, variant in variants.VARIANTS.items()
        },
        "smplx": WeightsEntry(find_smplx_file, require_smplx_file, "body model", downloads=False),
    }


@models_app.callback(invoke_without_command=True)
def list_models_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


@models_app.command("list")
def list_models() -> None:
    """Show which weights are on this machine."""
    for name, entry in build_catalog().items():
        typer.echo(f"{name:16} {entry.purpose:21} {entry.find() or 'absent'}")


@models_app.command("fetch")
def fetch_models(names: Annotated[list[str] | None, typer.Argument(help="Default: mediapipe and vae.")] = None) -> None:
    """Download weights that are absent, and verify them."""
    catalog = build_catalog()
    for name in names or DEFAULT_WEIGHTS:
        if name.lower() not in catalog:
            raise UserError(f"There are no weights called {name!r}. Choose from {', '.join(catalog)}.")
        catalog[name.lower()].fetch()
        typer.echo(f"{name}: ready")


@models_app.command("verify")
def verify_models() -> None:
    """Check the local weights, and the files derived from them, against their checksums."""
    from streamer.attacks.vae_files import fetch_vae, find_vae
    from streamer.estimators.mediapipe import files
    from streamer.estimators.wholebody import variants

    for name in files.CHECKSUMS:
        if path := find_model_file(f"{name}.tflite"):
            if not files.find_verified_file(name):
                raise UserError(f"{path} is damaged. `posedrift models fetch` or the next run replaces it.")
            typer.echo(f"{path}: ok")
    if find_vae():
        typer.echo(f"{fetch_vae()}: ok")
    for name in variants.CHECKSUMS:
        if variants.find_checkpoint(name) and not find_model_file(variants.VARIANTS[name].file):
            typer.echo(f"{variants.fetch_checkpoint(name)}: ok")
    manifests = list_manifests()
    if corrupt_paths := [str(manifest.with_suffix("")) for manifest in manifests if not verify_manifest(manifest)]:
        raise UserError(f"Damaged or missing: {', '.join(corrupt_paths)}. A run that needs such a file makes it again.")
    typer.echo(f"{len(manifests)} derived file(s) in {get_cache_directory()}: ok")
