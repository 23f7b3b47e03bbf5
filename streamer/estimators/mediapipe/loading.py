"""Loads a MediaPipe estimator from a name, a directory of networks or a `.task` bundle."""

import os
from pathlib import Path

from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.mediapipe import bundles
from streamer.estimators.mediapipe.body import BodyLandmarker
from streamer.estimators.mediapipe.estimator import VARIANTS, MediaPipe, PoseLandmarker
from streamer.estimators.mediapipe.face_landmarker import FaceLandmarker
from streamer.estimators.mediapipe.files import CHECKSUMS
from streamer.estimators.mediapipe.hand_landmarker import HandLandmarker
from streamer.estimators.mediapipe.networks import NetworkLoader
from streamer.estimators.mediapipe.smoothing import Smoothing

SMOOTHING_BY_SUFFIX: dict[str, Smoothing] = {"smoothed": "outputs", "raw": "nothing"}


def is_mediapipe_spec(spec: str) -> bool:
    """Return whether `spec` has a form that `load_mediapipe` handles. Its files are not validated."""
    name = _split_smoothing_suffix(spec)[0]
    return name.lower() in VARIANTS or name.lower().endswith(".task") or os.path.isdir(_expand_user(name))  # noqa: PTH112


def load_mediapipe(spec: str, device: str) -> Estimator:
    """Load a MediaPipe estimator.

    Args:
        spec: A key of `VARIANTS`, a directory or a `.task` file, optionally followed by `:smoothed` or `:raw`.
        device: `cpu` or `cuda`.
    """
    name, smoothing = _split_smoothing_suffix(spec)
    if name.lower() in VARIANTS:
        estimator: Estimator = MediaPipe(name.lower(), device, smoothing or "crop")
        estimator.name = spec.lower()
        return estimator
    path = _expand_user(name)
    return (_load_bundle if path.suffix.lower() == ".task" else _load_directory)(spec, path, device, smoothing)


def _expand_user(name: str) -> Path:
    """Expand `~`. Unlike `os.path`, pathlib raises on an overlong name or an unknown `~user`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def _split_smoothing_suffix(spec: str) -> tuple[str, Smoothing | None]:
    name, _, suffix = spec.rpartition(":")
    return (name, SMOOTHING_BY_SUFFIX[suffix]) if name and suffix in SMOOTHING_BY_SUFFIX else (spec, None)


def _load_directory(spec: str, directory: Path, device: str, smoothing: Smoothing | None) -> Estimator:
    overrides = {path.stem: path for path in sorted(directory.glob("*.tflite")) if path.stem in CHECKSUMS}
    bundle_paths = sorted(directory.glob("*.task"))
    if len(bundle_paths) + bool(overrides) > 1:
        listing = ", ".join(path.name for path in (*bundle_paths, *overrides.values()))
        raise UserError(f"{directory} holds several estimators: {listing}. Name one .task file, or move them apart.")
    if bundle_paths:
        return _load_bundle(spec, bundle_paths[0], device, smoothing)
    loader = NetworkLoader(device, overrides, directory)
    estimator = MediaPipe(spec, device, smoothing or "crop", loader) if overrides else None
    if estimator is None or not loader.checksums.keys() & {path.name for path in overrides.values()}:
        raise UserError(
            f"{directory} holds no .task file, and no network under one of MediaPipe's file names, such as "
            "pose_landmark_full.tflite. For a model of another kind, name the file itself."
        )
    return estimator


def _load_bundle(spec: str, path: Path, device: str, smoothing: Smoothing | None) -> Estimator:
    bundle = bundles.unpack_bundle(path)
    loader = NetworkLoader(device, bundle.networks, path)
    loader.checksums[path.name] = bundle.checksum
    if bundle.part == "hands":
        return HandLandmarker(spec, loader)
    if bundle.part == "face":
        return FaceLandmarker(spec, loader, smoothing or "outputs")
    return PoseLandmarker(spec, loader, BodyLandmarker("full", loader, smoothing or "outputs", tasks=True))
