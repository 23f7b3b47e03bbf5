"""The regressor variants, and the sources of their checkpoints."""

from pathlib import Path
from typing import NamedTuple

from streamer.errors import UserError
from streamer.estimators.wholebody.camera import BODY_SIZE
from streamer.geometry import Size
from streamer.runtime.weights import find_model_file, get_cached_sha256

HUB_REPOSITORY = "caizhongang/SMPLer-X"
_HUB_PAGE = f"https://huggingface.co/{HUB_REPOSITORY}"
_OSX_PAGE = "https://github.com/IDEA-Research/OSX"


class Variant(NamedTuple):
    family: str
    file: str
    page: str  # the authors' download page
    vit: tuple[int, int, int] | None  # width, blocks, heads; a wrong head count would load without an error
    size: Size = BODY_SIZE
    decoders: bool = False  # whether it has OSX's hand and face decoders


VARIANTS = {
    "smpler-x-s": Variant("smpler-x", "smpler_x_s32.pth.tar", _HUB_PAGE, (384, 12, 12)),
    "smpler-x-b": Variant("smpler-x", "smpler_x_b32.pth.tar", _HUB_PAGE, (768, 12, 12)),
    "smpler-x-l": Variant("smpler-x", "smpler_x_l32.pth.tar", _HUB_PAGE, (1024, 24, 16)),
    "smpler-x-h": Variant("smpler-x", "smpler_x_h32_correct.pth.tar", _HUB_PAGE, (1280, 32, 16)),
    "osx": Variant("osx", "osx_l_wo_decoder.pth.tar", _OSX_PAGE, (1024, 24, 16)),
    "osx-decoder": Variant("osx", "osx_l.pth.tar", _OSX_PAGE, (1024, 24, 16), decoders=True),
    "hand4whole": Variant(
        "hand4whole", "snapshot_6.pth.tar", "https://github.com/mks0601/Hand4Whole_RELEASE", None, (512, 384)
    ),
}
# SHA-256, as published by other users of the hub's files. None is known for L and H.
CHECKSUMS = {
    "smpler-x-s": "1c78569f4e7b6e22e7166b55f322e5d5e019073b8d1a430a6926f93b4c86aa62",
    "smpler-x-b": "53baf53545424f39c4bb80963a068b947be37aa49a64e622280cb1e0d5a018b7",
}


def find_checkpoint(name: str) -> Path | None:
    """Return the checkpoint from a model directory or the hub's cache, or None. Makes no network request."""
    variant = VARIANTS[name]
    if (path := find_model_file(variant.file)) or variant.page != _HUB_PAGE:
        return path
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(HUB_REPOSITORY, variant.file)
    return Path(cached) if isinstance(cached, str) else None


def fetch_checkpoint(name: str) -> Path:
    """Return the checkpoint, downloading it from the hub if necessary. A hub file must match its known checksum."""
    if local_path := find_model_file(VARIANTS[name].file):
        return local_path
    path = find_checkpoint(name) or _download_checkpoint(name)
    if name in CHECKSUMS and (checksum := get_cached_sha256(path)) != CHECKSUMS[name]:
        raise UserError(
            f"{path.resolve()} is damaged, or its authors have replaced it (SHA-256 {checksum}). "
            f"Remove it to have it fetched again, or use it as it is with --estimator {name}:PATH."
        )
    return path


def _download_checkpoint(name: str) -> Path:
    variant = VARIANTS[name]
    remedy = f"Get it from {variant.page}, then put it in the models directory or pass --estimator {name}:PATH."
    if variant.page != _HUB_PAGE:
        raise UserError(f"{name} needs {variant.file}. {remedy}")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_REPOSITORY, variant.file))
    except Exception as error:  # the hub's client passes on the errors of several transports
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not download {variant.file} ({cause}). {remedy}") from error
