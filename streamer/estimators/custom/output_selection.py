"""Selects the outputs that a head decodes."""

from collections.abc import Sequence

from streamer.errors import UserError
from streamer.estimators.custom.description import Description
from streamer.estimators.custom.heads import get_head_type
from streamer.estimators.custom.runtimes import Runtime
from streamer.estimators.custom.smplx_outputs import (
    PARAMETER_NAMES,
    find_parameter_name,
    has_body_rotations,
    match_parameter_outputs,
)

EXPECTED_OUTPUTS = {
    1: "that holds the joints",
    2: "for x and the one for y, as [x, y], or with the one for depth, as [x, y, z]",
    3: "for x, the one for y and the one for depth, as [x, y, z]",
}


def select_point_outputs(
    model: Runtime, default_names: Sequence[str], description: Description, source: str
) -> list[int]:
    """Return the indices of the outputs of any head but `smplx`.

    Args:
        model: A model that has run once.
        default_names: The outputs to use if `description` selects none.
        description: Gives `head` and `output`.
        source: The location of `description`, for error messages.
    """
    output_count = get_head_type(description).output_count
    has_axis_suffixes = all(name.lower().endswith(("_x", "_y", "_z")) for name in default_names)
    keys = list(description.output or (sorted(default_names) if has_axis_suffixes else default_names))
    remedy = f"Set `output` in {source} to the one {EXPECTED_OUTPUTS[output_count]}."
    indices = _find_indices(model, keys, remedy)
    parameter_names = [find_parameter_name(model.output_names[index]) for index in indices]
    if any(name not in (None, "pose", "betas", "expression") for name in parameter_names):
        smplx_remedy = f"Set `head: smplx` in {source}, and remove `joint_names` and `output`."
        if len(indices) == output_count:
            raise UserError(f"The output {keys[0]} of {model.model_name} holds rotations, not points. {smplx_remedy}")
        remedy += f" For SMPL-X parameters: {smplx_remedy}"
    if len(indices) != output_count:
        raise _create_output_error(model, remedy)
    return indices


def select_parameter_outputs(model: Runtime, description: Description, source: str) -> dict[str, int]:
    """Return the output's index for each SMPL-X parameter that `model` gives. See `select_point_outputs`."""
    remedy = (
        f"Set `output` in {source} to a mapping such as {{pose: 0, betas: 1}}, with keys from "
        f"{', '.join(PARAMETER_NAMES)}."
    )
    keys = description.output
    if not isinstance(keys, dict):
        names = [model.output_names[index] for index in _find_indices(model, keys, remedy)] or model.output_names
        keys = dict(match_parameter_outputs(names, model.model_name, remedy))
    if not has_body_rotations(keys):
        raise _create_output_error(model, remedy)
    return dict(zip(keys, _find_indices(model, list(keys.values()), remedy), strict=True))


def _find_indices(model: Runtime, keys: Sequence[str | int], remedy: str) -> list[int]:
    names = model.output_names
    index_by_key: dict[str | int, int] = {key: index for index, name in enumerate(names) for key in (index, name)}
    if not index_by_key.keys() >= set(keys):
        raise _create_output_error(model, remedy)
    return [index_by_key[key] for key in keys]


def _create_output_error(model: Runtime, remedy: str) -> UserError:
    return UserError(f"{model.model_name} has the outputs {', '.join(model.output_names)}. {remedy}")
