"""Reads UBody's test set, sampled and filtered by SMPLer-X's protocol."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from streamer.arrays import Array
from streamer.body.smplx_file import require_smplx_file
from streamer.datasets import meshes
from streamer.datasets.dataset import AnnotatedPerson, Dataset, ImageFiles, Recording
from streamer.datasets.threedpw_json import JsonObject, open_annotation_file, parse_coco_box
from streamer.datasets.ubody_annotation import UBodyAnnotation
from streamer.errors import UserError
from streamer.pose import SmplxParameters

STRIDE = 100
TEST_LIST = "splits/intra_scene_test_list.npy"
LAYOUT_HINT = f"A UBody root holds annotations/, images/ and {TEST_LIST}; see docs/paper.md."
VALIDITY_KEYS = {"lhand_valid": "lefthand_valid", "rhand_valid": "righthand_valid", "face_valid": "face_valid"}


def read_ubody(root: Path, stride: int) -> Dataset:
    """Read the test videos' annotations.

    Args:
        root: The directory that contains annotations/, images/ and splits/.
        stride: Keep every `stride`-th annotation of each scene, counted before any other filter.
    """
    scenes = sorted(path.parent.name for path in root.glob("annotations/*/keypoint_annotation.json"))
    if not scenes:
        raise UserError(f"{root} is not UBody: it has no annotations/SCENE/keypoint_annotation.json. {LAYOUT_HINT}")
    try:
        test_videos = set(np.load(root / TEST_LIST).tolist())
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"Cannot read UBody's list of test videos: {error}. {LAYOUT_HINT}") from None
    dataset = Dataset("ubody", "UBody's SMPL-X fits, on the points that lie in the frame", stride)
    dataset.model_files = [require_smplx_file(), *filter(None, map(meshes.find_part_file, meshes.PART_FILES))]
    dataset.notes += [
        f"No {metric}: {name} is not in the models folder."
        for name, metric in meshes.PART_FILES.items()
        if meshes.load_part_array(name) is None
    ]
    for scene in scenes:
        dataset.recordings += _read_scene(root, scene, stride, test_videos, dataset.skipped)
    return dataset


def _read_scene(root: Path, scene: str, stride: int, videos: set[str], skipped: Counter[str]) -> list[Recording]:
    recordings: dict[ImageFiles, tuple[str, str, dict[int, list[AnnotatedPerson]]]] = {}
    samples = list(_iterate_samples(root, scene, stride, videos, skipped))
    with open_annotation_file(
        root / "annotations" / scene / "smplx_annotation.json", "UBody's fits", _convert_lists_to_arrays
    ) as fits:
        for annotation, image, files, frame_index in samples:
            if (fit := fits.get(str(annotation["id"]))) is None:
                skipped["no SMPL-X fit"] += 1
            elif box := parse_coco_box(annotation, image):
                name = files.directory.relative_to(root / "images").as_posix()
                people = recordings.setdefault(files, (name, _get_video_name(files.directory), {}))[2].setdefault(
                    frame_index, []
                )
                body, translation = _parse_smplx_fit(fit["smplx_param"], annotation)
                people.append(UBodyAnnotation(len(people), box, (image["height"], image["width"]), body, translation))
            else:
                skipped["unusable box"] += 1
    return [
        Recording(name, video, files, dict(sorted(annotations.items())))
        for files, (name, video, annotations) in recordings.items()
    ]


def _iterate_samples(
    root: Path, scene: str, stride: int, videos: set[str], skipped: Counter[str]
) -> Iterator[tuple[JsonObject, JsonObject, ImageFiles, int]]:
    counter = itertools.count(1)

    def keep_every_nth(entry: JsonObject) -> JsonObject | None:  # filters during parsing: the file has gigabytes
        return None if "image_id" in entry and next(counter) % stride else entry

    path = root / "annotations" / scene / "keypoint_annotation.json"
    with open_annotation_file(path, "UBody's keypoints", keep_every_nth) as content:
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            if annotation is None:
                skipped["between strides"] += 1
                continue
            image = images[annotation["image_id"]]
            name = PurePosixPath(image["file_name"].lstrip("/"))
            files = ImageFiles(root / "images" / scene / name.parent, "", len(name.stem), name.suffix)
            if _get_video_name(files.directory) not in videos:
                skipped["not a test video"] += 1
            elif not files.get_path(int(name.stem)).is_file():
                skipped["missing image"] += 1
            elif annotation["iscrowd"] or not annotation["num_keypoints"] or not annotation["valid_label"]:
                skipped["crowd, no keypoints or invalid label"] += 1
            else:
                yield annotation, image, files, int(name.stem)


def _get_video_name(directory: Path) -> str:
    return directory.name.partition("_Trim")[0]


def _convert_lists_to_arrays(entry: JsonObject) -> JsonObject:
    return {
        key: np.ravel(value).astype(np.float32) if isinstance(value, list) else value for key, value in entry.items()
    }


def _parse_smplx_fit(fit: JsonObject, annotation: JsonObject) -> tuple[SmplxParameters, Array]:
    def get_parameter(key: str, length: int, flag: str) -> Any:
        valid = fit[flag] if flag in fit else annotation[VALIDITY_KEYS[flag]]
        return fit[key].reshape(length) if valid and key in fit else np.zeros(length, np.float32)

    hands = get_parameter("lhand_pose", 45, "lhand_valid"), get_parameter("rhand_pose", 45, "rhand_valid")
    rotations = np.concatenate([fit["root_pose"], fit["body_pose"], *hands, get_parameter("jaw_pose", 3, "face_valid")])
    betas = fit["shape"].reshape(10) * (np.abs(fit["shape"]).max() <= 3)  # replace an extreme fit with the mean shape
    return SmplxParameters(rotations.reshape(53, 3), betas, get_parameter("expr", 10, "face_valid")), fit[
        "trans"
    ].reshape(3)
