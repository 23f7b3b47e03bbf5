"""Reads 3DPW's raw release: one pickle per sequence, with joints in world axes and a camera pose per frame."""

from pathlib import Path

import numpy as np

from streamer.datasets.threedpw_sequence import Sequence, ThreeDpwPerson, list_images, read_image
from streamer.errors import UserError
from streamer.geometry import compute_person_box
from streamer.runtime.pickles import load_pickle


def list_sequence_files(root: Path, split: str = "*") -> dict[str, Path]:
    """Return the pickle files of `split`, which is a glob pattern, by sequence name."""
    # The official archive unpacks to sequenceFiles/sequenceFiles/, among macOS's hidden "._" files.
    paths = sorted(root.glob(f"sequenceFiles/**/{split}/[!.]*.pkl"))
    return {path.stem: path for path in paths}


def read_sequence(root: Path, path: Path) -> Sequence:
    """Read the sequence pickle `path`, with its joints converted to camera axes. `root` contains imageFiles/."""
    content = load_pickle(path)
    try:
        cameras = np.asarray(content["cam_poses"], float).reshape(-1, 4, 4)
        intrinsics = np.asarray(content["cam_intrinsics"], float).reshape(3, 3)
        shape = (len(content["jointPositions"]), len(cameras))  # people, frames
        world_joints = np.asarray(content["jointPositions"], float).reshape(*shape, 24, 3)
        camera_valid = np.asarray(content["campose_valid"]).reshape(shape).astype(bool)
        keypoint_counts = np.count_nonzero(np.asarray(content["poses2d"], float).reshape(*shape, -1), axis=-1)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a 3DPW sequence file ({error!r}). Unpack sequenceFiles.zip again.") from None

    joints = np.einsum("tij,ptkj->ptki", cameras[:, :3, :3], world_joints) + cameras[:, None, :3, 3]
    sequence = Sequence(path.stem, list_images(root, path.stem))
    height, width = next((read_image(image).shape[:2] for image in sequence.images.values()), (0, 0))
    for identity, frame_index in np.ndindex(shape):
        person_joints = joints[identity, frame_index]
        if not camera_valid[identity, frame_index] or not np.isfinite(person_joints).all():
            sequence.skipped["invalid camera"] += 1
        elif not keypoint_counts[identity, frame_index]:
            sequence.skipped["no 2D keypoints"] += 1
        elif frame_index not in sequence.images:
            sequence.skipped["missing image"] += 1
        else:
            projected = person_joints[person_joints[:, 2] > 0] @ intrinsics.T
            if box := compute_person_box(projected[:, :2] / projected[:, 2:], (height, width)):
                sequence.people.setdefault(frame_index, []).append(ThreeDpwPerson(identity, box, person_joints))
            else:
                sequence.skipped["outside the frame"] += 1
    return sequence
