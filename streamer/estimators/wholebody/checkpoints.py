"""Builds a regressor with the weights of an official checkpoint, or with seeded random ones."""

import math
import pickle
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from streamer.errors import UserError
from streamer.estimators.wholebody.hand4whole import Hand4Whole
from streamer.estimators.wholebody.osx import UNUSED_KEY_PATTERN, Osx
from streamer.estimators.wholebody.smpler_x import SmplerX
from streamer.estimators.wholebody.variants import VARIANTS

StateDict = dict[str, Tensor]
_LEGACY_VIT_PREFIXES = {
    "backbone": "encoder",
    "body_rotation_net": "body_regressor",
    "hand_rotation_net": "hand_regressor",
}


def create_meta_regressor(name: str) -> nn.Module:
    """Create variant `name` on the meta device, where it uses no memory. It maps crops to a `Regression`."""
    vit = VARIANTS[name].vit
    architecture = Osx if VARIANTS[name].decoders else SmplerX
    with torch.device("meta"):
        return (architecture(*vit) if vit else Hand4Whole()).eval().requires_grad_(False)


def random_regressor(name: str, seed: int = 0) -> nn.Module:
    """Create variant `name` with random weights, for timing and shape checks.

    It needs no checkpoint, body model or `smplx` package.
    """
    regressor = create_meta_regressor(name)
    state = {key: _create_random_tensor(key, template, seed) for key, template in regressor.state_dict().items()}
    regressor.load_state_dict(state, assign=True)
    return regressor


def load_regressor(name: str, path: Path) -> nn.Module:
    """Load an official checkpoint, without running any code in it.

    Args:
        name: A key of `VARIANTS`. `osx` accepts a checkpoint with or without decoders.
        path: The checkpoint, whose keys and shapes must all match the architecture.

    Returns:
        The regressor on the CPU, in eval mode and frozen.
    """
    stored = _read_state_dict(path)
    if name == "osx" and any(key.startswith("hand_decoder.") for key in stored):
        name = "osx-decoder"
    if mismatch := _describe_mismatch(name, stored):
        variant = VARIANTS[name]
        remedy = f"Use {variant.file} from {variant.page}."
        if matching_variants := [other for other in VARIANTS if not _describe_mismatch(other, stored)]:
            mismatch = f"it is a checkpoint for {' or '.join(matching_variants)}"
            remedy = f"Pass --estimator {matching_variants[0]}:{path}"
        raise UserError(f"{path} is not a checkpoint for {name}: {mismatch}. {remedy}")
    regressor = create_meta_regressor(name)
    state = _rename_legacy_keys(name, stored)
    if non_finite_keys := [key for key, value in state.items() if not value.isfinite().all()]:
        raise UserError(f"{path} holds NaN or infinity in {_format_keys(non_finite_keys)}. Download it again.")
    state = {key: state[key].to(template.dtype) for key, template in regressor.state_dict().items()}
    regressor.load_state_dict(state, assign=True)
    return regressor


def _read_state_dict(path: Path) -> StateDict:
    try:
        stored = torch.load(
            path, "cpu", weights_only=True, mmap=True
        )  # mmap skips the optimiser state, 2/3 of the file
    except Exception as error:  # a damaged file can raise nearly anything
        if global_match := isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"it names {global_match[1]}, which is not plain data and was not run. Download it again."
        else:
            cause = (
                "it is truncated, or has the format from before torch 1.6, which cannot be read safely. "
                "Download it again or, if it is old and you trust it, save it again with torch.save."
            )
        raise UserError(f"Cannot load {path} as a torch checkpoint: {cause}") from error
    state = stored.get("network", stored) if isinstance(stored, dict) else None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        contents = _format_keys(stored) if isinstance(stored, dict) else f"a {type(stored).__name__}"
        raise UserError(f"{path} has no weights under `network`; it holds {contents}. Use an official checkpoint.")
    state = {str(key).removeprefix("module."): value for key, value in state.items()}
    return {
        key: value
        for key, value in state.items()
        if not (key.startswith("smplx_layer.") or UNUSED_KEY_PATTERN.match(key))
    }


def _rename_legacy_keys(name: str, state: StateDict) -> StateDict:
    new_prefixes = _LEGACY_VIT_PREFIXES if VARIANTS[name].vit else {}
    split_keys = {key: key.partition(".") for key in state}
    return {
        new_prefixes.get(prefix, prefix) + dot + rest: state[key] for key, (prefix, dot, rest) in split_keys.items()
    }


def _describe_mismatch(name: str, stored: StateDict) -> str:
    """Describe the keys of `stored` that do not match variant `name`; return an empty string if all do."""
    expected = create_meta_regressor(name).state_dict()
    state = _rename_legacy_keys(name, stored)
    mismatches = {
        "it lacks": [key for key in expected if key not in state],
        "it has the unknown": [key for key in state if key not in expected],
        "it has the wrong shape in": [
            f"{key} ({list(state[key].shape)}, not {list(template.shape)})"
            for key, template in expected.items()
            if key in state and state[key].shape != template.shape
        ],
    }
    return "; ".join(f"{kind} {_format_keys(keys)}" for kind, keys in mismatches.items() if keys)


def _format_keys(keys: Collection[object]) -> str:
    """Join the first three keys, and count the rest."""
    return ", ".join(map(str, list(keys)[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _create_random_tensor(key: str, template: Tensor, seed: int) -> Tensor:
    """Return weights scaled so that activations stay bounded, heatmaps have peaks, and hand boxes are hand-sized."""
    if not template.is_floating_point():
        return torch.zeros(template.shape, dtype=template.dtype)
    rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
    values = torch.from_numpy(rng.random(template.shape, np.float32)).mul_(2).sub_(1)
    if template.ndim in (2, 4):
        gain = 4 if "position_net" in key else 16 if "bbox_center" in key else 0.1 if "cam_out" in key else 1
        return values.mul_(gain * math.sqrt(3 / template[0].numel()))
    return values.mul_(0.2).add_(key.endswith(("weight", "running_var", "_size.2.bias")))
