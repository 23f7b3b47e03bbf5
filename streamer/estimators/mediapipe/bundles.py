"""Opens a `.task` file: the zip archive in which MediaPipe Tasks ships a detector with its landmark networks."""

import shutil
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamer.errors import UserError
from streamer.pose import Part
from streamer.runtime import weights

MAX_BUNDLE_MB = 128  # packed or unpacked; Google's largest, the heavy pose bundle, has about 30
MEMBERS: dict[Part, dict[str, str]] = {  # each network's file in the archive
    "body": {"pose_detection": "pose_detector.tflite", "pose_landmark_full": "pose_landmarks_detector.tflite"},
    "hands": {"palm_detection": "hand_detector.tflite", "hand_landmark": "hand_landmarks_detector.tflite"},
    "face": {
        "face_detection": "face_detector.tflite",
        "face_mesh_with_irises": "face_landmarks_detector.tflite",
        "face_blendshapes": "face_blendshapes.tflite",
    },
}
OPTIONAL_MEMBERS = {"face_blendshapes.tflite"}


class Bundle(NamedTuple):
    """An unpacked `.task` file."""

    part: Part
    checksum: str
    networks: dict[str, Path]  # the extracted files in the cache, by the network names in `MEMBERS`


def unpack_bundle(path: Path) -> Bundle:
    """Extract the networks of the `.task` file at `path` into the cache.

    Only the members listed in `MEMBERS` are written, so no name from the archive is ever used as a path.

    Raises:
        UserError: The file is unreadable, larger than `MAX_BUNDLE_MB`, or not a supported bundle.
    """
    try:
        _check_size(path, path.stat().st_size)
        with zipfile.ZipFile(path) as archive:
            part = _identify_part(path, set(archive.namelist()))
            checksum = weights.compute_sha256(path)
            members = {name: file for name, file in MEMBERS[part].items() if file in archive.namelist()}
            _check_size(path, sum(archive.getinfo(file).file_size for file in members.values()))
            networks = {
                name: weights.get_or_build_cached_file(
                    f"tasks/{checksum}/{file}", partial(_extract_member, archive, file)
                )
                for name, file in members.items()
            }
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # RuntimeError: encrypted
        raise UserError(f"{path} is damaged, or is no MediaPipe .task bundle: {error}.") from None
    return Bundle(part, checksum, networks)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BUNDLE_MB << 20:
        raise UserError(
            f"{path} holds {size >> 20} MB. A .task bundle may have {MAX_BUNDLE_MB} MB, packed or unpacked."
        )


def _identify_part(path: Path, names: set[str]) -> Part:
    parts = [part for part, members in MEMBERS.items() if names.intersection(members.values())]
    if len(parts) != 1:
        listing = ", ".join(map(repr, sorted(names)[:8])) or "nothing"
        raise UserError(f"{path} is not a Face, Hand or Pose Landmarker bundle. It holds {listing}.")
    if missing := set(MEMBERS[parts[0]].values()) - names - OPTIONAL_MEMBERS:
        raise UserError(f"{path} lacks {' and '.join(sorted(missing))}.")
    return parts[0]


def _extract_member(archive: zipfile.ZipFile, file: str, target: Path) -> None:
    """Copy in chunks, so that memory use stays bounded even if the member understates its size."""
    with archive.open(file) as source, target.open("wb") as sink:
        shutil.copyfileobj(source, sink)
