"""Converts an RGB image to the input tensor of a user's model."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from streamer.arrays import Array, Rgb
from streamer.errors import UserError
from streamer.estimators.custom.description import MAX_SIDE_PX, Description
from streamer.estimators.custom.runtimes import Runtime
from streamer.geometry import Size

SUPPORTED_DTYPES = "float32", "float16", "uint8", "int8", "int32"
IMAGENET_NORMALISATION = {"range": [0, 1], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class ImageInput(NamedTuple):
    """The size, layout, dtype and normalisation of a model's image input."""

    size: Size
    channels_first: bool
    dtype: str
    matrix: Array  # (3, 4): the affine transform from R, G and B levels to the model's three channels

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, 3, *self.size) if self.channels_first else (1, *self.size, 3)

    def encode(self, rgb: Rgb) -> Array:
        """Convert `rgb` (*size, 3) to a batch of one, with this input's `shape` and `dtype`."""
        image = cv2.transform(rgb if self.dtype == "uint8" else rgb.astype(np.float32), self.matrix)
        if self.dtype in ("int8", "int32"):
            image = image.round().clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.array([cv2.split(image) if self.channels_first else image], self.dtype)


def resolve_image_input(model: Runtime, description: Description, source: str) -> ImageInput:
    """Combine the input that `model` declares with its description.

    Args:
        model: The loaded model.
        description: Its size, channel order and normalisation.
        source: The location of `description`, for error messages.

    Raises:
        UserError: If the model does not take exactly one image, or contradicts `description`.
    """
    spec = model.inputs[0] if len(model.inputs) == 1 else None
    shape = spec.shape if spec else ()
    if (
        not spec
        or len(shape) != 4
        or shape[0] not in (1, None)
        or 3 not in shape[1::2]
        or spec.dtype not in SUPPORTED_DTYPES
    ):
        raise UserError(
            f"{model.model_name} takes "
            f"{', '.join(input_spec.display_text for input_spec in model.inputs) or 'nothing'}. It must take one "
            "image, (1, 3, H, W) or (1, H, W, 3), as float32, float16, uint8, int32 or quantised int8. Wrap any other "
            "model in a factory (module:factory)."
        )
    fixed_size = list(shape[2:] if shape[1] == 3 else shape[1:3])
    height, width = description.size or fixed_size
    if height is None or width is None:
        raise UserError(f"{model.model_name} takes any image size. Add `size: [HEIGHT, WIDTH]` to {source}.")
    if fixed_size[0] not in (None, height) or fixed_size[1] not in (None, width):
        raise UserError(
            f"{model.model_name} takes {fixed_size} as height and width, not {[height, width]}. Correct `size`."
        )
    if max(height, width) > MAX_SIDE_PX:
        raise UserError(f"{model.model_name} takes {height}x{width} pixels, above the limit of {MAX_SIDE_PX} a side.")
    gain, offset = description.compute_normalisation()
    normalisation_keys = description.model_fields_set & {"range", "mean", "std"}
    if spec.quantisation and (normalisation_keys or spec.dtype == "int8"):
        gain = gain / spec.quantisation[0]
        offset = offset / spec.quantisation[0] + spec.quantisation[1]
    elif "int" in spec.dtype:
        if normalisation_keys:
            raise UserError(
                f"{model.model_name} takes {spec.dtype} pixels as they are. Remove {min(normalisation_keys)} from "
                f"{source}."
            )
        gain = np.ones(3)
        offset = np.full(3, -128 if spec.dtype == "int8" else 0)
    channel_matrix = np.diag(gain)[:, ::-1] if description.channels == "bgr" else np.diag(gain)
    return ImageInput((height, width), shape[1] == 3, spec.dtype, np.column_stack([channel_matrix, offset]))


def list_alternative_inputs(model: Runtime, description: Description, source: str) -> list[tuple[str, ImageInput]]:
    """Return the inputs under common corrections of `description`, each with its changed keys as text.

    The arguments are those of `resolve_image_input`.
    """
    corrections: list[dict[str, Any]] = [{"channels": "bgr" if description.channels == "rgb" else "rgb"}]
    if "float" in model.inputs[0].dtype:
        ranges = [{"range": value} for value in ([0, 1], [0, 255], [-1, 1])]
        corrections = [*ranges, IMAGENET_NORMALISATION, *corrections]
    return [
        (
            ", ".join(f"`{key}: {value}`" for key, value in correction.items()),
            resolve_image_input(model, description.model_copy(update=correction), source),
        )
        for correction in corrections
    ]
