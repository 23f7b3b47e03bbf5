"""Reads 3DPW from Hand4Whole's COCO-style JSON, on which the published results were measured."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from streamer.datasets.threedpw_sequence import Sequence, ThreeDpwPerson, list_images, parse_frame_index
from streamer.datasets.threedpw_smpl import SmplPose
from streamer.errors import UserError
from streamer.geometry import Box

JsonObject = dict[str, Any]
GENDERS = {"m": "male", "f": "female", "n": "neutral"}


@contextmanager
def open_annotation_file(
    path: Path, description: str, object_hook: Callable[[JsonObject], Any] | None = None
) -> Iterator[Any]:
    """Yield the parsed JSON file, and convert key, type and shape errors in the block to a `UserError` naming it.

    Args:
        path: The JSON file.
        description: The expected content, for error messages.
        object_hook: Passed to `json.loads`.
    """
    try:
        yield json.loads(path.read_bytes(), object_hook=object_hook)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. It should hold {description}.") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} does not hold {description}: {cause}. Download it again.") from None


def parse_coco_box(annotation: JsonObject, image: JsonObject) -> Box | None:
    """Return the annotation's unclipped bounding box in pixels, or None if the published protocols reject it."""
    left, top, width, height = map(float, annotation["bbox"])
    usable = min(width, height) > 1 and max(left, 0) < image["width"] - 1 and max(top, 0) < image["height"] - 1
    return Box(left, top, left + width, top + height) if usable else None


def read_sequences(root: Path, path: Path) -> list[Sequence]:
    """Read all sequences in the JSON file `path`, sorted by name. `root` contains imageFiles/."""
    sequences: dict[str, Sequence] = {}
    with open_annotation_file(path, "3DPW's COCO-style annotations") as content:
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            image = images[annotation["image_id"]]
            name = image["sequence"]
            frame_index = parse_frame_index(image["file_name"])
            if name not in sequences:
                sequences[name] = Sequence(name, list_images(root, name))
            sequence = sequences[name]
            if frame_index not in sequence.images:
                sequence.skipped["missing image"] += 1
            elif (pose := _parse_smpl_pose(annotation["smpl_param"])) is None:
                sequence.skipped["invalid pose"] += 1
            elif box := parse_coco_box(annotation, image):
                people = sequence.people.setdefault(frame_index, [])
                people.append(ThreeDpwPerson(annotation.get("person_id", len(people)), box, pose))
            else:
                sequence.skipped["unusable box"] += 1
    return [sequences[name] for name in sorted(sequences)]


def _parse_smpl_pose(parameters: JsonObject) -> SmplPose | None:
    """Return the annotation's SMPL parameters, or None if a value is null or non-finite."""
    raw_gender = parameters.get("gender", "neutral")
    gender = GENDERS.get(raw_gender.strip()[:1].lower()) if isinstance(raw_gender, str) else None
    if gender is None:
        raise ValueError(f"the gender {raw_gender!r:.40} is not one of {', '.join(GENDERS.values())}")
    pose, shape = (np.array(parameters[key], np.float32) for key in ("pose", "shape"))
    is_finite = np.isfinite(pose).all() and np.isfinite(shape).all()
    return SmplPose(gender, pose.reshape(72), shape.reshape(10)) if is_finite else None
