"""The representation of one 3DPW sequence that both annotation formats share."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.body import skeleton
from streamer.datasets.threedpw_smpl import SmplPose
from streamer.errors import UserError
from streamer.geometry import Box
from streamer.pose import GroundTruth

FPS = 30.0
JOINT_NAMES = (*skeleton.NAMES[:22], "left_hand", "right_hand")  # SMPL's


@dataclass(frozen=True, slots=True)
class ThreeDpwPerson:
    """One annotated person in one frame."""

    identity: int  # constant within a sequence
    box: Box
    body: Array | SmplPose  # (24, 3) joints in camera axes, or the SMPL parameters that give them

    def get_ground_truth(self) -> GroundTruth:
        return GroundTruth(
            JOINT_NAMES,
            self.body.compute_joints() if isinstance(self.body, SmplPose) else self.body,
            self.box,
            person=self.identity,
        )


@dataclass
class Sequence:
    """A sequence's image files and annotations."""

    name: str
    images: dict[int, Path]  # by frame index, in ascending order
    people: dict[int, list[ThreeDpwPerson]] = field(default_factory=dict)  # by frame index
    skipped: Counter[str] = field(default_factory=Counter)  # number of excluded annotations, by reason


def parse_frame_index(file_name: str) -> int:
    """Return the index in a file name such as image_00042.jpg."""
    return int(Path(file_name).stem.removeprefix("image_"))


def list_images(root: Path, sequence: str) -> dict[int, Path]:
    """Return the sequence's image files by frame index, in ascending order."""
    paths = (root / "imageFiles" / sequence).glob("image_" + "[0-9]" * 5 + ".jpg")
    return {parse_frame_index(path.name): path for path in sorted(paths)}


def read_image(path: Path) -> Rgb:
    """Read an RGB image (H, W, 3). EXIF orientation is ignored, because annotations refer to the stored pixels."""
    try:
        rgb = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    except OSError, cv2.error:
        rgb = None
    if rgb is None:
        raise UserError(f"Cannot read {path} as an image. Extract it again, or delete it to have it skipped.")
    return rgb
