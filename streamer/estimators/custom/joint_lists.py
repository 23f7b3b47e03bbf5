"""The names and order of the points that a user's model outputs: a custom list or a standard one."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

from streamer.arrays import Array
from streamer.errors import UserError
from streamer.pose import HIPS, LIMBS, PARTS, Part

FACE_POINT_COUNT = 68
HAND_POINT_COUNT = 21


class JointList(NamedTuple):
    """The layout of a model's points: the body's joints, then the face's points, then each hand's, left first."""

    names: tuple[str, ...]  # of the body's joints
    face_point_count: int = 0
    hand_count: int = 0  # 1 for a network that takes the crop of one hand

    @property
    def point_count(self) -> int:
        return len(self.names) + self.face_point_count + self.hand_count * HAND_POINT_COUNT

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(compress(PARTS, (self.names, self.hand_count, self.face_point_count)))

    def split(self, values: Any) -> dict[str, Any]:
        """Split an array or tensor (N, point_count, ...) into `joints`, `hands` (N, hand_count, 21, ...) and `face`.

        The keys of absent parts are omitted.
        """
        face_start = len(self.names)
        hands_start = face_start + self.face_point_count
        hands = values[:, hands_start:].reshape(len(values), self.hand_count, HAND_POINT_COUNT, *values.shape[2:])
        parts = {"joints": values[:, :face_start], "hands": hands, "face": values[:, face_start:hands_start]}
        return {key: part_values for key, part_values in parts.items() if part_values.shape[1]}

    def split_first(self, values: Array) -> dict[str, Any]:
        """Return `split(values)` for the batch's first item, without the batch axis."""
        return {key: part_values[0] for key, part_values in self.split(values).items()}


_COCO_NAMES = ("nose", "left_eye", "right_eye", "left_ear", "right_ear", *LIMBS)
_FOOT_JOINTS = ("big_toe", "small_toe", "heel")
_SIDES = ("left", "right")
_HALPE_NAMES = (
    *_COCO_NAMES,
    "head",
    "neck",
    "pelvis",
    *(f"{side}_{joint}" for joint in _FOOT_JOINTS for side in _SIDES),
)
STANDARD_JOINT_LISTS = {
    "coco-17": JointList(_COCO_NAMES),
    "coco-wholebody": JointList(
        (*_COCO_NAMES, *(f"{side}_{joint}" for side in _SIDES for joint in _FOOT_JOINTS)), FACE_POINT_COUNT, 2
    ),
    "halpe-26": JointList(_HALPE_NAMES),
    "halpe-136": JointList(_HALPE_NAMES, FACE_POINT_COUNT, 2),
    "wflw-98": JointList((), 98),
    "ibug-68": JointList((), FACE_POINT_COUNT),
    "openseeface-66": JointList((), 66),
    "hand-21": JointList((), hand_count=1),
}
_LISTS_BY_SPELLING = {name.replace("-", ""): joints for name, joints in STANDARD_JOINT_LISTS.items()}
_LISTS_BY_SPELLING |= {
    "coco": STANDARD_JOINT_LISTS["coco-17"],
    "coco133": STANDARD_JOINT_LISTS["coco-wholebody"],
    "halpe": STANDARD_JOINT_LISTS["halpe-136"],
}


def find_standard_list(names: Any) -> JointList | None:
    """Return the standard list that `names` spells, ignoring case and separators, or None."""
    return _LISTS_BY_SPELLING.get(re.sub(r"[\s_-]", "", names.lower())) if isinstance(names, str) else None


def parse_joint_list(names: Any, model_name: str, part: Part = "body") -> JointList:
    """Validate a user's `joint_names`.

    Args:
        names: A key of `STANDARD_JOINT_LISTS`, or a sequence of names in the order of the model's output.
        model_name: The model or its description, for error messages.
        part: The part that a sequence of names belongs to.

    Returns:
        The list in snake case: `LEFT_HIP`, `Left Hip` and `LeftHip` all become `left_hip`.
    """
    if standard_list := find_standard_list(names):
        return standard_list
    raw_names = list(names) if isinstance(names, Iterable) and not isinstance(names, str | set | frozenset) else []
    if not raw_names or not all(isinstance(name, str) for name in raw_names):
        raise UserError(
            f"{model_name} needs `joint_names`: a list of names, one for each joint in the order of its output, "
            f"or one of {', '.join(STANDARD_JOINT_LISTS)}."
        )
    normalised_names = tuple(re.sub(r"[\s.-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower() for name in raw_names)
    if duplicates := [name for name, count in Counter(normalised_names).items() if count > 1]:
        raise UserError(
            f"The joint_names of {model_name} hold {duplicates[0]} more than once. Give each joint its own name."
        )
    if part == "face":
        return JointList((), len(normalised_names))
    if part == "hands":
        raise UserError(f"`part: hands` in {model_name} needs `joint_names: hand-21`.")
    if not set(HIPS) < set(normalised_names) & set(LIMBS):
        missing = " and ".join(hip for hip in HIPS if hip not in normalised_names) or "any limb joint but the hips"
        raise UserError(
            f"The joint_names of {model_name} lack {missing}. Name both hips and at least one more of: "
            f"{', '.join(LIMBS)}. A file or module without a body needs `part: face` or `part: hands`."
        )
    return JointList(normalised_names)
