"""Locates 3DPW on disk, and reads one sequence or the whole test split."""

from difflib import get_close_matches
from pathlib import Path

from streamer.body.smplx_file import find_smplx_file
from streamer.datasets import threedpw_json, threedpw_raw, threedpw_smpl
from streamer.datasets.dataset import Annotations, Dataset, ImageFiles, Recording
from streamer.datasets.joint_annotation import ThreeDpwAnnotation
from streamer.datasets.threedpw_sequence import Sequence
from streamer.errors import UserError

RAW_RELEASE_NOTE = (
    "The published figures use the JSON's boxes and SMPL meshes; the raw release gives close, not equal, ones."
)
LAYOUT_HINT = "A 3DPW root holds imageFiles/, and sequenceFiles/ or 3DPW_test.json; see docs/paper.md."


def locate_root(path: Path) -> tuple[Path, str]:
    """Return the dataset's root, and the name of the sequence or JSON file that `path` selects ("" for neither)."""
    path = path.expanduser().absolute()
    for directory, name in ((path, ""), (path.parent, path.name)):
        # Also accept imageFiles/SEQUENCE, and the parent of Hand4Whole's data/.
        for root in (directory, directory / "data", directory.parent if directory.name == "imageFiles" else directory):
            if (root / "imageFiles").is_dir():
                return root, "" if path == root / "imageFiles" else name
    raise UserError(f"{path} is not 3DPW: there is no imageFiles directory in it or next to it. {LAYOUT_HINT}")


def list_json_files(root: Path, split: str = "*") -> list[Path]:
    """Return the COCO-style annotation files of `split`, which is a glob pattern."""
    return sorted(root.glob(f"3DPW_{split}.json"))


def find_sequence(root: Path, name: str) -> Sequence:
    """Read the sequence `name`. The raw release is preferred, because it needs no body model file."""
    names = sorted(directory.name for directory in (root / "imageFiles").iterdir() if directory.is_dir())
    if name not in names:
        examples = ", ".join(get_close_matches(name, names) or names[:3]) or "none"
        cause = f"has no sequence {name!r}" if name else "is the whole data set"
        raise UserError(f"{root} {cause}. Use 3dpw:ROOT/SEQUENCE; its sequences include: {examples}.")
    if raw_path := threedpw_raw.list_sequence_files(root).get(name):
        return threedpw_raw.read_sequence(root, raw_path)
    for path in list_json_files(root):
        for sequence in threedpw_json.read_sequences(root, path):
            if sequence.name == name:
                return sequence
    raise UserError(f"{root} has no annotations for {name}. {LAYOUT_HINT}")


def read_threedpw(path: Path, stride: int) -> Dataset:
    """Read the test split, or the sequence or JSON file that `path` selects.

    The JSON is preferred, as in the paper's protocol, unless the SMPL files are missing and the raw release exists.

    Args:
        path: The dataset's root, ROOT/SEQUENCE or ROOT/FILE.json.
        stride: The sampling interval in frames, recorded in the result.
    """
    root, name = locate_root(path)
    raw_paths = threedpw_raw.list_sequence_files(root, "test")
    json_paths = [root / name] if name.endswith(".json") else list_json_files(root, "test")
    if name and not name.endswith(".json"):
        sequences = [find_sequence(root, name)]
    elif json_paths and (name or not raw_paths or threedpw_smpl.has_all_models()):
        sequences = threedpw_json.read_sequences(root, json_paths[0])
    elif raw_paths:
        sequences = [threedpw_raw.read_sequence(root, file) for file in raw_paths.values()]
    else:
        raise UserError(f"{root} has neither sequenceFiles/test/*.pkl nor 3DPW_test.json. {LAYOUT_HINT}")

    bodies = (person.body for sequence in sequences for people in sequence.people.values() for person in people)
    if isinstance(body := next(bodies, None), threedpw_smpl.SmplPose):
        body.compute_joints()  # fail early if an SMPL file is missing or invalid
        dataset = Dataset("3dpw", "joints regressed from the SMPL meshes of 3DPW's JSON", stride)
        dataset.model_files = list(
            filter(None, [*map(threedpw_smpl.find_smpl_file, threedpw_smpl.GENDERS), find_smplx_file()])
        )
    else:
        dataset = Dataset("3dpw", "the joint positions of 3DPW's raw release", stride, notes=[RAW_RELEASE_NOTE])
    for sequence in sequences:
        annotations: Annotations = {
            index: [ThreeDpwAnnotation(person.identity, person.box, person.body) for person in people]
            for index, people in sorted(sequence.people.items())
        }
        files = ImageFiles(root / "imageFiles" / sequence.name, "image_", 5, ".jpg")
        dataset.recordings.append(Recording(sequence.name, sequence.name, files, annotations))
        dataset.skipped += sequence.skipped
    return dataset
