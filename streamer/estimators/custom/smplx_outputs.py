"""Identifies SMPL-X parameters among the names of a model's outputs."""

import re
from collections.abc import Mapping, Sequence

from streamer.errors import UserError

# The `smplx` package's argument names, and `pose` for all rotations in one array.
PARAMETER_NAMES = (
    *("pose", "global_orient", "body_pose", "left_hand_pose", "right_hand_pose", "jaw_pose"),
    *("betas", "expression"),
)
_ALIASES = {
    **dict.fromkeys(("poses", "full_pose", "rotations", "rotmat", "rotvec"), "pose"),
    **dict.fromkeys(("root_pose", "root_orient"), "global_orient"),
    "lhand_pose": "left_hand_pose",
    "rhand_pose": "right_hand_pose",
    "shape": "betas",
    "expr": "expression",
}


def find_parameter_name(output_name: str) -> str | None:
    """Return the member of `PARAMETER_NAMES` that an output such as `smplx_lhand_pose` holds, or None."""
    name = re.sub(r"^(pred_|smplx?_)+", "", output_name.lower().rpartition(".")[2])
    return name if name in PARAMETER_NAMES else _ALIASES.get(name)


def match_parameter_outputs(output_names: Sequence[str], model_name: str, remedy: str) -> dict[str, str]:
    """Return the output's name for each parameter. A single output of any other name holds `pose`.

    Raises:
        UserError: If two outputs hold one parameter, or none the body's rotations. The message ends in `remedy`.
    """
    matches: dict[str, str] = {}
    for output_name in output_names:
        parameter_name = find_parameter_name(output_name) or ("pose" if len(output_names) == 1 else None)
        if parameter_name in matches:
            raise UserError(
                f"{model_name} gives `{parameter_name}` as both {matches[parameter_name]} and {output_name}. {remedy}"
            )
        if parameter_name:
            matches[parameter_name] = output_name
    if not has_body_rotations(matches):
        raise UserError(
            f"{model_name} has the outputs {', '.join(output_names)}, and none is `pose` or `body_pose`. {remedy}"
        )
    return matches


def has_body_rotations(parameters: Mapping[str, object]) -> bool:
    """Return whether the keys of `parameters` are all `PARAMETER_NAMES`, and include the body's rotations."""
    return parameters.keys() <= set(PARAMETER_NAMES) and bool(parameters.keys() & {"pose", "body_pose"})
