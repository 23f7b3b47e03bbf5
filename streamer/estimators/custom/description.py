"""A user's model's input and output format, from the YAML file beside it or the keywords of `ModuleEstimator`."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, field_validator, model_validator

from streamer.arrays import Array
from streamer.config.yaml_files import normalize_key, read_yaml_mapping
from streamer.errors import UserError
from streamer.estimators.custom.joint_lists import find_standard_list
from streamer.pose import Part

MAX_SIDE_PX = 4096
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
DIRECTIONS = {"right": (1, 0, 0), "down": (0, 1, 0), "away": (0, 0, 1)}
DIRECTIONS |= {"left": (-1, 0, 0), "up": (0, -1, 0), "toward": (0, 0, -1)}
HEAD_DEFAULTS: dict[str, dict[str, Any]] = {
    "heatmap": {"units": "px"},
    "heatmap-offset": {"units": "px"},
    "simcc": {"units": "px"},
    "yolo": {"units": "px", "crop": "frame", "padding": 114},
    "smplx": {"joint_names": "smplx"},
}
BoxRatio = Annotated[float, Field(gt=0, le=10)]
SideLength = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Direction = Literal["right", "left", "down", "up", "away", "toward"]


class Description(BaseModel):
    """The keys of a description file, which docs/own-estimator.md documents."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    joint_names: list[str] | str  # or the name of a well-known list
    part: Part = "body"  # a standard list implies its part
    size: tuple[SideLength, SideLength] | None = None  # height, width
    crop: Literal["person", "frame", "mediapipe"] = "person"
    box_ratio: BoxRatio | tuple[BoxRatio, BoxRatio] = 1.25  # or one for x and one for y
    fit: Literal["widen", "stretch", "width"] = "widen"  # how a face's or hand's box gets the input's aspect ratio
    sampling: Literal["corner", "centre"] | None = None  # see `aligns_pixel_centres`
    padding: int = Field(0, ge=0, le=255)  # the 8-bit level outside the frame
    channels: Literal["rgb", "bgr"] = "rgb"
    range: tuple[float, float] = (0, 1)  # of a floating-point input, for black and white
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)
    output: tuple[str | int, ...] | dict[str, str | int] = ()  # by name or index; for smplx, also by parameter
    head: Literal["coordinates", "heatmap", "heatmap-offset", "simcc", "yolo", "smplx"] = "coordinates"
    units: Literal["m", "cm", "mm", "px", "normalised"] = "m"
    axes: tuple[Direction, Direction, Direction] = ("right", "down", "away")
    order: Literal["xy", "yx"] = "xy"  # of 2D coordinates
    refine: Literal["quarter", "udp", "none"] = "quarter"  # sub-cell refinement of a heatmap's peak
    min_score: float = 0.3  # a joint with a lower score is not visible
    input_height_m: PositiveFloat = 2.5  # 3D SimCC: the length that the input's height spans at the person
    depth_range_m: PositiveFloat = 2.1744869  # 3D SimCC: the depth of the outermost bins; the default is RTMW3D's
    rotation_6d: Literal["interleaved", "columns", "rows"] | None = None
    flat_hand_mean: bool = False  # whether zero hand rotations mean flat hands, rather than relaxed ones

    @model_validator(mode="before")
    @classmethod
    def _apply_implied_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        head = str(values.get("head")).lower()
        defaults = dict(HEAD_DEFAULTS.get(head, {}))
        if head == "simcc" and isinstance(output := values.get("output"), list | tuple) and len(output) == 3:
            defaults["units"] = "m"
        if standard_list := find_standard_list(values.get("joint_names")):
            defaults["part"] = standard_list.parts[0]
        return defaults | values

    @model_validator(mode="after")
    def _check_part(self) -> Self:
        if (standard_list := find_standard_list(self.joint_names)) and standard_list.parts[0] != self.part:
            raise ValueError(f"`joint_names: {self.joint_names}` needs `part: {standard_list.parts[0]}`")
        if self.part != "body" and (self.head in ("yolo", "smplx") or self.crop == "frame"):
            setting = f"head: {self.head}" if self.head in ("yolo", "smplx") else "crop: frame"
            raise ValueError(f"`{setting}` does not apply to `part: {self.part}`")
        has_box_keys = self.fit != "widen" or isinstance(self.box_ratio, tuple)
        if has_box_keys and (self.part == "body" or self.crop != "person"):
            raise ValueError("`fit` and a pair for `box_ratio` apply only to the `person` crop of a face or hand")
        return self

    @model_validator(mode="after")
    def _check_keys_apply_to_head(self) -> Self:
        if self.head.startswith("heatmap") and self.units != "px":
            raise ValueError(f"A {self.head} head has no `units`: remove them")
        if self.head == "simcc" and self.units not in ("px", "m"):
            raise ValueError("A simcc head's `units` are px, or m if it has a third axis")
        if self.head == "smplx" and (self.units != "m" or self.joint_names != "smplx"):
            raise ValueError("A smplx head has neither `units` nor `joint_names`: remove them")
        if self.head == "smplx" and np.linalg.det(self.to_camera) < 0:
            raise ValueError("The `axes` of a smplx head must be right-handed, as [right, up, toward] is")
        if self.head != "smplx" and isinstance(self.output, dict):
            raise ValueError("`output` is a mapping only for `head: smplx`")
        if self.head == "yolo" and not self.is_2d:
            raise ValueError("A yolo head's `units` are px or normalised")
        is_3d_simcc = self.head == "simcc" and not self.is_2d
        applies = {
            "axes": not self.is_2d and not is_3d_simcc,
            "min_score": self.is_2d or is_3d_simcc,
            "refine": self.head == "heatmap",
            "order": self.is_2d and self.head == "coordinates",
            "input_height_m": is_3d_simcc,
            "depth_range_m": is_3d_simcc,
            "rotation_6d": self.head == "smplx",
            "flat_hand_mean": self.head == "smplx",
        }
        if unused := [key for key in sorted(self.model_fields_set) if not applies.get(key, True)]:
            raise ValueError(f"`{unused[0]}` does not apply to `head: {self.head}` with `units: {self.units}`")
        return self

    @model_validator(mode="after")
    def _check_mean_within_range(self) -> Self:
        black, white = self.range
        if max(map(abs, self.mean)) > 2 * max(abs(black), abs(white)):
            raise ValueError(
                f"`mean: {list(self.mean)}` lies far outside `range: [{black:g}, {white:g}]`. If `mean` and `std` are "
                "8-bit levels, as in mmpose's files, add `range: [0, 255]`"
            )
        return self

    @field_validator("output", mode="before")
    @classmethod
    def _wrap_single_output(cls, value: Any) -> Any:
        return () if value is None else [value] if isinstance(value, str | int) else value

    @field_validator("units", mode="before")
    @classmethod
    def _normalise_unit_spelling(cls, value: Any) -> Any:
        return {"normalized": "normalised", "pixels": "px"}.get(str(value).lower(), value)

    @field_validator(
        *("part", "crop", "fit", "sampling", "channels", "head", "units", "axes", "order", "refine", "rotation_6d"),
        mode="before",
    )
    @classmethod
    def _convert_to_lowercase(cls, value: Any) -> Any:
        words = (
            [word.lower() if isinstance(word, str) else word for word in value] if isinstance(value, list) else value
        )
        return words.lower() if isinstance(words, str) else words

    @field_validator("axes")
    @classmethod
    def _check_axes_independent(cls, axes: tuple[str, str, str]) -> tuple[str, str, str]:
        if not np.linalg.det([DIRECTIONS[axis] for axis in axes]):
            raise ValueError("name one each of right or left, down or up, and away or toward")
        return axes

    @property
    def is_2d(self) -> bool:
        return self.units not in METRES_PER_UNIT

    @property
    def aligns_pixel_centres(self) -> bool:
        """Whether the input is resampled as by `cv2.resize`, rather than by `cv2.warpAffine` from the crop's corner."""
        is_resized = self.crop == "frame" or (self.part != "body" and self.crop == "person")
        return self.sampling == "centre" if self.sampling else is_resized

    @property
    def to_camera(self) -> Array:
        """The (3, 3) matrix that right-multiplies a 3D model's joints to give metres in camera axes."""
        return np.array([np.multiply(DIRECTIONS[axis], METRES_PER_UNIT[self.units]) for axis in self.axes])

    def compute_normalisation(self) -> tuple[Array, Array]:
        """Return the per-channel gain (3,) and offset (3,) from 8-bit levels to the floating-point input."""
        black, white = self.range
        return (white - black) / 255 / np.array(self.std), (black - np.array(self.mean)) / self.std


MOVENET_DESCRIPTION = Description(joint_names="coco-17", units="normalised", order="yx", min_score=0.2)


def find_description(model_path: Path) -> Path | None:
    """Return the path of the .yaml or .yml file with the model's name, or None."""
    return next((path for path in map(model_path.with_suffix, (".yaml", ".yml")) if path.is_file()), None)


def read_description(path: Path) -> Description:
    """Read and validate a description file."""
    return validate_description(
        {normalize_key(key): value for key, value in read_yaml_mapping(path).items()}, str(path)
    )


def validate_description(values: dict[str, Any], source: str) -> Description:
    """Return `values` as a `Description`, or raise a `UserError` that names `source` and the invalid key."""
    try:
        return Description.model_validate(values)
    except ValidationError as error:
        first_error = min(error.errors(include_input=False), key=lambda detail: detail["type"] != "extra_forbidden")
        if not first_error["loc"]:
            raise UserError(f"Cannot use {source}. {first_error['ctx']['error']}.") from None
        key = str(first_error["loc"][0])
        if first_error["type"] == "extra_forbidden":
            close_matches = difflib.get_close_matches(key, Description.model_fields, n=1)
            remedy = (
                f"Did you mean {close_matches[0]!r}?"
                if close_matches
                else f"Use {', '.join(Description.model_fields)}."
            )
            raise UserError(f"{source} has the unknown key {key!r}. {remedy}") from None
        hint = " Write a list as [a, b]." if first_error["type"] in ("tuple_type", "list_type") else ""
        cause = (
            "It has too few values"
            if first_error["type"] == "missing" and first_error["loc"][1:]
            else first_error["msg"]
        )
        raise UserError(f"Cannot use {key} in {source}. {cause}.{hint}") from None
