"""The provenance that config.yaml stores, and its comparison with that of a replay."""

import hashlib
import os
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamer.config.plugins import PACKAGE_DIRECTORY
from streamer.config.settings import Settings
from streamer.relay.urls import reduce_to_origin

if TYPE_CHECKING:
    from streamer.attacks.attacker import Attacker

PACKAGES = {"posedrift", "torch", "onnxruntime", "onnxruntime-gpu", "diffusers", "av", "aiortc", "numpy"}
MAX_HASHED_BYTES = 256 << 20  # per source, so that a short run on a long video starts without delay
BLOCK_BYTES = 64 << 10


def dump_redacted_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings as JSON values, with only the scheme, host and port of a source URL."""
    values = {name: str(value) if isinstance(value, Path) else value for name, value in settings}
    return values | {"source": reduce_to_origin(settings.source), "vmc": list(settings.vmc)}


def get_software_provenance() -> dict[str, Any]:
    """Return the libraries' versions, and a checksum of posedrift's code, which also changes between releases."""
    distributions = {name: next(iter(metadata.distributions(name=name)), None) for name in sorted(PACKAGES)}
    versions = {name: distribution.version for name, distribution in distributions.items() if distribution}
    code_checksum = _compute_checksum(sorted(PACKAGE_DIRECTORY.rglob("*.py")))
    return {"versions": {"python": platform.python_version()} | versions, "code_checksum": code_checksum}


def get_attack_provenance(attacker: Attacker, device: str) -> dict[str, Any]:
    """Return the attacker's provenance under the keys of config.yaml."""
    provenance = dict(attacker.get_provenance())
    checksums = provenance.pop("checksums")
    return provenance | {"attack_device": device, "attack_checksums": checksums}


def compute_input_checksums(settings: Settings) -> dict[str, str]:
    """Return the checksums of the clip or image directory, and of each FILE.py in `settings`. A camera has none."""
    source = Path(os.path.expanduser(settings.source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    files = {"source": sorted(source.iterdir()) if os.path.isdir(source) else [source]}  # noqa: PTH112
    for name in ("goal", "attack", "defense", "estimator"):
        if (location := getattr(settings, name).rpartition(":")[0]).lower().endswith(".py"):
            files[name] = [Path(location).expanduser()]
    readable = {name: [path for path in paths if _is_readable(path)] for name, paths in files.items()}
    return {name: _compute_checksum(paths) for name, paths in readable.items() if paths}


def describe_replay_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each difference between a stored run's provenance and that of its replay."""

    def list_changed(key: str) -> list[str]:
        old = stored.get(key)
        new = current.get(key) or {}
        return [name for name in old if name in new and old[name] != new[name]] if isinstance(old, dict) else []

    causes = ["The clip" if name == "source" else f"The {name}'s file" for name in list_changed("input_checksums")]
    weight_files = dict.fromkeys(list_changed("checksums") + list_changed("attack_checksums"))
    causes += [f"The weight file {name}" for name in weight_files]
    packages = list_changed("versions")
    causes += [
        f"The version of {name}, {current['versions'][name]} for {stored['versions'][name]}," for name in packages
    ]
    if stored and "posedrift" not in packages and stored.get("code_checksum") != current["code_checksum"]:
        causes.append("The code of posedrift")
    return (f"{cause} differs from the stored run's, so the results may too." for cause in causes)


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path.is_file raises on too long a name)


def _compute_checksum(paths: list[Path]) -> str:
    """Return the SHA-256 of the files' sizes and contents; above `MAX_HASHED_BYTES`, of evenly spaced blocks."""
    digest = hashlib.sha256()
    sizes = [path.stat().st_size for path in paths]
    stride = BLOCK_BYTES * (1 + sum(sizes) // MAX_HASHED_BYTES)
    start = 0
    for path, size in zip(paths, sizes, strict=True):
        digest.update(size.to_bytes(8))
        with path.open("rb") as file:
            for offset in range(-start % stride if stride > BLOCK_BYTES else 0, size, stride):
                file.seek(offset)
                digest.update(file.read(BLOCK_BYTES))
        start += size
    return digest.hexdigest()
