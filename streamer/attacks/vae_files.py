"""Fetches and verifies the paper's autoencoder."""

from pathlib import Path

from streamer.errors import UserError
from streamer.runtime.weights import find_model_file, get_cached_sha256

REPOSITORY = "stabilityai/sd-vae-ft-mse"
DIRECTORY_NAME = "sd-vae-ft-mse"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
CHECKSUM = "a1d993488569e928462932c8c38a0760b874d166399b14414135bd9c42df5815"


def find_vae() -> Path | None:
    """Return the VAE's directory if it is on this machine, without contacting a server."""
    from huggingface_hub import try_to_load_from_cache

    if local_weights := find_model_file(f"{DIRECTORY_NAME}/{WEIGHTS_FILE}"):
        return local_weights.parent
    cached = [try_to_load_from_cache(REPOSITORY, name) for name in (CONFIG_FILE, WEIGHTS_FILE)]
    return Path(str(cached[0])).parent if all(isinstance(path, str) for path in cached) else None


def fetch_vae() -> Path:
    """Return the VAE's directory with verified weights, downloading them if necessary."""
    directory = find_vae() or download_vae()
    if get_cached_sha256(directory / WEIGHTS_FILE) != CHECKSUM or not (directory / CONFIG_FILE).is_file():
        raise UserError(
            f"{(directory / WEIGHTS_FILE).resolve()} is damaged, or lacks its {CONFIG_FILE}. "
            "Remove it to have it fetched."
        )
    return directory


def download_vae() -> Path:
    """Download the VAE into Hugging Face's cache, and return its directory."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(REPOSITORY, CONFIG_FILE)
        return Path(hf_hub_download(REPOSITORY, WEIGHTS_FILE)).parent
    except Exception as error:  # the hub's client raises those of its HTTP library too
        cause = " ".join(str(error).split()).rstrip(".")
        raise UserError(
            f"Could not download {REPOSITORY} from huggingface.co. {type(error).__name__}: {cause}. "
            f"Try again, or put {CONFIG_FILE} and {WEIGHTS_FILE} in models/{DIRECTORY_NAME}."
        ) from None
